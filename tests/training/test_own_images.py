"""From a folder to a model and its evaluation, on one process and on two."""

import json
import shutil
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from click.testing import CliRunner
from PIL import Image

from fixcore import FixcoreError, Predictor, modelfile, training
from fixcore.cli import main
from fixcore.datasets import Options
from fixcore.training import checkpoint, classification, precision, trainer
from fixcore.training.autoconfig import plan
from fixcore.training.data import image_folder
from fixcore.training.evaluate import against_random_fixations, play
from fixcore.training.papers.small_images import SmallImageTask
from fixcore.training.recipe import parse_recipe

from helpers import KINDS, noise, random_model, resnet_weights, torchrun, write_folder

pytestmark = pytest.mark.filterwarnings("ignore:the (teacher itself|model may have)")

TINY = {"teacher.weights": "", "steps": 4, "batch_size": 4, "model.width": 16, "precision": "float32"}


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
    out, boxes = tmp_path_factory.mktemp("run"), ["--annotations", photos / "boxes.csv"] * (request.param == "boxes")
    settings = ["steps=60", "batch_size=8", "model.size=16", "model.fixations=3", "teacher.weights=''"]
    result = run("train", photos, "--out", out, *boxes, *(f"--set={setting}" for setting in settings))
    assert result.exit_code == 0 and "Retina: 16×16" in result.stderr and "val/ accuracy" in result.stdout
    return out / "model.safetensors"


def test_it_learns_a_folder_and_evaluate_shows_that_fixations_help(trained, photos):
    report = json.loads(run("evaluate", trained, "--data", photos, "--json").stdout)
    assert report["balanced_accuracy"] >= 0.9 and report["random_fixations"]["balanced_accuracy_by_fixation"][-1] < 0.75
    assert np.sum(report["confusion"], axis=1)[:3].tolist() == [0, 5, 15] and len(report["accuracy_by_fixation"]) == 3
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


def test_it_knows_its_own_kind_of_image_from_others(trained, tmp_path):
    predictor = Predictor(trained)
    new = write_folder(tmp_path, {"ant": 20, "bee": 20, "cat": 20}, size=(170, 90), seed=2)
    assert np.mean([predictor(path).familiar for path in new]) >= 0.95
    # As large and as bright as its own, so that only the fitted layer can tell.
    stripes = np.broadcast_to(np.uint8(np.arange(172) // 8 % 2 * 64)[:, None], (92, 172, 3))
    assert not predictor(stripes).familiar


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
    data, settings = (
        ([noise(20 + i, 30, seed=i) for i in range(12)], [0, 1] * 6),
        TINY | {"steps": 6, "model.familiarity": False},
    )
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


def interrupt_at(step, patch, then):
    """Call `then` once the checkpoint of this step is saved."""
    save = checkpoint.RunFolder.save

    def saving(folder, *state):
        save(folder, *state)
        if folder.progress.step == step:
            then()

    patch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    patch.setattr(checkpoint.RunFolder, "save", saving)


def test_a_run_resumes_after_an_image_is_removed_but_not_with_other_settings(photos, tmp_path, monkeypatch):
    data, out, settings = shutil.copytree(photos, tmp_path / "data"), tmp_path / "run", TINY | {"model.size": 16}
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        interrupt_at(2, patch, sys.exit)
        training.train(data, out=out, overrides=settings)
    before = checkpoint.RunFolder(out, resume=True).recipe
    for name in ("ant/frame0.png", "ant/frame1.png", "bee/frame11.png"):
        (data / "train" / name).unlink()
    Image.new("RGB", (170, 90), "white").save(data / "train" / "cat" / "new.png")
    for changes, cause in [
        ({"overrides": {"steps": 9}}, "it had steps = 4"),
        ({"background": "bee"}, "its background was no class"),
        ({"annotations": data / "boxes.csv"}, "without boxes"),
    ]:
        with pytest.raises(FixcoreError, match=cause):
            training.train(data, out=out, resume=True, **changes)
    metadata = modelfile.read_metadata(training.train(data, out=out, overrides=settings, resume=True))
    assert metadata.config.mean == before.model.mean and len(metadata.metrics["data"]["held_out"]) == 8


def test_a_run_goes_on_when_files_vanish(photos, tmp_path, monkeypatch):
    data = shutil.copytree(photos, tmp_path / "data")
    monkeypatch.setattr(image_folder, "SOURCE_BYTES", 0)
    interrupt_at(1, monkeypatch, lambda: [path.unlink() for path in data.glob("*/*/frame3.png")])
    with pytest.warns(UserWarning, match="going on without an image"):
        assert modelfile.read_metadata(training.train(data, out=tmp_path / "run", overrides=TINY)).metrics["steps"] == 4


def test_workers_draw_the_same_batches(photos):
    dataset = image_folder.open_dataset(photos, options=Options(annotations=photos / "boxes.csv"))
    batches = SmallImageTask(
        parse_recipe(plan(dataset, "small"), {"batch_size": 4}, ""), dataset, torch.device("cpu")
    ).batches
    assert batches.workers(threads=1) == 0 and batches.workers(threads=4) == 2 * (sys.platform == "linux")
    for (alone, state), (helped, same) in zip(batches.load(range(3)), batches.load(range(3), 2), strict=True):
        np.testing.assert_equal(helped.images, alone.images)
        assert torch.equal(helped.labels, alone.labels) and torch.equal(state, same)


class Slide:
    """25 megapixels of one colour."""

    size, channels, largest = (5000, 5000), 3, 0

    def __init__(self, colour):
        self.colour = np.uint8(colour)

    def thumbnail(self, factor):
        return self.region(0, 0, *self.size, factor)

    def region(self, x0, y0, x1, y1, factor):
        shape = len(range(y0, y1, factor)), len(range(x0, x1, factor))
        Slide.largest = max(Slide.largest, shape[0] * shape[1])
        return np.tile(self.colour, (*shape, 1))


def test_it_learns_from_image_sources_and_reads_none_whole(tmp_path):
    slides = [Slide((200 - i, 40, 40) if i % 2 else (40, 40, 200 - i)) for i in range(12)]
    settings = {"steps": 12, "model.fixations": 2, "model.size": 24, "model.glimpse_pool": 16}
    predictor = Predictor(training.train((slides, ["blue", "red"] * 6), out=tmp_path, overrides=TINY | settings))
    assert Slide.largest < 2e5 and [predictor(Slide(rgb)).label for rgb in [(190, 50, 40), (45, 40, 180)]] == [
        "red",
        "blue",
    ]


def test_large_images_need_an_overview(tmp_path):
    with pytest.raises(FixcoreError, match=r"images of over 1,048,576 pixels need model\.action 'overview'"):
        training.train((noise(4, 1100, 1000), "aabb"), out=tmp_path, overrides=TINY | {"model.action": "polar"})


def test_with_several_labels_training_reports_what_evaluate_does(photos, tmp_path):
    rows = [
        f"{path},{path.parent.name}{';moth' * (i % 3 == 0)}" for i, path in enumerate(sorted(photos.glob("*/*/*.png")))
    ]
    (table := tmp_path / "labels.csv").write_text("\n".join(["path,labels", *rows]))
    file = training.train(photos, labels=table, out=tmp_path, overrides=TINY)
    report, ours = (
        json.loads(run("evaluate", file, "--data", photos, "--labels", table, "--json").stdout),
        modelfile.read_metadata(file).metrics["test"],
    )
    for key in ("accuracy", "balanced_accuracy", "mean_average_precision"):
        assert ours[key] == pytest.approx(report[key], abs=1e-5)


def test_it_learns_several_labels_an_image(tmp_path):
    rng, rows = np.random.default_rng(0), ["path,labels"]
    for i in range(80):
        pixels, names = (
            rng.integers(0, 60, (24, 24, 3), np.uint8),
            [("red", 0)] * (i % 2) + [("blue", 2)] * (i // 2 % 2),
        )
        for _, channel in names:
            pixels[rng.integers(12) :, rng.integers(12) :, channel] = 255
        (path := tmp_path / ("val" if i >= 64 else "train") / f"{i}.png").parent.mkdir(exist_ok=True)
        Image.fromarray(pixels).save(path)
        rows.append(f"{path},{';'.join(name for name, _ in names)}")
    (table := tmp_path / "labels.csv").write_text("\n".join(rows))
    settings = [
        "steps=60",
        "batch_size=16",
        "model.width=16",
        "model.fixations=4",
        "model.layers=1",
        "precision=float32",
    ]
    result = run("train", tmp_path, "--labels", table, "--out", tmp_path / "run", *(f"--set={one}" for one in settings))
    assert "mean average precision: 100.00%" in result.stdout
    predictor = Predictor(tmp_path / "run" / "model.safetensors")
    assert [predictor(tmp_path / "val" / f"{i}.png").labels for i in range(64, 68)] == [
        [],
        ["red"],
        ["blue"],
        ["blue", "red"],
    ]


def test_a_frozen_encoder_goes_unchanged_into_the_model_file(photos, tmp_path):
    safetensors.torch.save_file(theirs := resnet_weights((1,)), source := tmp_path / "resnet.safetensors")
    file = training.train(photos, out=tmp_path, teacher=source, overrides=TINY | {"frozen_encoder": True})
    source.unlink()
    gain = theirs["bn1.weight"] / (theirs["bn1.running_var"] + 1e-5).sqrt()
    stem = modelfile.load(file)[1]["encoder.convs.0.weight"]
    np.testing.assert_allclose(stem, theirs["conv1.weight"] * gain.view(-1, 1, 1, 1), rtol=1e-6)
    report = json.loads(run("evaluate", file, "--data", photos, "--backend", "torch", "--json").stdout)
    assert report["accuracy"] == pytest.approx(modelfile.read_metadata(file).metrics["test"]["accuracy"])


@pytest.mark.parametrize(("tolerance", "dtype"), [(1, "int8"), (-1, "float32")])
def test_a_large_encoder_ends_in_int8_only_if_its_score_stands(photos, tmp_path, monkeypatch, tolerance, dtype):
    monkeypatch.setattr("fixcore.training.own_images.INT8_TOLERANCE", tolerance)
    safetensors.torch.save_file(resnet_weights((1, 1)), source := tmp_path / "resnet.safetensors")
    metadata = modelfile.read_metadata(file := training.train(photos, out=tmp_path, teacher=source, overrides=TINY))
    assert {node.dtype for node in metadata.config.convs if node.op == "conv"} == {dtype}
    assert metadata.metrics["int8"]["int8_score"] == pytest.approx(metadata.metrics["int8"]["float32_score"], abs=0.02)
    report = json.loads(run("evaluate", file, "--data", photos, "--json").stdout)
    assert report["backend"] == "native" and report["accuracy"] == pytest.approx(metadata.metrics["test"]["accuracy"])

    kept = {f"model.{key}": getattr(metadata.config, key) for key in ("size", "glimpse_pool", "overview_pool")}
    overrides = TINY | kept | {"init": str(file), "int8": False, "pretrained": str(source)}
    again = training.train(photos, out=tmp_path / "again", overrides=overrides)
    assert {node.dtype for node in modelfile.read_metadata(again).config.convs} == {"float32"}


def test_a_deeper_pretrained_encoder_is_not_cut_down_in_silence(photos, tmp_path):
    safetensors.torch.save_file(resnet_weights((2,)), source := tmp_path / "resnet.safetensors")
    with pytest.raises(FixcoreError, match="is not the first stages"):
        training.train(photos, out=tmp_path, overrides=TINY | {"pretrained": str(source), "model.resnet_blocks": [1]})


def test_training_says_when_the_policy_is_of_no_use(tmp_path, scenes):
    with pytest.warns(UserWarning, match="no better than random fixations"):
        overrides = TINY | {"model.max_move": 2}  # Too short to reach the border.
        training.train((np.zeros((8, 100, 30), np.uint8), [0, 1] * 4), out=tmp_path, overrides=overrides)
    model = random_model(KINDS["rnn"])
    model.move_head.out.bias.fill_(50)
    metrics = {
        "policy": against_random_fixations(model, scenes, play(model, scenes, model.config.fixations, 50), 50),
        "steps": 100,
    }
    trouble = SmallImageTask.diagnose(SmallImageTask, metrics)
    assert "collapsed: 100% of its paths" in trouble and "--set steps=300" in trouble


def test_mixed_precision_reaches_every_layer(photos, tmp_path, monkeypatch):
    """On a CPU, by the code that CUDA takes."""
    before = modelfile.load(training.train(photos, out=tmp_path / "a", overrides=TINY | {"optimizer.rate": 0}))[1]
    monkeypatch.setattr(precision, "uses_bfloat16", lambda *_: True)
    after = modelfile.load(training.train(photos, out=tmp_path / "b", overrides=TINY | {"optimizer.weight_decay": 0}))[
        1
    ]
    assert {name.split(".")[0] for name in after if np.array_equal(after[name], before[name])} == {"value_head"}


WORKER = """
import os, sys, torch
from fixcore.cli import main
from fixcore.training.trainer import Trainer

def run(trainer, *arguments, run=Trainer.train):
    schedule = run(trainer, *arguments)
    state = [trainer.optimizers[1].state_dict(), trainer._seed_and_length(0)[0]]
    torch.save(state, f"{sys.argv[1]}/{os.environ['RANK']}.pt")
    return schedule

Trainer.train = run
main(sys.argv[2:])
"""


def test_two_gloo_processes_train_one_model(photos, tmp_path):
    (script := tmp_path / "worker.py").write_text(WORKER)
    command = ["train", photos, "--out", tmp_path / "run", "--minutes=5", *(f"--set={k}={v}" for k, v in TINY.items())]
    done = torchrun(script, tmp_path, *command)
    assert done.stdout.count("model.safetensors") == done.stderr.count("Retina:") == 1
    (first, first_seed), (second, second_seed) = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert first_seed != second_seed and first["state"]  # Their scenes differ, and yet their gradients were the same.
    torch.testing.assert_close(first["state"], second["state"], rtol=0, atol=0)
    assert Predictor(tmp_path / "run" / "model.safetensors").classes == ("ant", "bee", "cat")


def test_more_fixations_need_no_other_setting_and_too_little_time_is_reported(photos, tmp_path):
    with pytest.warns(UserWarning, match="only 3 of 4 steps .* --minutes [1-9]") as said:
        file = training.train(photos, out=tmp_path, overrides=TINY | {"model.fixations": 10}, minutes=1e-3)
    assert Predictor(file).config.fixations == 10 and not any("policy" in str(one.message) for one in said)
