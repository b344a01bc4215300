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
from fixcore.evaluation.operating_point import SHIFTS, Trials, choose_point
from fixcore.evaluation.unseen import training_record
from fixcore.graph import Node

from helpers import noise, random_model, run_cli, save_model

CONFIG = Config(("dent", "good", "rust"), "good", convs=(Node(4, 3),), width=16, layers=1, thresholds=(0.6,) * 10)
IMAGES = noise(60, 12, 12) // np.uint8(1 + np.arange(60) % 4)[:, None, None]


@pytest.mark.parametrize("changes", [{}, {"multilabel": True}, {"stop_head": True}, {"background": ""}])
@pytest.mark.parametrize("flag", [["dent", "rust"], ["rust"]])
def test_the_shifted_model_flags_what_was_foreseen_though_it_stops_elsewhere(tmp_path, changes, flag):
    predictor = Predictor(model := save_model(tmp_path / "model.safetensors", random_model(replace(CONFIG, **changes))))
    flags = np.array([calibration.flags_by_shift(predictor, image, flag) for image in IMAGES])
    steps = []
    for share in (0.2, 0.5, 0.8):
        at, out = int(np.argmax(flags.mean(axis=0) >= share)), tmp_path / f"{share}.safetensors"
        calibration.save_calibrated(model, out, predictor.config.background, {"shift": SHIFTS[at], "flag": flag})
        answers = Predictor(out).batch(IMAGES)
        assert [bool(set(labels) & set(flag)) for labels in answers.labels] == flags[:, at].tolist()
        assert 0 < flags[:, at].mean() < 1
        steps.append(answers.steps)
    assert np.ptp(steps, axis=0).any()


def clips(rng, low, count, frames, spread, grouped=True):
    """Each clip is flagged from a shift between `low` and 10 more, and its frames stray from that by the `spread`."""
    onsets = (rng.uniform(0, 10, (count, 1)) + rng.uniform(-spread, spread, (count, frames))) % 10 + low
    groups = np.arange(count * frames) // (frames if grouped else 1)
    return Trials(onsets.reshape(-1, 1) <= SHIFTS, groups.tolist())


def simulate(rate, target, *shape, **keywords):
    """Over 200 samples: how often the promise held on all new images, and how often each interval did."""
    rng, held = np.random.default_rng(0), []
    for _ in range(200):
        point = choose_point(*(clips(rng, low, *shape, **keywords) for low in (0, 5)), rate, target)
        truth = {"recall": min(point["shift"] / 10, 1), "false_alarms": max(point["shift"] / 10 - 0.5, 0)}
        kept = truth["recall"] >= target if rate == "recall" else truth["false_alarms"] <= target
        held.append(
            [kept, *(point[key]["interval"][0] <= value <= point[key]["interval"][1] for key, value in truth.items())]
        )
    return np.mean(held, axis=0)


@pytest.mark.parametrize(("rate", "target"), [("recall", 0.8), ("false_alarms", 0.2)])
@pytest.mark.parametrize(("frames", "spread"), [(1, 0), (4, 0.1), (4, 3)])
def test_the_promise_and_the_intervals_hold_as_often_as_is_stated(rate, target, frames, spread):
    assert simulate(rate, target, 40, frames, spread).min() >= 0.95


def test_frames_of_a_clip_would_break_the_promise_if_each_counted():
    assert simulate("recall", 0.8, 20, 8, 0.1, grouped=False)[0] < 0.85


def test_it_is_no_more_cautious_than_the_promise_needs():
    """Of 100 trials at a rate of 10%, four errors or fewer have a chance of 2.4%, and five have 5.8%."""
    trials = Trials(np.arange(100)[:, None] / 10 <= SHIFTS, range(100))
    assert choose_point(trials, trials, "recall", 0.9)["recall"]["flagged"] == 96
    assert choose_point(trials, trials, "false_alarms", 0.1)["false_alarms"]["flagged"] == 4


@pytest.mark.parametrize(
    ("rate", "target", "groups", "said", "flagged", "promised"),
    [
        ("recall", 0.95, range(10), "95% takes 59 images to flag, and there are 10", 10, 0.05**0.1),
        ("false_alarms", 0.01, [0] * 5 + [1] * 5, "1% takes 299 groups not to flag, and there are 2", 0, 1 - 0.05**0.5),
    ],
)
def test_it_says_when_the_data_are_too_few_and_how_many_would_do(rate, target, groups, said, flagged, promised):
    trials = Trials(np.arange(10)[:, None] <= SHIFTS, groups)
    with pytest.warns(UserWarning, match=said):
        point = choose_point(trials, trials, rate, target)
    assert point[rate]["flagged"] == flagged and point[f"promised_{rate}"] == pytest.approx(promised)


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
    target = [] if "--false-alarms" in flags else ["--recall", 0.8]
    return run_cli("calibrate", *arguments, *target, *flags, code=code)


def test_the_training_folder_gives_its_held_out_part(job):
    result = calibrate(job, "model", "data", "--json")
    point = json.loads(result.stdout)
    assert "24 images that the model learned from" in result.stderr
    assert (point["recall"]["images"], point["false_alarms"]["images"]) == (14, 7)
    flagged = Predictor(job / "out.safetensors").batch(IMAGES[24:45]).index.reshape(7, 3) != 1
    assert point["recall"]["flagged"] == flagged[:, ::2].sum() >= 12
    assert point["false_alarms"]["flagged"] == flagged[:, 1].sum()
    assert f"{flagged[:, ::2].sum()} of 14; at least" in run_cli("info", job / "out.safetensors").stdout
    assert "is there already" in calibrate(job, "model", "data", code=1).stderr


def test_one_class_can_be_flagged_within_a_budget_of_false_alarms(job):
    point = json.loads(calibrate(job, "model", "data", "--flag", "rust", "--false-alarms", 0.3, "--json").stdout)
    flagged = Predictor(job / "out.safetensors").batch(IMAGES[24:45]).index.reshape(7, 3) == 2
    assert (point["flag"], point["recall"]["flagged"]) == (["rust"], flagged[:, 2].sum())
    assert point["false_alarms"]["flagged"] == flagged[:, :2].sum() == 1 and point["promised_false_alarms"] <= 0.3
    assert "at most 29.7% on new images, with 95% confidence" in run_cli("info", job / "out.safetensors").stdout
    report = json.loads(run_cli("evaluate", job / "out.safetensors", "--data", job / "data", "--json").stdout)
    flagged = Predictor(job / "out.safetensors").batch(IMAGES[45:]).index.reshape(5, 3) == 2
    assert report["flagged"] == {"recall": flagged[:, 2].mean(), "false_alarms": flagged[:, :2].mean()}


def test_groups_count_once_and_one_that_was_learned_from_is_left_out(job):
    """The tens are the groups, and the model learned from 20 to 23."""
    result = calibrate(job, "model", "data/train", "--group", r"\d?(?=\d\.png)", "--json")
    recall = json.loads(result.stdout)["recall"]
    assert (recall["images"], recall["groups"]) == (10, 2) and "takes 14 groups" in result.stderr
    assert "The data are too few for 80.0%" in run_cli("info", job / "out.safetensors").stdout


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--flag", "cat"], "one of dent, good, rust"),
        (["--flag", "good"], "is the background"),
        (["--recall", 0.9, "--false-alarms", 0.1], "either --recall or --false-alarms"),
        (["--false-alarms", 5], "above 0 and below 1"),
    ],
)
def test_wrong_flags_are_named(job, flags, said):
    assert said in calibrate(job, "model", "data", *flags, code=2).stderr


def test_a_promise_that_was_stored_without_a_confidence_is_still_shown(job):
    rate = {"flagged": 9, "images": 10, "interval": [0.5, 1]}
    point = {"target_recall": 0.8, "promised_recall": 0.82, "shift": 1, "recall": rate, "false_alarms": rate}
    metadata, weights = modelfile.load(job / "model.safetensors")
    modelfile.save(job / "old.safetensors", replace(metadata, metrics={"operating_point": point}), weights)
    assert "at least 82.0% on new images, on average" in run_cli("info", job / "old.safetensors").stdout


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
    assert said in result.stderr and f"of {images}; at least" in result.stdout
    assert Predictor(job / "out.safetensors").config.background == "good"


@pytest.mark.parametrize("recall", [0, 1, 95, "nan"])
def test_the_recall_is_a_share(job, recall):
    assert "above 0 and below 1" in calibrate(job, "model", "data", "--recall", recall, code=2).stderr
