"""From a folder to a model and its evaluation, on one process and on two."""

import json
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from click.testing import CliRunner
from PIL import Image

from fixcore import Predictor, modelfile, training
from fixcore.cli import main
from fixcore.training import checkpoint, trainer
from fixcore.training.evaluate import against_random_fixations
from fixcore.training.tasks import classification

from helpers import KINDS, ROOT, noise, random_model, resnet_weights, write_folder

TINY = {"steps": 4, "batch_size": 4, "model.width": 16, "precision": "float32"}


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    boxes = write_folder(root / "train", {"ant": 30, "bee": 12, "cat": 12}, size=(170, 90))
    write_folder(root / "val", {"bee": 5, "cat": 15}, size=(200, 120), seed=1)
    rows = [f"{path.relative_to(root)},{','.join(map(str, box))}" for path, box in boxes.items()]
    (root / "boxes.csv").write_text("\n".join(["path,x0,y0,x1,y1", *rows]))
    return root


@pytest.fixture(scope="module", params=["boxes", "labels"])
def trained(request, photos, tmp_path_factory):
    out, boxes = tmp_path_factory.mktemp("run"), ["--boxes", photos / "boxes.csv"] * (request.param == "boxes")
    settings = ["steps=100", "batch_size=8", "model.size=16", "model.fixations=3", "model.convs=[]", "warmup.share=0.8"]
    result = run("train", photos, "--out", out, *boxes, *(f"--set={setting}" for setting in settings))
    assert result.exit_code == 0 and "Retina: 16×16" in result.stderr and "val/ accuracy" in result.stdout
    return out / "model.safetensors"


def test_it_learns_a_folder_and_evaluate_shows_that_fixations_help(trained, photos):
    report = json.loads(run("evaluate", trained, "--data", photos, "--json").stdout)
    assert report["balanced_accuracy"] >= 0.9 and report["random_fixations"]["balanced_accuracy_by_fixation"][-1] < 0.75
    assert np.sum(report["confusion"], axis=1).tolist() == [0, 5, 15] and len(report["accuracy_by_fixation"]) == 3
    assert report["balanced_accuracy"] == pytest.approx(
        modelfile.read_metadata(trained).metrics["test"]["balanced_accuracy"]
    )


def test_evaluate_shows_the_worst_mistakes_and_goes_on_past_a_bad_file(trained, photos, tmp_path):
    data = shutil.copytree(photos / "val", tmp_path / "data")
    shutil.copy(data / "cat" / "frame0.png", data / "bee" / "stray.png")
    (data / "bee" / "bad.png").write_text("no")
    result = run("evaluate", trained, "--data", data, "--mistakes", sheet := tmp_path / "sheet.png")
    assert result.exit_code == 1 and "bad.png" in result.stderr and "stray.png" in result.stdout
    assert (np.asarray(Image.open(sheet)) == (255, 59, 48)).all(axis=2).any()
    assert "is there already" in run("evaluate", trained, "--data", data, "--mistakes", sheet).stderr
    assert run("evaluate", trained).exit_code == 2


def test_an_earlier_run_is_left_alone(trained, photos):
    before = trained.read_bytes()
    result = run("train", photos, "--out", trained.parent)
    assert result.exit_code == 1 and "already holds a run" in result.stderr and trained.read_bytes() == before


def test_val_only_reports(photos, tmp_path):
    whole = modelfile.load(training.train(photos, out=tmp_path / "whole", overrides=TINY))
    part = modelfile.load(training.train(photos / "train", out=tmp_path / "part", overrides=TINY))
    np.testing.assert_equal(whole[1], part[1])
    assert whole[0].config == part[0].config and "test" not in part[0].metrics


def test_the_best_checkpoint_is_kept_through_an_interruption(tmp_path, monkeypatch):
    data, settings = ([noise(20 + i, 30, seed=i) for i in range(12)], [0, 1] * 6), TINY | {"steps": 6}
    seen, save = [], checkpoint.RunFolder.save

    def validate(task, model):
        seen.append({name: array.copy() for name, array in model.weights().items()})
        return {"held_out_score": 0.9 if len(seen) == 2 else 0.5}

    def interrupted(folder, *state):
        save(folder, *state)
        if folder.progress.step == 4 and not folder.recipe:
            raise KeyboardInterrupt

    monkeypatch.setattr(trainer, "LOG_STEPS", 1)
    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(classification.Classification, "validate", validate)
    training.train(data, out=tmp_path / "unbroken", overrides=settings)
    last, seen = seen[-1], []
    monkeypatch.setattr(checkpoint.RunFolder, "save", interrupted)
    with pytest.raises(KeyboardInterrupt):
        training.train(data, out=tmp_path / "broken", overrides=settings)
    metadata, weights = modelfile.load(training.train(data, out=tmp_path / "broken", overrides=settings, resume=True))
    assert metadata.metrics["best_step"] == 2
    np.testing.assert_equal(weights, seen[1])
    np.testing.assert_equal(seen[-1], last)


def test_a_pretrained_encoder_goes_frozen_into_the_model_file(photos, tmp_path):
    safetensors.torch.save_file(theirs := resnet_weights((1,)), source := tmp_path / "resnet.safetensors")
    file = training.train(photos, out=tmp_path, pretrained=source, overrides=TINY | {"model.resnet_blocks": [1]})
    source.unlink()
    gain = theirs["bn1.weight"] / (theirs["bn1.running_var"] + 1e-5).sqrt()
    stem = modelfile.load(file)[1]["encoder.resnet.stem.weight"]
    np.testing.assert_allclose(stem, theirs["conv1.weight"] * gain.view(-1, 1, 1, 1), rtol=1e-6)
    report = json.loads(run("evaluate", file, "--data", photos, "--backend", "torch", "--json").stdout)
    assert report["accuracy"] == pytest.approx(modelfile.read_metadata(file).metrics["test"]["accuracy"])


def test_training_says_when_the_policy_is_of_no_use(tmp_path, scenes):
    with pytest.warns(UserWarning, match="no better than random fixations"):
        training.train((np.zeros((8, 200, 30), np.uint8), [0, 1] * 4), out=tmp_path, overrides=TINY)
    model = random_model(KINDS["rnn"])
    model.move_head.out.bias.fill_(50)
    metrics = {"policy": against_random_fixations(model, scenes, 50)}
    assert "collapsed: 100% of its paths" in classification.Classification.diagnose(None, metrics)


def test_mixed_precision_reaches_every_layer(photos, tmp_path, monkeypatch):
    """On a CPU, by the code that CUDA takes."""
    before = modelfile.load(training.train(photos, out=tmp_path / "a", overrides=TINY | {"optimizer.rate": 0}))[1]
    monkeypatch.setattr(trainer, "uses_bfloat16", lambda *_: True)
    after = modelfile.load(training.train(photos, out=tmp_path / "b", overrides=TINY | {"optimizer.weight_decay": 0}))[
        1
    ]
    assert {name.split(".")[0] for name in after if np.array_equal(after[name], before[name])} == {"value_head"}


WORKER = """
import os, sys, torch
from fixcore.cli import main
from fixcore.training.trainer import Trainer

def run(trainer, *arguments, run=Trainer.train):
    run(trainer, *arguments)
    state = [trainer.optimizers[1].state_dict(), trainer._dice(0)[0]]
    torch.save(state, f"{sys.argv[1]}/{os.environ['RANK']}.pt")

Trainer.train = run
main(sys.argv[2:])
"""


def test_two_gloo_processes_train_one_model(photos, tmp_path, monkeypatch):
    (script := tmp_path / "worker.py").write_text(WORKER)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = ["train", photos, "--out", tmp_path / "run", "--minutes=5", *(f"--set={k}={v}" for k, v in TINY.items())]
    done = subprocess.run(
        [*torchrun, f"--master-port={port}", script, tmp_path, *command], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("model.safetensors") == done.stderr.count("Retina:") == 1
    (first, first_seed), (second, second_seed) = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert first_seed != second_seed and first["state"]  # Their scenes differ, and yet their gradients were the same.
    torch.testing.assert_close(first["state"], second["state"], rtol=0, atol=0)
    assert Predictor(tmp_path / "run" / "model.safetensors").classes == ("ant", "bee", "cat")


def test_more_fixations_need_no_other_setting_and_too_little_time_is_reported(photos, tmp_path):
    with pytest.warns(UserWarning, match="only 1 of 4 steps"):
        file = training.train(photos, out=tmp_path, overrides=TINY | {"model.fixations": 10}, minutes=1e-3)
    assert Predictor(file).config.fixations == 10
