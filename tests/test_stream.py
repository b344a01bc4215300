import numpy as np
import pytest

from fixcore import FixcoreError, Predictor
from fixcore.backends import BACKENDS

from helpers import KINDS, SAMPLES, noise, run_python

every_backend = pytest.mark.parametrize("backend", BACKENDS)


@every_backend
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("start", [None, (4.0, 30.0)])
def test_a_still_image_streams_as_its_episode(open_predictor, kind_files, backend, kind, start):
    predictor, image = open_predictor(backend, kind_files[kind]), noise(33, 58, 3)
    episode, stream = predictor(image, start=start, early_stop=False), predictor.stream(start=start)
    for _ in range(2):
        steps = [stream.step(image) for _ in range(4)]
        np.testing.assert_allclose([step.probs for step in steps], episode.beliefs, atol=1e-4)
        np.testing.assert_allclose([step.fixations[0] for step in steps], episode.fixations, atol=1e-3)
        assert stream.steps == 4
        stream.reset()


@every_backend
def test_a_recurrent_stream_outlasts_the_cache_length_and_agrees_with_torch(open_predictor, kind_files, backend):
    ours, theirs = (open_predictor(name, kind_files["lstm"]).stream() for name in (backend, "torch"))
    for seed in range(30):
        frame, ours.gaze = noise(20 + seed, 40, seed=seed), theirs.gaze
        np.testing.assert_allclose(ours.step(frame).probs, theirs.step(frame).probs, atol=1e-4)
        np.testing.assert_allclose(ours.gaze, theirs.gaze, atol=1e-3)


def test_a_transformers_stream_says_when_its_cache_is_full(predictor):
    stream = predictor.stream()
    reasons = [stream.step(SAMPLES / "3.png").stop_reason for _ in range(10)]
    assert reasons[0] == "budget" and "confident" in reasons
    with pytest.raises(FixcoreError, match=r"cache is full after 10 frames: call reset\(\)"):
        stream.step(SAMPLES / "3.png")
    stream.reset()
    assert stream.step(SAMPLES / "3.png").fixations.tolist() == [[25, 25]]


def test_a_refused_frame_changes_nothing_and_streams_are_apart(predictor):
    ours, other, image = predictor.stream(), predictor.stream(), noise(50, 50)
    ours.step(image)
    for bad in (b"no image", np.full((50, 50), np.nan)):
        with pytest.raises(FixcoreError):
            ours.step(bad)
    other.step(image)
    np.testing.assert_array_equal(ours.step(image).probs, other.step(image).probs)


def test_the_gaze_can_be_set(predictor):
    stream = predictor.stream()
    for gaze in [(3, 4), (40, -2)]:
        stream.gaze = gaze
        assert stream.step(noise(50, 50)).fixations.tolist() == [list(gaze)]
    with pytest.raises(FixcoreError, match="gaze must be finite"):
        stream.gaze = (np.inf, 0)


def test_an_onnx_stream_needs_the_step_graph_of_its_export(export_dir, tmp_path):
    (tmp_path / "model.onnx").write_bytes((export_dir / "model.onnx").read_bytes())
    with pytest.raises(FixcoreError, match=r"step\.onnx: No such file"):
        Predictor(tmp_path / "model.onnx").stream()


def test_a_stream_needs_no_torch():
    code = (
        "import sys, fixcore; fixcore.Predictor().stream().step('examples/digits/3.png'); print('torch' in sys.modules)"
    )
    assert run_python("-c", code).strip() == "False"
