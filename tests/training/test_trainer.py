import itertools
import json
import math
import re
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from fixcore import FixcoreError, Predictor, modelfile, training
from fixcore.cli import main
from fixcore.nn import Model
from fixcore.training import checkpoint, clock, trainer
from fixcore.training.data.loader import RandomBatches
from fixcore.training.evaluate import predicted_start
from fixcore.training.papers import mnist
from fixcore.training.papers.digit_report import evaluate
from fixcore.training.papers.digits import DigitTask
from fixcore.training.task import StepOutput
from fixcore.training.task_kinds import TASKS

from helpers import ROOT, SAMPLES, SMALL_MNIST

TINY = {"steps": 60, "batch_size": 8, "stop.scenes": 40, "model.layers": 1, "model.width": 16, "model.fixations": 3}


def train(out, overrides=None, **options):
    return training.train("mnist-cued-50", out=out, data=SMALL_MNIST, overrides=TINY | (overrides or {}), **options)


def read_log(out):
    return [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return train(tmp_path_factory.mktemp("run"))


def test_a_run_leaves_a_model_and_a_log(finished):
    metadata, _ = modelfile.load(finished)
    assert metadata.recipe["steps"] == metadata.metrics["steps"] == 60 and len(metadata.config.thresholds) == 10
    scored, reported = evaluate(Predictor(finished), SMALL_MNIST), metadata.metrics["test"]
    assert (scored["accuracy"], scored["mean_fixations"]) == pytest.approx(
        (reported["accuracy"], reported["mean_fixations"]), abs=1e-3
    )
    log = read_log(finished.parent)
    assert [record["stage"] for record in log] == ["warmup", "actor_critic", "actor_critic", "calibration"]
    assert "held_out_accuracy" in log[2] and metadata.config.seen_widths == (50, 50)
    assert {"accuracy", "off_image", "actor_loss", "critic_loss", "rate"} <= log[1].keys()


def test_it_learns_to_find_and_read_digits(tmp_path):
    settings = {"steps": 450, "batch_size": 32, "model.width": 32, "model.size": 20, "warmup.share": 0.7}
    settings |= {"long_episodes": 0, "stop.scenes": 200, "model.convs": [{"channels": 24, "kernel": 6, "stride": 4}]}
    settings |= {"optimizer.rate": 0.012, "task.rotate": 0, "task.zoom": 0, "task.shear": 0}
    metrics = modelfile.load(train(tmp_path, settings))[0].metrics
    assert metrics["test"]["accuracy_at_budget"] > 0.5  # From a few hundred training digits.
    assert metrics["policy"]["balanced_accuracy"] > 0.7 and metrics["policy"]["with_random_fixations"] < 0.4


def test_running_out_of_memory_gets_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr(DigitTask, "updates", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(FixcoreError, match=r"out of memory: .* batch_size=2$"):
        train(tmp_path)


def test_the_seed_decides_the_weights(finished, tmp_path):
    name, state = "class_head.out.weight", torch.get_rng_state()
    assert not np.array_equal(modelfile.load(train(tmp_path, seed=1))[1][name], modelfile.load(finished)[1][name])
    assert torch.equal(torch.get_rng_state(), state)


def test_a_killed_run_resumes_to_the_same_weights(finished, tmp_path):
    """The checkpoint is from step 20, and the kill comes after step 50 was logged."""
    code = f"""
import os, signal
from fixcore.training import checkpoint, train, trainer
trainer.CHECKPOINT_SECONDS, save = 0, checkpoint.RunFolder.save
def save_or_die(self, *state):
    if self.progress.step == 55:
        os.kill(os.getpid(), signal.SIGKILL)
    if self.progress.step <= 20:
        save(self, *state)
checkpoint.RunFolder.save = save_or_die
train("mnist-cued-50", out={str(tmp_path)!r}, data={str(SMALL_MNIST)!r}, overrides={TINY!r})
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, cwd=ROOT).returncode == -signal.SIGKILL
    with pytest.raises(FixcoreError, match="--resume"):
        train(tmp_path)
    with pytest.raises(FixcoreError, match="it had batch_size = 8"):
        train(tmp_path, {"batch_size": 9}, resume=True)
    np.testing.assert_equal(modelfile.load(train(tmp_path, resume=True))[1], modelfile.load(finished)[1])
    assert [record.get("step") for record in read_log(tmp_path)] == [1, 50, 60, None]


def test_a_finished_run_is_never_overwritten(finished, capsys):
    before = {path: path.read_bytes() for path in finished.parent.iterdir()}
    with pytest.raises(FixcoreError, match="already holds a run"):
        train(finished.parent)
    assert train(finished.parent, resume=True) == finished and "finished already" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in finished.parent.iterdir()} == before


@pytest.mark.parametrize("content", [b"", b"junk", b"PK\x03\x04 cut short"])
def test_a_damaged_checkpoint_is_named(tmp_path, content):
    (tmp_path / "checkpoint.pt").write_bytes(content)
    with pytest.raises(FixcoreError, match=r"checkpoint\.pt: it is cut short"):
        train(tmp_path, resume=True)


def test_a_time_limit_shortens_the_whole_schedule_and_says_so(tmp_path, monkeypatch, capsys):
    ticks = itertools.count()
    fake = SimpleNamespace(monotonic=lambda: next(ticks) / 2)  # Half a second passes at each look.
    monkeypatch.setattr(clock, "time", fake)
    monkeypatch.setattr(trainer, "LOG_STEPS", 1)
    with pytest.warns(UserWarning, match=r"of 1,000,000 steps .* --minutes 91\d\d$"):
        metrics = modelfile.load(train(tmp_path, {"steps": 10**6}, minutes=1))[0].metrics
    assert re.fullmatch(r"All 1,000,000 steps would take about [\d.]+ hours more: .*\n", capsys.readouterr().err)
    assert 0.8 < metrics["minutes"] <= 1 and metrics["steps"] < 240
    steps = read_log(tmp_path)[:-1]
    assert {record["stage"] for record in steps} == {"warmup", "actor_critic"}
    assert steps[-1]["rate"] < 0.05 * max(record["rate"] for record in steps)


def test_a_folder_takes_one_run_at_a_time(tmp_path):
    with checkpoint.locked(tmp_path), pytest.raises(FixcoreError, match="another training is using"):
        train(tmp_path, resume=True)
    assert train(tmp_path, {"steps": 1}).exists()


def test_a_task_may_have_own_modules_and_change_its_dataset(tmp_path, monkeypatch):
    class Auxiliary(DigitTask):
        def setup(self, folder):
            super().setup(folder)
            self.head, target = torch.nn.Linear(1, 1), 3.0
            self.first = RandomBatches(lambda count, _: torch.full((count, 1), target), 4)

        def dataset(self, share):
            return self.first if share < 0.9 else self.batches

        def updates(self, batch, context):
            if context.share >= 0.9:
                yield from super().updates(batch, context)
            else:
                yield StepOutput("auxiliary", {"error": (self.head(batch) - batch).square().mean()}, {})

    monkeypatch.setitem(TASKS, "digit", Auxiliary)
    weights = modelfile.load(train(tmp_path, {"optimizer.rate": 0.05, "optimizer.kind": "adamw"}))[1]
    assert [record["stage"] for record in read_log(tmp_path)] == [
        "auxiliary",
        "auxiliary",
        "actor_critic",
        "calibration",
    ]
    assert read_log(tmp_path)[1]["error_loss"] < 0.05 and "head.weight" not in weights
    assert "head.weight" in torch.load(tmp_path / "checkpoint.pt")["task"]


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("batch_size=1000000000", "batch_size must be from 2 to 65536"),
        ("steps=" + "9" * 400, "steps must be"),
        ("steps=" + "9" * 5000, "too long"),
        ("optimizer.rate=" + "9" * 400, "finite number"),
        ("policy.noise=" + "[" * 2000 + "]" * 2000, "nested too deeply"),
        ("policy.fence" + ".a" * 5000 + "=1", "policy.fence must be a finite number"),
    ],
    ids=lambda text: text[:20],
)
def test_an_absurd_setting_gets_one_line(setting, cause, tmp_path):
    result = CliRunner().invoke(main, ["train", "mnist-cued-50", "--out", str(tmp_path / "run"), "--set", setting])
    assert result.exit_code == 2 and cause in result.stderr.splitlines()[-1] and not (tmp_path / "run").exists()


def test_a_stop_is_learned_on_a_frozen_model(finished, tmp_path):
    """Fixations cost, and nothing else matters, so it must learn to stop at once."""
    settings = {"init": str(finished), "model.stop_head": True, "policy.learn": "stop", "warmup.share": 0}
    metadata, weights = modelfile.load(train(tmp_path, settings | {"rewards": {"step": 1}, "stop.calibrate": False}))
    before = modelfile.load(finished)[1]
    changed = {name.split(".")[0] for name in weights if not np.array_equal(weights[name], before.get(name))}
    assert changed == {"stop_head", "value_head"} and metadata.metrics["test"]["mean_fixations"] == 1
    assert Predictor(tmp_path / "model.safetensors")(SAMPLES / "3.png").stop_reason == "policy"


def test_a_recipe_trains_the_one_that_it_starts_from(tmp_path):
    (first := tmp_path / "first.toml").write_text(
        "epochs = 2\nbatch_size = 500\nstop.scenes = 9\npretraining.share = 0.9"
    )
    out, settings = tmp_path / "out", {"init": str(first), "steps": 2, "optimizer.rate": 0}
    weights = modelfile.load(train(out, settings))[1]
    metadata, earlier = modelfile.load(out / "init" / "model.safetensors")
    np.testing.assert_equal(weights, earlier)
    assert metadata.metrics["steps"] == math.ceil(2 * len(mnist.training_digits(SMALL_MNIST)[0].labels) / 500)
    assert train(out, settings, resume=True) == out / "model.safetensors"


def test_weights_of_another_model_are_refused(finished, tmp_path):
    with pytest.raises(FixcoreError, match="it has max_move = 40"):
        train(tmp_path, {"init": str(finished), "model.max_move": 9})
    assert not list(tmp_path.iterdir())


def test_the_start_tokens_choice_is_the_first_fixation(tmp_path):
    metadata, weights = modelfile.load(file := train(tmp_path, {"model.start_token": True, "steps": 5}))
    expected = predicted_start(Model.from_weights(metadata.config, weights), torch.tensor([50.0, 50.0]))
    assert (expected - 25).norm() > 1
    np.testing.assert_allclose(Predictor(file)(SAMPLES / "3.png").fixations[0], expected, atol=1e-3)


@pytest.mark.parametrize("settings", [{}, {"model.stop_head": True, "model.action": "grid", "warmup.share": 0}])
def test_a_loss_that_is_not_finite_ends_the_run(tmp_path, settings):
    with pytest.raises(FixcoreError, match="not finite"):
        train(tmp_path, settings | {"optimizer.rate": 1e30})
    assert not (tmp_path / "model.safetensors").exists()
