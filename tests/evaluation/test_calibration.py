import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from fixcore import Predictor, modelfile
from fixcore.config import Config
from fixcore.datasets.opening import open_image
from fixcore.evaluation import calibration
from fixcore.evaluation.calibration import SHIFTS
from fixcore.evaluation.unseen import training_record
from fixcore.graph import Node

from helpers import noise, random_model, run_cli, save_model

CONFIG = Config(("dent", "good", "rust"), "good", convs=(Node(4, 3),), width=16, layers=1, thresholds=(0.6,) * 10)
IMAGES = noise(60, 12, 12) // np.uint8(1 + np.arange(60) % 4)[:, None, None]


@pytest.mark.parametrize("changes", [{}, {"multilabel": True}, {"stop_head": True}])
def test_the_shifted_model_flags_what_was_foreseen_though_it_stops_elsewhere(tmp_path, changes):
    predictor = Predictor(model := save_model(tmp_path / "model.safetensors", random_model(replace(CONFIG, **changes))))
    flags = np.array([calibration.flags_by_shift(predictor, image, "good") for image in IMAGES])
    steps = []
    for share in (0.2, 0.5, 0.8):
        at = int(np.argmax(flags.mean(axis=0) >= share))
        calibration.save_calibrated(model, out := tmp_path / f"{share}.safetensors", "good", {"shift": SHIFTS[at]})
        answers = Predictor(out).batch(IMAGES)
        assert (answers.index != 1).tolist() == flags[:, at].tolist() and 0 < flags[:, at].mean() < 1
        steps.append(answers.steps)
    assert np.ptp(steps, axis=0).any()


def test_the_promise_and_the_intervals_hold_on_new_images():
    rng, recalls, covered = np.random.default_rng(0), [], []
    for _ in range(300):  # Onsets are uniform from 0 to 10, and those of the background from 5 to 15.
        positives, negatives = (rng.uniform(low, low + 10, (30, 1)) <= SHIFTS for low in (0, 5))
        point = calibration.choose_point(positives, negatives, 0.9)
        truth = {"recall": min(point["shift"] / 10, 1), "false_alarms": point["shift"] / 10 - 0.5}
        recalls.append(truth["recall"])
        covered.append(
            [point[key]["interval"][0] <= value <= point[key]["interval"][1] for key, value in truth.items()]
        )
    assert 0.9 <= np.mean(recalls) < 0.93 and np.mean(covered, axis=0).min() >= 0.95


def test_too_few_images_for_the_promise_are_all_flagged_with_a_warning():
    flags = np.arange(10)[:, None] <= SHIFTS
    with pytest.warns(UserWarning, match="only from 19 images .* there are 10"):
        point = calibration.choose_point(flags, flags, 0.95)
    assert point["recall"]["flagged"] == 10 and point["promised_recall"] == 10 / 11
    assert point["recall"]["interval"] == pytest.approx((0.025**0.1, 1))


@pytest.fixture
def job(tmp_path):
    """A folder, and a model that learned from the first 8 of the 15 images of each class in its train/."""
    seen = []
    for i, pixels in enumerate(IMAGES):
        path = tmp_path / "data" / ("train" if i < 45 else "val") / CONFIG.classes[i % 3] / f"{i}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
        if i < 45:
            seen.append((open_image(path).fingerprint, (path.parent.name,)))
    record = training_record(seen[:24], [fingerprint for fingerprint, _ in seen[24:]])
    weights = random_model(CONFIG).weights()
    modelfile.save(tmp_path / "model.safetensors", modelfile.Metadata(CONFIG, metrics={"data": record}), weights)
    modelfile.save(tmp_path / "bare.safetensors", modelfile.Metadata(replace(CONFIG, background="")), weights)
    return tmp_path


def calibrate(job, model, data, *flags, code=0):
    arguments = [job / f"{model}.safetensors", "--data", job / data, "--out", job / "out.safetensors"]
    return run_cli("calibrate", *arguments, "--recall", 0.8, *flags, code=code)


def test_the_training_folder_gives_its_held_out_part(job):
    result = calibrate(job, "model", "data", "--json")
    point = json.loads(result.stdout)
    assert "24 images that the model learned from" in result.stderr
    assert (point["recall"]["images"], point["false_alarms"]["images"]) == (14, 7)
    flagged = Predictor(job / "out.safetensors").batch(IMAGES[24:45]).index.reshape(7, 3) != 1
    assert point["recall"]["flagged"] == flagged[:, ::2].sum() >= 12
    assert point["false_alarms"]["flagged"] == flagged[:, 1].sum()
    assert f"{flagged[:, ::2].sum()} of 14; expect" in run_cli("info", job / "out.safetensors").stdout
    assert "is there already" in calibrate(job, "model", "data", code=1).stderr


def test_the_operating_point_travels_into_onnx(job):
    calibrate(job, "model", "data")
    graph = run_cli("export", job / "out.safetensors", "--out", job / "onnx").stdout.splitlines()[0]
    before, after, exported = (
        Predictor(model).batch(IMAGES) for model in (job / "model.safetensors", job / "out.safetensors", graph)
    )
    assert not np.allclose(before.probs, after.probs, atol=0.01)
    np.testing.assert_allclose(exported.probs, after.probs, atol=1e-4)
    assert "false alarms" in run_cli("info", graph).stdout


def test_evaluate_says_when_it_scores_images_that_were_learned(job):
    said = [run_cli("evaluate", job / "model.safetensors", "--data", job / "data" / name) for name in ("train", "val")]
    assert "learned from 24 of these images" in said[0].stderr and "learned" not in said[1].stderr


def test_images_that_were_learned_are_known_under_other_names(job):
    for name, i in (("dent", 0), ("good", 1)):
        (job / "copies" / name).mkdir(parents=True)
        shutil.copy(job / "data" / "train" / name / f"{i}.png", job / "copies" / name / "new.png")
    assert "learned from every image" in calibrate(job, "model", "copies", code=1).stderr


@pytest.mark.parametrize(("data", "said", "images"), [("data", "on val/", 10), ("data/train", "does not record", 30)])
def test_a_model_without_records_needs_a_background_and_says_what_it_cannot_know(job, data, said, images):
    assert "--background" in calibrate(job, "bare", data, code=2).stderr
    result = calibrate(job, "bare", data, "--background", "good")
    assert said in result.stderr and f"of {images}; expect" in result.stdout
    assert Predictor(job / "out.safetensors").config.background == "good"


@pytest.mark.parametrize("recall", [0, 1, 95, "nan"])
def test_the_recall_is_a_share(job, recall):
    assert "above 0 and below 1" in calibrate(job, "model", "data", "--recall", recall, code=2).stderr
