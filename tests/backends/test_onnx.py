"""What only the onnx backend does: stepping through other files, converting pixels, and exporting weights."""

import pickle
import shutil
import tempfile
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from fixcore import FixcoreError, Predictor
from fixcore._utils import onnx_sessions
from fixcore.backends import onnx as backend
from fixcore.export import to_onnx
from fixcore.io.sources import ArraySource

from helpers import KINDS, ODD, PHOTO, ROOT, noise, random_model, save_model

RELEASED = ROOT / "tests" / "data" / "format-1"
DIM = replace(KINDS["overview"], mean=(0.016,), std=(0.001,))


class Recorded(ArraySource):
    """It keeps the area of each region that was read."""

    def __init__(self, pixels):
        super().__init__(pixels)
        self.areas = []

    def region(self, x0, y0, x1, y1, factor):
        self.areas.append((x1 - x0) * (y1 - y0))
        return super().region(x0, y0, x1, y1, factor)


def assert_same(got, expected):
    np.testing.assert_allclose(got.beliefs, expected.beliefs, atol=1e-4)
    np.testing.assert_allclose(got.fixations, expected.fixations, atol=1e-2)
    assert (got.stop_reason, got.familiar) == (expected.stop_reason, expected.familiar)


@pytest.mark.parametrize("config", [ODD, PHOTO, replace(KINDS["rnn"], familiarity=True)], ids=["odd", "photo", "rnn"])
def test_a_source_gives_its_arrays_answer_from_glimpses_alone(config, tmp_path):
    predictor = Predictor(save_model(tmp_path / "m.safetensors", random_model(config)), "onnx")
    for seed in range(6):
        pixels = noise(45, 70, 1 + seed % 2 * 2, seed=seed)
        for options in ({}, {"early_stop": False}, {"threshold": 0.55, "max_fixations": 3}):
            assert_same(predictor(source := Recorded(pixels), **options), predictor(pixels, **options))
            assert 0 < max(source.areas) < 45 * 70 / 10


@pytest.mark.parametrize("folder", [RELEASED, RELEASED / "overview"], ids=["default", "overview"])
def test_a_released_export_takes_sources_and_files(folder, tmp_path):
    predictor, pixels = Predictor(folder / "model.onnx"), noise(46, 71, 3)
    Image.fromarray(pixels).save(tmp_path / "image.png")
    for image in (Recorded(pixels), tmp_path / "image.png"):
        assert_same(predictor(image), predictor(pixels))


def test_a_lone_graph_reads_a_source_whole(export_dir, tmp_path):
    predictor, pixels = Predictor(shutil.copy(export_dir / "model.onnx", tmp_path)), noise(50, 60, 1)
    assert_same(predictor(source := Recorded(pixels)), predictor(pixels))
    assert source.areas == [50 * 60]


@pytest.fixture(scope="module")
def dim(tmp_path_factory):
    """A model of dim images, and a 16-bit image that 8 bits would make flat."""
    file = save_model(tmp_path_factory.mktemp("dim") / "m.safetensors", random_model(DIM))
    return file, 920 + noise(40, 50, 3).astype(np.uint16) * 4 // 5


@pytest.mark.parametrize("input_type", ["uint16", "float32"])
def test_a_deeper_input_type_keeps_an_image_whole(dim, input_type, tmp_path):
    file, pixels = dim
    with warnings.catch_warnings(action="error", category=UserWarning):
        predictor, native = Predictor(to_onnx(file, tmp_path, input_type=input_type)[0]), Predictor(file)
        for image in (pixels, pixels / np.float32(65535), pixels.astype(">u2")):
            assert_same(predictor(image), native(image))
    predictor._gpu, predictor._backend._bind = "cpu", True  # As for a tensor on a GPU.
    assert_same(predictor(torch.from_numpy(pixels / 65535).permute(2, 0, 1)), native(pixels))


def test_weights_of_dim_images_are_exported_deep_enough(dim):
    file, pixels = dim
    assert_same(Predictor(file, "onnx")(pixels), Predictor(file)(pixels))


def test_a_model_of_dim_images_is_exported_for_floats_by_default(dim, tmp_path):
    file, pixels = dim
    with warnings.catch_warnings(action="error", category=UserWarning):
        session = onnx_sessions.open_session(to_onnx(file, tmp_path)[0])
    (probs,) = session.run(["probs"], {"image": pixels[None] / np.float32(65535)})
    np.testing.assert_allclose(probs[0], Predictor(file)(pixels).probs, atol=1e-4)


def test_an_export_for_8_bits_never_rounds_away_a_dim_image(dim, tmp_path):
    file, pixels = dim
    predictor, native = Predictor(to_onnx(file, tmp_path / "all", input_type="uint8")[0]), Predictor(file)
    one_deep_row = np.vstack([np.full((99, 50, 3), 1028, np.uint16), pixels[:1]])
    for image in (pixels, pixels.astype(">u2"), pixels / 65535, one_deep_row):
        assert_same(predictor(image), native(image))
    lone = Predictor(shutil.copy(tmp_path / "all" / "model.onnx", tmp_path))
    for image in (noise(40, 50, 3) / 255, noise(40, 50, 3) * np.uint16(257)):  # These lose nothing.
        assert_same(lone(image), predictor(noise(40, 50, 3)))
    with pytest.raises(FixcoreError, match=r"takes 8 bits, which are too few for this image.*step\.onnx"):
        lone(pixels)
    predictor._gpu, predictor._backend._bind = "cpu", True  # As for a tensor on a GPU.
    assert_same(predictor(torch.from_numpy(pixels / 65535).permute(2, 0, 1)), native(pixels))


def test_weights_are_exported_to_a_folder_that_is_not_left_behind(kind_files, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("FIXCORE_CACHE", str(tmp_path / "cache"))
    predictor, pixels = Predictor(kind_files["overview"], "onnx"), noise(45, 70, 3)
    assert not list(tmp_path.rglob("*.onnx"))
    for one in (predictor, pickle.loads(pickle.dumps(predictor))):
        assert_same(one(Recorded(pixels)), Predictor(kind_files["overview"])(pixels))


def test_every_graph_opens_on_the_gpu_that_was_current_at_first(export_dir, monkeypatch):
    runtime, asked = onnx_sessions.runtime(), []

    class Session(runtime.InferenceSession):
        def __init__(self, graph, options, providers):
            asked.extend(providers)
            super().__init__(graph, options, ["CPUExecutionProvider"])

        def get_providers(self):
            return ["CUDAExecutionProvider"]

    monkeypatch.setattr(runtime, "InferenceSession", Session)
    monkeypatch.setattr(runtime, "preload_dlls", lambda: None)
    monkeypatch.setattr(onnx_sessions, "has_cuda", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
    opened = backend.OnnxBackend(export_dir / "model.onnx", "cuda")
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)  # As in another thread.
    assert opened.cannot_step() == ""
    assert asked == [("CUDAExecutionProvider", {"device_id": "3", "use_tf32": "0"})] * 2


def test_a_failure_in_onnxruntime_is_one_line(export_dir):
    graph = backend.OnnxBackend(export_dir / "model.onnx")._open("model.onnx")
    with pytest.raises(FixcoreError, match=r"^onnxruntime cannot run .*model\.onnx: [^\n]*$"):
        graph.run({"image": noise(1, 9, 9, 4)})
