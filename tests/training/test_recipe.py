import pytest

from fixcore import FixcoreError, modelfile
from fixcore._utils.schema import parse
from fixcore.training import train
from fixcore.training.recipe import Recipe, lineage, load_recipe
from fixcore.training.recipes import RECIPES, bundled_recipes

TEXT = (RECIPES / "mnist-cued-50.toml").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", [name for name in modelfile.bundled_models() if name in bundled_recipes()])
def test_a_bundled_model_was_made_by_its_recipe(name):
    assert parse(Recipe, modelfile.read_metadata(modelfile.resolve(name)).recipe) == load_recipe(name)


@pytest.mark.parametrize("name", bundled_recipes())
def test_a_bundled_recipe_loads_with_those_that_it_starts_from(name):
    assert not lineage(load_recipe(name))[0].init


def test_a_variant_changes_only_its_own_keys(tmp_path):
    (tmp_path / "r.toml").write_text(f"{TEXT}\n[variants.slow]\noptimizer.rate = 1e-5")
    assert load_recipe(tmp_path / "r.toml") == load_recipe("mnist-cued-50")
    assert load_recipe(tmp_path / "r.toml" / "slow") == load_recipe("mnist-cued-50", {"optimizer.rate": 1e-5})
    with pytest.raises(FixcoreError, match="no variant 'fast', but has slow"):
        load_recipe(tmp_path / "r.toml" / "fast")


def test_earlier_stages_take_the_network_task_and_seed():
    recipes = lineage(load_recipe("thesis-stop/frozen-3.0", {"model.width": 32, "task.cue": False, "seed": 7}))
    assert {(recipe.model.width, recipe.task.cue, recipe.seed) for recipe in recipes} == {(32, False, 7)}
    assert [(recipe.model.fixations, recipe.model.stop_head) for recipe in recipes] == [(4, 0), (6, 0), (6, 1)]


def test_a_recipe_cannot_start_from_itself(tmp_path):
    (path := tmp_path / "r.toml").write_text(f"steps = 1\ninit = '{path}'")
    with pytest.raises(FixcoreError, match="starts from itself"):
        lineage(load_recipe(path))


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\r"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\n")]
)
def test_a_recipe_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    init = "modèle\xa0entraîné.safetensors"
    (tmp_path / "r.toml").write_text(f"init =\xa0'{init}'\n{TEXT}", encoding=encoding, newline=newline)
    assert load_recipe(tmp_path / "r.toml") == load_recipe("mnist-cued-50", {"init": init})


def test_a_recipe_needs_only_its_steps(tmp_path):
    (tmp_path / "r.toml").write_text("steps = 7")
    recipe = load_recipe(tmp_path / "r.toml", {"optimizer.rate": 1, "model.layers": 3})
    assert (recipe.steps, recipe.optimizer.rate, recipe.model.layers, recipe.task.canvas) == (7, 1.0, 3, 50)
    assert load_recipe(tmp_path / "r.toml", {"rewards.step": 1}).rewards == {"true_class_gain": 1, "step": 1}


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"optimizer.rat": 1}, "did you mean 'optimizer.rate'"),
        ({"steps": 0}, "steps must be at least 1"),
        ({"steps": True}, "steps must be a whole number"),
        ({"steps.more": 1}, "steps is not a table"),
        ({"policy.noise": [1]}, "policy.noise must be a list of 2"),
        ({"model.move_unit": "inch"}, "model.move_unit must be one of"),
        ({"model.convs": [{"kernel": 3}]}, r"convs\[0\].channels"),
        ({"rewards.luck": 1}, "luck"),
        ({"rewards.overlap.treshold": 1}, "rewards.overlap.*'treshold'"),
        ({"pretraining.share": 0.95}, "pretraining.share plus warmup.share"),
        ({"model.action": "grid"}, "set warmup.share to 0"),
        ({"policy.learn": "stop"}, "needs model.stop_head and init"),
    ],
)
def test_a_wrong_key_is_named(overrides, cause):
    with pytest.raises(FixcoreError, match=cause):
        load_recipe("mnist-cued-50", overrides)


@pytest.mark.parametrize(
    ("recipe", "overrides", "cause"),
    [
        ("mnist-cued-50", {"rewards.surface": 1, "task.cue": False}, "needs task.cue"),
        ("mnist-cued-50", {"pretraining.share": 0.5, "task.canvas": 28}, "pretraining needs"),
        ("mnist-cued-50", {"task.canvas": 1000}, "over 4 GB"),
        ("mnist-cued-50", {"model.classes": ["a", "b"]}, "the ten digits"),
        ("mnist-megapixel", {"task.canvas": 100}, "task.canvas must be from 200"),
        ("mnist-megapixel", {"rewards.surface": 1}, "need task.kind 'digit'"),
        ("mnist-megapixel", {"batch_size": 60_000}, "batch_size must be at most"),
        ("mnist-cued-50", {"model.multilabel": True}, "need your own images"),
        ("catch", {"model.stop_head": True}, "Catch trains with no"),
    ],
)
def test_a_task_refuses_what_it_cannot_train(recipe, overrides, cause, tmp_path):
    with pytest.raises(FixcoreError, match=cause):
        train(recipe, out=tmp_path, overrides=overrides)


def test_an_unreadable_recipe_is_named(tmp_path):
    (tmp_path / "r.toml").write_text("steps = 1\nsteps = = 2")
    with pytest.raises(FixcoreError, match=r"r\.toml.*line 2"):
        load_recipe(tmp_path / "r.toml")
    (tmp_path / "r.toml").write_text("steps = " + "[" * 2000 + "]" * 2000)
    with pytest.raises(FixcoreError, match=r"r\.toml: it is nested too deeply"):
        load_recipe(tmp_path / "r.toml")
    with pytest.raises(FixcoreError, match=r"bundled recipes are .* mnist-cued-50"):
        load_recipe("mnist-cued")
