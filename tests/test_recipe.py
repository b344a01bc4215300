import json
from dataclasses import asdict

import pytest

from fixcore import FixcoreError
from fixcore.training import RECIPES
from fixcore.training.recipe import load_recipe

TEXT = (RECIPES / "mnist-cued-50.toml").read_text(encoding="utf-8")


def test_the_default_model_was_made_by_its_recipe(native):
    assert json.loads(json.dumps(asdict(load_recipe("mnist-cued-50")))) == native._metadata.recipe


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_recipe_may_be_saved_on_windows(tmp_path, encoding):
    (tmp_path / "r.toml").write_text(TEXT, encoding=encoding, newline="\r\n")
    assert load_recipe(tmp_path / "r.toml") == load_recipe("mnist-cued-50")


def test_a_recipe_needs_only_its_steps(tmp_path):
    (tmp_path / "r.toml").write_text("steps = 7")
    recipe = load_recipe(tmp_path / "r.toml", {"optimizer.rate": 1, "model.layers": 3})
    assert (recipe.steps, recipe.optimizer.rate, recipe.model.layers, recipe.task.canvas) == (7, 1.0, 3, 50)


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"optimizer.rat": 1}, "did you mean 'optimizer.rate'"),
        ({"steps": 0}, "steps must be at least 1"),
        ({"steps": True}, "steps must be a whole number"),
        ({"steps.more": 1}, "steps is not a table"),
        ({"policy.noise": [1]}, "policy.noise must be a list of 2"),
        ({"model.move_unit": "inch"}, "model.move_unit must be one of"),
        ({"model.convs": [{"channels": 4}]}, r"missing key 'model.convs\[0\].kernel'"),
        ({"rewards.luck": 1}, "luck"),
    ],
)
def test_a_wrong_key_is_named(overrides, cause):
    with pytest.raises(FixcoreError, match=cause):
        load_recipe("mnist-cued-50", overrides)


def test_an_unreadable_recipe_is_named(tmp_path):
    (tmp_path / "r.toml").write_text("steps = 1\nsteps = = 2")
    with pytest.raises(FixcoreError, match=r"r\.toml.*line 2"):
        load_recipe(tmp_path / "r.toml")
    with pytest.raises(FixcoreError, match="bundled recipes are mnist-cued-50"):
        load_recipe("mnist-cued")
