"""The thesis's recipes, and the study that reruns them."""

import json

import pytest

from benchmarks.pages import publish
from benchmarks.thesis import figures, report
from benchmarks.thesis.__main__ import study
from benchmarks.thesis.rows import TABLES
from benchmarks.thesis.runs import Scale, plan, with_stages
from fixcore.training.recipe import Deviation, load_recipe

from helpers import SMALL_MNIST

TINY = Scale(8, 1, 8, 8, batch_size=4, pretraining_steps=1, policy_steps=2, held_out_scenes=8)


def schedule(recipe):
    optimizer, model = recipe.optimizer, recipe.model
    assert (optimizer.kind, optimizer.ramp, optimizer.decay) == ("adamw", 0, 0)
    assert (model.size, model.layers, model.width, recipe.steps) == (10, 3, 128, 0)
    return (
        model.fixations,
        optimizer.rate,
        recipe.batch_size,
        recipe.epochs,
        optimizer.step_epochs,
        optimizer.step_factor,
    )


@pytest.mark.parametrize("name", sorted({row.recipe for rows in TABLES.values() for row in rows}))
def test_a_recipe_has_the_hyperparameters_of_tables_5_to_7(name):
    recipe = load_recipe(name)
    if recipe.pretraining.share:
        assert schedule(recipe) == (4, 4e-4, 512, 200, 70, 0.4)
        return
    policy, rewards = recipe.policy, recipe.rewards
    assert schedule(recipe) == (6, 1e-4, 2048, 500, 200, 0.5)
    assert (policy.discount, policy.distance, policy.angle) == (0.99, Deviation(0.25, 0.01, 0.99), Deviation(1, 1, 1))
    if "surface" in name:
        assert rewards["surface"] == {"weight": 0.3, "distance_scale": 0.3}
        assert rewards["overlap"] == {"weight": 0.1, "threshold": 0.3}
    if recipe.model.stop_head:
        penalty = float(name.rpartition("-")[2])
        assert rewards == {"classification": {"weight": 1, "mistake_penalty": penalty}, "step": 0.1, "budget": 0.5}


def test_rows_share_the_stages_that_they_have_in_common(tmp_path):
    def stages(*names, seed=0):
        return with_stages(plan(name, seed, Scale(), tmp_path) for name in names).keys()

    assert len(stages("thesis-pretrain", "thesis-search", "thesis-stop/frozen-3.0", "thesis-stop/joint-3.0")) == 4
    assert not stages("thesis-search") & stages("thesis-search/plain")
    assert not stages("thesis-search") & stages("thesis-search", seed=1)


def test_the_study_runs_every_row_and_never_twice(tmp_path, capsys):
    results = study(tmp_path, SMALL_MNIST, TINY, "cpu", jobs=1)
    publish("thesis", results, report.tables, False, figures.draw)
    printed = capsys.readouterr().out
    assert all(f"`{row.recipe}`" in printed for rows in TABLES.values() for row in rows)
    assert len(list(tmp_path.glob("*.png"))) == 2

    first, lost = results.read_text(), plan("thesis-stop/frozen-3.0", 0, TINY, tmp_path).model_file
    lost.unlink()
    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/model.safetensors")}
    again = json.loads(study(tmp_path, SMALL_MNIST, TINY, "cpu", jobs=1).read_text())
    assert lost.exists() and again["rows"] == json.loads(first)["rows"]
    assert all(path.stat().st_mtime_ns == time for path, time in written.items())
