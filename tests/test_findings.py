"""What an answer rests on: the rule, and that every engine gives the same."""

import json
import math
import pickle
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from fixcore import FixcoreError, Prediction, Predictor
from fixcore._utils.onnx_sessions import open_session
from fixcore.backends import BACKENDS
from fixcore.config import Config
from fixcore.export import to_onnx

from helpers import PHOTO, ROOT, SAMPLES, noise, random_model, run_cli, save_model

CONFIG = Config(("ant", "bee", "none"), "none", size=64, detection_head=True)
STREET = ROOT / "examples" / "streets" / "crosswalk.jpg"
ANT, BEE, NOTHING = (0.8, 0.1, 0.1), (0.1, 0.8, 0.1), (0.1, 0.1, 0.8)


def findings(probs, *glimpses, config=CONFIG):
    """Each glimpse is its x and y, its evidence for ants and for bees, and perhaps a box."""
    rows = np.float32([(*one, 0, 0, 0, 0)[:8] for one in glimpses])
    detections, beliefs = np.insert(rows[:, 2:], 2, -1e4, axis=1), np.float32([probs] * len(rows))
    return Prediction(beliefs, rows[:, :2], "budget", True, config, None, None, (400, 300), detections).findings


def test_they_come_strongest_first_with_their_windows():
    first, second = findings(ANT, (50, 50, 1, -5), (200, 100, -3, -5), (300, 200, 4, -5))
    assert first == ("ant", pytest.approx(1 / (1 + math.exp(-4))), 300, 200, (268, 168, 332, 232))
    assert (second.label, second.x, second.y) == ("ant", 50, 50)


def test_a_learned_box_gives_the_point_and_the_extent():
    [found] = findings(BEE, (100, 100, -5, 3, 0.25, -0.125, math.log(0.5), math.log(0.25)))
    assert (found.x, found.y, *found.box) == pytest.approx((116, 92, 100, 84, 132, 100))


def test_two_glimpses_of_one_object_are_one_finding():
    small = 0, 0, math.log(0.25), math.log(0.25)
    assert len(findings(ANT, (100, 100, 5, -5, *small), (135, 100, 2, -5, *small))) == 1
    assert len(findings(ANT, (100, 100, 5, -5, *small), (145, 100, 2, -5, *small))) == 2


def test_the_background_has_none_and_any_other_answer_has_one():
    assert findings(NOTHING, (50, 50, 3, -5)) == []
    [found] = findings(BEE, (50, 50, -1, -4), (200, 200, -1, -2))
    assert (found.label, found.x) == ("bee", 200) and found.score < 0.2


def test_an_object_of_another_class_is_not_passed_off_as_the_answers():
    assert [found.x for found in findings(ANT, (50, 50, 6, 0), (200, 200, 2, 7))] == [50]


def test_with_several_labels_each_has_its_own():
    found = findings((0.9, 0.7, 0.1), (50, 50, 2, -5), (60, 50, -5, 3), config=replace(CONFIG, multilabel=True))
    assert [(one.label, one.x) for one in found] == [("bee", 60), ("ant", 50)]
    found = findings((0.9, 0.7, 0.1), (50, 50, 5, 4), (200, 50, -1, -3), config=replace(CONFIG, multilabel=True))
    assert [(one.label, one.x) for one in found] == [("ant", 50), ("bee", 50)]


def test_a_class_that_is_only_the_lack_of_the_others_has_none():
    assert findings(NOTHING, (50, 50, -3, -3), config=replace(CONFIG, background="")) == []


def test_a_box_stays_inside_the_image():
    assert findings(ANT, (5, 295, 3, -5))[0].box == (0, 263, 37, 300)


def test_without_a_detection_head_it_is_the_glimpse_that_told_most(native):
    p = native(SAMPLES / "7.png", early_stop=False)
    [found] = p.findings
    step = np.diff(p.beliefs[:, p.index], prepend=0.1).argmax()
    assert (found.label, found.score, found.x, found.y) == ("7", p.score, *p.fixations[step].tolist())


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("scale", [1, 2])
def test_the_sign_is_found_in_the_callers_pixels_by_every_way_in(open_predictor, backend, scale):
    predictor, [own, *_] = open_predictor(backend, "crossing-signs"), Predictor("crossing-signs")(STREET).findings
    pixels = np.array(Image.open(STREET).resize((300 * scale, 400 * scale), Image.Resampling.LANCZOS))
    for p in (predictor(pixels), predictor.batch(pixels[None])[0], predictor.stream().step(pixels)):
        assert p.findings[0].label == "crosswalk"
        np.testing.assert_allclose(np.divide(p.findings[0].box, scale), own.box, atol=0.01 if scale == 1 else 4)


@pytest.mark.parametrize("changes", [{}, {"multilabel": False, "background": "a"}, {"background": ""}])
def test_the_exported_graph_gives_them_by_itself(tmp_path, changes):
    model = random_model(replace(PHOTO, detection_head=True, **changes))
    model.detection_head.weight[-4:] /= 10
    file, images = save_model(tmp_path / "model.safetensors", model), noise(40, 60, 90, 3)
    images //= np.uint8(1 + np.arange(40) % 5)[:, None, None, None]
    [rows] = open_session(to_onnx(file, tmp_path)[0]).run(["findings"], {"image": images})
    expected = [p.findings for p in Predictor(file).batch(images)]
    assert max(map(len, expected)) > 1
    for got, own in zip(rows, expected, strict=True):
        wanted = [(PHOTO.classes.index(one.label), one.score, one.x, one.y, *one.box) for one in own]
        np.testing.assert_allclose(got[: len(own)], np.reshape(wanted, (-1, 8)), atol=2e-3)
        assert np.isnan(got[len(own) :]).all()


def test_the_command_prints_them():
    [found, *_] = Predictor("crossing-signs")(STREET).findings
    record = json.loads(run_cli("predict", "--model", "crossing-signs", "--json", STREET).stdout)
    assert record["findings"][0] == found._asdict() | {"box": list(found.box)}
    assert run_cli("predict", "--model", "crossing-signs", STREET).stdout.endswith(f"at {found.x:.0f}, {found.y:.0f}\n")


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("scale", [1, 2])
def test_the_heatmap_is_hottest_at_the_first_fixation(open_predictor, backend, scale):
    photo = Image.open(STREET).resize((300 * scale, 400 * scale))
    p = open_predictor(backend, "crossing-signs")(photo)
    p.findings.clear()
    before, after = np.asarray(photo, float), np.asarray(p.plot("heatmap"), float)
    heat = abs(after - before).sum(axis=2) / (abs((255, 208, 0) - before).sum(axis=2) + 10)
    y, x = np.unravel_index(heat.argmax(), heat.shape)
    assert heat.mean() < 0.1 < 0.4 < heat.max() and abs(p.fixations[0] - (x, y)).max() < 20 * scale


def test_a_heatmap_without_an_overview_has_the_finding_alone(native):
    pixels = np.asarray(native(SAMPLES / "7.png").plot("heatmap"))
    assert pixels.shape == (400, 400, 3) and (pixels == (255, 59, 48)).all(axis=2).sum() > 300


def test_a_pickled_prediction_keeps_its_findings_and_not_the_model():
    p = Predictor("crossing-signs")(STREET)
    copy = pickle.loads(data := pickle.dumps(p))
    assert copy.findings == p.findings and len(data) < 100_000
    with pytest.raises(FixcoreError, match="pickled or copied has no heatmap"):
        copy.plot("heatmap")
