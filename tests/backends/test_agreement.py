"""The three backends against each other, and the bundled model against its published figures."""

import numpy as np
import pytest

from fixcore import Predictor
from fixcore.training.papers.digit_report import evaluate
from fixcore.training.papers.digits import reporting_scenes
from fixcore.training.recipe import TaskConfig

from helpers import SMALL_MNIST, noise

others = pytest.mark.parametrize("backend", ["native", "onnx"])


def assert_agree(got, expected):
    """One step on the same input within 1e-4, and whole episodes to the same end on 99.8% of images."""
    first, expected_first = np.log(got.beliefs[:, 0]), np.log(expected.beliefs[:, 0])
    np.testing.assert_allclose(first, expected_first, rtol=0, atol=1e-4)
    for name in ("index", "steps", "stop_reason"):
        assert (getattr(got, name) == getattr(expected, name)).mean() >= 0.998


@others
@pytest.mark.parametrize("channels", [1, 3])
def test_a_model_unlike_the_default(open_predictor, odd_file, backend, channels):
    images, starts = noise(500, 33, 58, channels), np.random.default_rng(0).uniform(-9, 66, (500, 2))
    got, expected = (open_predictor(name, odd_file).batch(images, start=starts) for name in (backend, "torch"))
    assert len(set(expected.steps)) > 2 and len(set(expected.stop_reason)) == 3
    assert_agree(got, expected)


@others
@pytest.mark.parametrize("early_stop", [True, False])
def test_the_default_model_on_all_test_digits(open_predictor, shared_data, backend, early_stop):
    scenes = reporting_scenes(TaskConfig(), shared_data / "mnist")
    options = {"start": scenes.starts, "early_stop": early_stop}
    assert_agree(*(open_predictor(name).batch(scenes.images, **options) for name in (backend, "torch")))


def test_the_default_model_reads_digits(predictor, monkeypatch):
    monkeypatch.setattr("fixcore.evaluation.CONTROL_IMAGES", 20)
    report = evaluate(predictor, SMALL_MNIST)
    assert report["images"] == 200 and report["accuracy"] >= 0.95 and report["mean_fixations"] < 4


@pytest.mark.parametrize(("model", "target"), [("mnist-cued-50", 0.98), ("mnist-plain-50", 0.97)])
def test_a_bundled_model_meets_its_targets_and_its_own_record(shared_data, model, target):
    report = evaluate(native := Predictor(model, "native"), shared_data / "mnist")
    assert report["images"] == 10_000 and report["accuracy_by_fixation"][5] >= target
    if model == "mnist-cued-50":
        assert report["accuracy"] >= 0.975 and report["mean_fixations"] <= 3.3
    assert report["accuracy"] == pytest.approx(native._metadata.metrics["test"]["accuracy"], abs=0.002)


def test_a_lone_graph_is_evaluated_without_the_control(export_dir, tmp_path):
    (tmp_path / "model.onnx").write_bytes((export_dir / "model.onnx").read_bytes())
    with pytest.warns(UserWarning, match="no control"):
        report = evaluate(Predictor(tmp_path / "model.onnx"), SMALL_MNIST)
    assert report["accuracy"] >= 0.95 and report["random_fixations"] is None


@pytest.mark.parametrize(
    ("model", "error"),
    [
        ("mnist-28", 0.0107),
        ("mnist-translated-60", 0.012),
        ("mnist-cluttered-60", 0.02),
        ("mnist-cluttered-100", 0.028),
    ],
)
def test_a_model_of_rams_tasks_meets_its_target(shared_data, model, error):
    report = evaluate(Predictor(model, "native"), shared_data / "mnist")
    assert report["images"] == 10_000 and 1 - report["accuracy_by_fixation"][-1] <= error
