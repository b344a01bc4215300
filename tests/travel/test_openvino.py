import sys

import numpy as np
import pytest

from fixcore import Predictor, load_image
from fixcore._utils.onnx_sessions import open_session
from fixcore.catch import Catch
from fixcore.export import to_onnx

from helpers import PHOTO, ROOT, noise, random_model, save_model

sys.modules["openvino_telemetry"] = None  # Importing it would report to Intel.
import openvino  # noqa: E402


def compiled(path):
    return openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})


@pytest.mark.parametrize("name", ["mnist-cued-50", "mnist-cluttered-60", "mnist-megapixel", "catch"])
def test_both_graphs_give_the_same_answers_in_openvino(name, scenes, tmp_path):
    episode, step = to_onnx(name, tmp_path)
    images = Catch(16, 0).frames[..., None] if name == "catch" else scenes.images[:16].movedim(1, 3).numpy()
    if name == "mnist-megapixel":  # It needs white on black, and more than one cell.
        images = np.pad(images * (images > 250), [(0, 0), (30, 70), (90, 10), (0, 0)])
    predictor = Predictor(name)
    got, expected = compiled(episode)({"image": images}), predictor.batch(images)
    np.testing.assert_allclose(got["beliefs"][:, 0], expected.beliefs[:, 0], atol=1e-4)
    assert (got["probs"].argmax(axis=1) == expected.index).mean() > 0.9 and (
        got["steps"] == expected.steps
    ).mean() > 0.9

    session, config = open_session(step), predictor.config
    feeds = {"glimpse": noise(2, config.scales, 1, config.size, config.size) / np.float32(255), "step": np.array(1)}
    feeds |= {"center": np.float32([[5, 9], [20, 3]]), "image_size": np.float32([50, 40])}
    for value in session.get_inputs()[4:]:
        feeds[value.name] = noise(2, *(7 if side == "cells" else side for side in value.shape[1:])) / np.float32(255)
    for ours, theirs in zip(session.run(None, feeds), compiled(step)(feeds).values(), strict=True):
        np.testing.assert_allclose(theirs, ours, atol=1e-3)


def test_a_photo_model_gives_the_same_answers_in_openvino(tmp_path):
    to_onnx(save_model(tmp_path / "m.safetensors", random_model(PHOTO)), tmp_path)
    for path in (tmp_path / "model.onnx", tmp_path / "overview.onnx"):
        feeds = {"image": noise(3, 31, 50, 3)}
        for ours, theirs in zip(open_session(path).run(None, feeds), compiled(path)(feeds).values(), strict=True):
            np.testing.assert_allclose(theirs, ours, atol=1e-3)


def test_openvino_runs_a_large_model_in_int8_with_the_same_answer(tmp_path):
    _, step = to_onnx("drones", tmp_path)
    layers = [node.get_rt_info() for node in compiled(step).get_runtime_model().get_ops()]
    types = [one["runtimePrecision"].astype(str) for one in layers if one["layerType"].astype(str) == "Convolution"]
    assert len(types) == 15 and set(types) <= {"u8", "i8"}
    photo = load_image(ROOT / "examples" / "drones" / "drone.jpg")
    got, expected = compiled(tmp_path / "model.onnx")({"image": photo[None]}), Predictor("drones")(photo)
    np.testing.assert_allclose(got["probs"][0], expected.probs, atol=0.05)
