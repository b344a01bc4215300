"""The NumPy stand-in against the engine, and a predictor in a process that has no engine."""

import json

import numpy as np
import pytest

from fixcore import Predictor, load_image, modelfile
from fixcore.export import to_onnx
from fixcore.kernels import _native, numpy_core
from fixcore.plan import compile_checks

from helpers import ROOT, SAMPLES, noise, run_python

each_labelling = pytest.mark.parametrize("labels", [(False, -1), (False, 1), (True, -1), (True, 1)])


def episode(rng, multilabel, has_head, likely=None):
    beliefs = rng.random((5, 3), np.float32)
    if likely is not None:
        beliefs[:, likely] += 0.6
    beliefs /= beliefs.max() if multilabel else beliefs.sum(axis=1, keepdims=True)
    detections = rng.normal(0, [3, 3, 3, 0.5, 0.5, 0.5, 0.5], (5, 7)).astype(np.float32)
    detections[rng.random(5) < 0.2, 0] = 2 * _native.NO_EVIDENCE
    return beliefs, 100 * rng.random((5, 2), np.float32), detections if has_head else None, (100, 90), (20, 24)


def table(findings):
    return np.array([(*finding[:4], *finding[4]) for finding in findings]).reshape(-1, 8)


@each_labelling
@pytest.mark.parametrize("has_head", [False, True])
def test_labels_and_findings_are_the_engines(labels, has_head):
    rng = np.random.default_rng(0)
    for _ in range(200):
        parts = episode(rng, labels[0], has_head)
        ours, theirs = (table(core.findings(core.Path(*parts), 3, *labels)) for core in (numpy_core, _native))
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
        assert numpy_core.best_classes(parts[0], *labels).tolist() == _native.best_classes(parts[0], *labels).tolist()


@each_labelling
def test_the_tracker_is_the_engines(labels):
    rng, trackers = np.random.default_rng(0), {core: core.Tracker(3, *labels) for core in (numpy_core, _native)}
    for frame in range(400):
        parts, scene, answers = episode(rng, labels[0], True, frame // 13 % 3), noise(70, 90, 3, seed=frame // 50), []
        for core, tracker in trackers.items():
            tracker.begin(scene)
            answers.append(tracker.finish(core.Path(*parts)))
        np.testing.assert_allclose(answers[0][0], answers[1][0], atol=1e-5)
        np.testing.assert_allclose(table(answers[0][1]), table(answers[1][1]), atol=1e-4)


@pytest.mark.parametrize("padding", ["zeros", "edge"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_crops_and_means_are_the_engines(padding, dtype):
    pixels = noise(2, 31, 45, 3) / np.float32(255) if dtype == np.float32 else noise(2, 31, 45, 3).astype(dtype)
    centers = np.array([[(20.5, 9), (-3, 33.2), (np.nan, 1)], [(44, 0), (1e9, -1e9), (7.49, 7.5)]], np.float32)
    np.testing.assert_allclose(
        *(core.crop(pixels, centers, 5, 2, 3, padding) for core in (numpy_core, _native)), 0, 1e-6
    )
    np.testing.assert_allclose(numpy_core.block_means(pixels[0], 7), _native.block_means(pixels[0], 7), atol=1e-6)


def test_images_are_placed_as_by_the_engine():
    rng = np.random.default_rng(0)
    for _ in range(2000):
        least = rng.integers(20, 400, 2)
        most, size = least + rng.integers(0, 60, 2) * rng.integers(2), least * rng.uniform(0.3, 3) + rng.normal(0, 1, 2)
        case = *(tuple(map(int, pair)) for pair in (size, least, most)), *(rng.random(2) < 0.6).tolist()
        assert numpy_core.place(*case) == _native.place(*case), case


def test_the_checks_are_the_engines():
    config, digit = modelfile.read_metadata(modelfile.resolve("mnist-cued-50")).config, load_image(SAMPLES / "7.png")
    verdicts = set()
    for image in digit, 255 - digit, digit * 0 + 150, digit * 0, digit[:9, :9], np.tile(digit, (3, 3, 1)):
        (ours,), (theirs,) = (
            checks.judge_batch(image[None])
            for checks in (numpy_core.Checks(config), _native.Checks(compile_checks(config)))
        )
        faults = [fault and (fault.odd_size, fault.odd_light, fault.blank) for fault in (ours, theirs)]
        assert faults[0] == faults[1]
        verdicts.add(faults[0])
    assert len(verdicts) > 3


WITHOUT_ENGINE = """
import json, sys, warnings
sys.modules.update(dict.fromkeys(["fixcore.kernels._native", "fixcore.kernels._jpeg", "torch", "fcntl"]))
import fixcore
from PIL import Image
from fixcore.cli import main

predictor, photo = fixcore.Predictor(sys.argv[1]), sys.argv[2]
pixels = fixcore.load_image(photo)
with warnings.catch_warnings(record=True) as caught:
    answers = predictor([photo, pixels / 255, Image.open(photo).resize((600, 800)), pixels[..., ::-1]])
assert ["RGB order" in str(one.message) for one in caught] == [True]
answers += [predictor.batch(pixels[None])[0], *predictor.video([pixels, pixels])]
assert answers[2].plot().width > 100
print(json.dumps([answer.to_dict() for answer in answers]))
for refused in (fixcore.Predictor, lambda: answers[0].plot("heatmap"), lambda: fixcore.export.export("catch", "-")):
    try:
        refused()
    except fixcore.FixcoreError as error:
        print(error)
main(["predict", "--model", sys.argv[1], photo])
"""


def test_an_export_runs_without_the_engine(tmp_path):
    photo = ROOT / "examples" / "streets" / "crosswalk.jpg"
    lines = run_python("-c", WITHOUT_ENGINE, to_onnx("crossing-signs", tmp_path)[0], photo).splitlines()
    file, floats, doubled, swapped, batched, *frames = json.loads(lines[0])
    expected = Predictor("crossing-signs")(photo)
    for answer in file, floats, batched, *frames:
        assert answer["label"] == "crosswalk" and answer["familiar"]
        np.testing.assert_allclose(answer["probs"], expected.probs, atol=1e-4)
        np.testing.assert_allclose(answer["findings"][0]["box"], expected.findings[0].box, atol=0.01)
    np.testing.assert_allclose(doubled["findings"][0]["box"], np.multiply(expected.findings[0].box, 2), atol=1)
    assert doubled["familiar"] and not swapped["familiar"]
    assert ["the engine is not built" in line for line in lines[1:]] == [True, True, True, False]
    assert lines[-1].startswith(f"{photo}: crosswalk")
