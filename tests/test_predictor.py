"""The public interface, on every backend."""

import io
import json
import math
import os
import tracemalloc

import numpy as np
import pytest
import torch
from PIL import Image

import fixcore
from fixcore import FixcoreError, Predictor
from fixcore.backends import BACKENDS

from helpers import SAMPLES, noise, run_python

SEVEN = SAMPLES / "7.png"
PIXELS = np.asarray(Image.open(SEVEN))


def test_a_prediction_describes_its_episode(predictor, capfd):
    p = predictor(SEVEN)
    assert (p.label, p.index, p.stop_reason) == ("7", 7, "confident")
    assert p.fixations.dtype == np.float32 and p.fixations[0].tolist() == [25, 25]
    assert p.beliefs.shape == (len(p.fixations), 10) and len(p.fixations) < 6
    assert p.score == p.probs[7] == p.beliefs[-1, 7] and p.probs.sum() == pytest.approx(1)
    assert p.top(3)[0] == ("7", p.score) and len(p.top(3)) == 3 and len(p.top(99)) == 10
    assert json.loads(json.dumps(p.to_dict()))["fixations"] == p.fixations.tolist()
    assert predictor.classes == tuple("0123456789") and (predictor.config.size, predictor.config.scales) == (10, 1)
    assert capfd.readouterr() == ("", "")


def test_every_form_of_one_picture_gets_one_answer(predictor):
    colour = np.repeat(PIXELS[..., None], 3, axis=2)
    forms = [
        str(SEVEN),
        SEVEN.read_bytes(),
        io.BytesIO(SEVEN.read_bytes()),
        Image.open(SEVEN),
        Image.open(SEVEN).convert("RGBA"),
        PIXELS[..., None],
        PIXELS / 255,
        (PIXELS / 255).astype(np.float32),
        PIXELS.astype(np.uint16) * 257,
        (PIXELS.astype(np.uint16) * 257).astype(">u2"),
        np.asfortranarray(PIXELS),
        PIXELS[::-1, ::-1].copy()[::-1, ::-1],
        colour,
        torch.tensor(PIXELS)[None],
        torch.tensor(colour / 255, requires_grad=True).permute(2, 0, 1),
    ]
    expected = predictor(PIXELS)
    for p in predictor(forms):
        np.testing.assert_allclose(p.beliefs, expected.beliefs, rtol=0, atol=1e-4)


def test_options_bound_the_episode(predictor):
    full = predictor(SEVEN, early_stop=False)
    assert (len(full.fixations), full.stop_reason) == (6, "budget")
    assert len(predictor(SEVEN, early_stop=False, threshold=0, max_fixations=10).fixations) == 10
    assert len(predictor(SEVEN, threshold=0).fixations) == 1
    short = predictor(SEVEN, max_fixations=1, start=(2, 48))
    assert (short.fixations.tolist(), short.stop_reason) == ([[2, 48]], "budget")
    early = predictor(SEVEN)
    np.testing.assert_allclose(early.beliefs, full.beliefs[: len(early.beliefs)], rtol=0, atol=1e-6)


def test_the_first_fixation_is_the_middle_as_x_then_y(predictor):
    p = predictor(noise(31, 200), early_stop=False)
    assert p.fixations[0].tolist() == [100, 15.5]
    assert (p.fixations >= 0).all() and (p.fixations <= [200, 31]).all()


@pytest.mark.parametrize("start", [(-500, 1e6), (1e38, -1e300)])
def test_any_finite_start_is_valid(predictor, start):
    p = predictor(SEVEN, start=start, early_stop=False)
    assert p.fixations[0].tolist() == np.clip(start, -(2**31), 2**31).tolist()
    np.testing.assert_allclose(p.beliefs.sum(axis=1), np.ones(6), atol=1e-5)
    assert p.plot().size == predictor(SEVEN, early_stop=False).plot().size


def test_a_batch_equals_its_images_one_by_one(predictor, scenes):
    images, starts = scenes.images[:24], scenes.starts[:24].numpy().copy()
    starts[3] = np.nan
    b = predictor.batch(images, start=starts)
    assert len(b) == 24 and len(set(b.steps)) > 1 and b.fixations[3, 0].tolist() == [25, 25]
    for i, p in enumerate(predictor(list(images), start=starts)):
        assert (b.index[i], b.steps[i], b.stop_reason[i]) == (p.index, len(p.beliefs), p.stop_reason)
        assert (b[i].label, len(b[i].fixations)) == (p.label, len(p.fixations))
        np.testing.assert_allclose(b.probs[i], p.probs, rtol=0, atol=1e-4)
        np.testing.assert_allclose(b.fixations[i, : b.steps[i]], p.fixations, rtol=0, atol=1e-2)
        assert np.isnan(b.fixations[i, b.steps[i] :]).all() and np.isnan(b.beliefs[i, b.steps[i] :]).all()
    np.testing.assert_array_equal(predictor.batch(images[:, 0].numpy(), start=starts).index, b.index)


def test_empty_tiny_and_mixed_input(predictor):
    assert predictor([]) == []
    empty = predictor.batch(np.zeros((0, 50, 50), np.uint8))
    assert (empty.index.shape, empty.probs.shape, empty.fixations.shape) == ((0,), (0, 10), (0, 6, 2))
    assert [p.fixations[0].tolist() for p in predictor([noise(1, 1), noise(3, 80, 3)])] == [[0.5, 0.5], [40, 1.5]]


def test_a_large_image_is_not_copied(predictor):
    image = np.zeros((2048, 2048, 3), np.uint8)
    predictor(image)
    tracemalloc.start()
    predictor(image)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < image.nbytes / 50


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_only_the_fixated_pixels_are_read(open_predictor, backend):
    terapixel = np.broadcast_to(np.float32(0.5), (10**6, 10**6, 3))
    assert open_predictor(backend)(terapixel).fixations[0].tolist() == [5e5, 5e5]


def test_floats_out_of_range_are_refused(predictor):
    with pytest.raises(FixcoreError, match="from 0 to 1"):
        predictor(PIXELS.astype(np.float32))
    image = np.zeros((1000, 1000), np.float32)
    image[501, 502] = np.nan  # Under the first fixation, and off the sparse grid.
    with pytest.raises(FixcoreError, match="NaN"):
        predictor(image)


@pytest.mark.parametrize(
    "options",
    [
        {"max_fixations": 0},
        {"max_fixations": 11},
        {"max_fixations": 2.5},
        {"threshold": 1.5},
        {"threshold": math.nan},
        {"threshold": "high"},
        {"start": (1, 2, 3)},
        {"start": (math.inf, 0)},
        {"start": "middle"},
    ],
)
def test_a_bad_option_is_named(native, options):
    with pytest.raises(FixcoreError, match=next(iter(options))):
        native(SEVEN, **options)


@pytest.mark.parametrize("options", [{"backend": "tensorrt"}, {"device": "tpu"}, {"threads": 0}, {"model": None}])
def test_a_bad_setting_is_named(options):
    with pytest.raises(FixcoreError, match=next(iter(options))):
        Predictor(**options)


def test_auto_takes_the_fastest_backend_for_the_file(export_dir):
    assert Predictor().backend == "native"
    from_graph = Predictor(export_dir / "model.onnx")
    assert (from_graph.backend, from_graph.config, from_graph(SEVEN).label) == ("onnx", Predictor().config, "7")
    with pytest.raises(FixcoreError, match="safetensors"):
        Predictor(export_dir / "model.onnx", backend="native")
    with pytest.raises(FixcoreError, match=r"step\.onnx.*use the model\.onnx"):
        Predictor(export_dir / "step.onnx")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.parametrize("backend", ["auto", *BACKENDS])
def test_a_missing_gpu_is_an_error_and_never_a_fallback(backend, export_dir):
    with pytest.raises(FixcoreError, match="cuda"):
        Predictor(backend=backend, device="cuda")


def test_the_torch_backend_leaves_torch_as_it_was():
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    Predictor(backend="torch", threads=threads + 1)(SEVEN)
    assert torch.equal(torch.get_rng_state(), state) and torch.get_num_threads() == threads


def test_a_plot_has_a_column_for_each_fixation(native):
    one, three = (native(SEVEN, max_fixations=n, early_stop=False).plot() for n in (1, 3))
    assert one.height == three.height and 2.5 < three.width / one.width < 3
    assert native.batch(noise(2, 3000, 20, 3))[1].plot().height == one.height


def test_the_public_names():
    names = {"Batch", "Finding", "FixcoreError", "ImageSource", "Prediction", "Predictor", "Stream", "load_image"}
    assert set(fixcore.__all__) == names
    code = "import fixcore; print(fixcore.kernels.crop, fixcore.export.to_onnx, fixcore.training.train)"
    assert run_python("-c", code).count("function") == 3


def test_the_base_install_needs_no_heavy_library(tmp_path):
    code = f"""
import sys
sys.modules.update(dict.fromkeys(["torch", "triton", "onnx", "onnxscript", "onnxruntime", "matplotlib"]))
import fixcore
from fixcore.cli import main
main(["predict", {str(SEVEN)!r}, "--plot", {str(tmp_path)!r}], standalone_mode=False)
main(["info"], standalone_mode=False)
main(["bench", "--seconds", "0"], standalone_mode=False)
for attempt in (
    lambda: fixcore.Predictor(backend="onnx"),
    lambda: fixcore.Predictor(backend="torch"),
    lambda: fixcore.export.to_onnx("mnist-cued-50", {str(tmp_path)!r}),
    lambda: fixcore.training.train("mnist-cued-50", out={str(tmp_path)!r}),
):
    try:
        attempt()
    except fixcore.FixcoreError as error:
        print(error)
"""
    lines = run_python("-c", code, env=os.environ | {"PYTHONUTF8": "1"}).splitlines()
    assert "7.png: 7" in lines[0]
    for line, extra in zip(lines[-4:], ["[onnx]", "[train]", "[onnx,train]", "[train]"], strict=True):
        assert extra in line
