"""An export gives the same labels after the tools that people put ONNX files through."""

import shutil
from dataclasses import replace

import numpy as np
import onnx
import onnxslim
import pytest
from onnxruntime.quantization import quantize_dynamic

from fixcore import FixcoreError, Predictor, load_image
from fixcore.export import to_onnx

from helpers import PHOTO, ROOT, SAMPLES, noise, random_model, save_model


def quantize(path):
    quantize_dynamic(path, path)


def quantize_loops(path):
    quantize_dynamic(path, path, extra_options={"EnableSubgraph": True})


def slim(path):
    onnxslim.slim(str(path), str(path))


def freeze_defaults(path):
    """What onnxruntime's warning about initializers advises."""
    model = onnx.load(path)
    for value in list(model.graph.input):
        if value.name in {tensor.name for tensor in model.graph.initializer}:
            model.graph.input.remove(value)
    onnx.save(model, path)


def all_three(path):
    for tool in (freeze_defaults, quantize_loops, slim):
        tool(path)


each_tool = pytest.mark.parametrize("tool", [quantize, quantize_loops, slim, freeze_defaults, all_three])


def through(tool, folder):
    for path in list(folder.glob("*.onnx")):
        tool(path)
    return Predictor(folder / "model.onnx")


def streamed(predictor, image):
    stream = predictor.stream()
    return [stream.step(image) for _ in range(predictor.config.fixations)]


@each_tool
def test_the_default_model_still_reads_digits(tool, export_dir, native, scenes, tmp_path):
    """Weights of 8 bits may move a crop by a pixel, which can turn a close call."""
    predictor, images = through(tool, shutil.copytree(export_dir, tmp_path / "copy")), scenes.images[:, 0].numpy()
    expected = native.batch(images)
    sure, same = expected.stop_reason == "confident", predictor.batch(images).index == expected.index
    assert sure.mean() > 0.5 and same[sure].mean() >= (1 if tool in (slim, freeze_defaults) else 0.97)
    assert [streamed(predictor, SAMPLES / f"{digit}.png")[-1].label for digit in "047"] == list("047")


def test_a_model_with_an_overview_still_finds_its_digits(tmp_path):
    image = load_image(ROOT / "tests" / "data" / "format-1" / "bundled" / "mnist-megapixel.png")
    to_onnx("mnist-megapixel", tmp_path)
    predictor, expected = through(all_three, tmp_path), Predictor("mnist-megapixel")(image)
    assert predictor(image).label == streamed(predictor, image)[-1].label == expected.label


@each_tool
def test_a_photo_model_keeps_its_beliefs(tool, tmp_path):
    file, image = save_model(tmp_path / "m.safetensors", random_model(replace(PHOTO, size=13))), noise(61, 90, 3)
    to_onnx(file, tmp_path)
    predictor, expected = through(tool, tmp_path), Predictor(file, "torch")(image)
    for got in (predictor(image), streamed(predictor, image)[0]):
        np.testing.assert_allclose(
            got.beliefs[0], expected.beliefs[0], atol=1e-4 if tool in (slim, freeze_defaults) else 0.06
        )
        assert got.familiar == expected.familiar


def test_an_option_whose_input_was_removed_takes_the_step_graph_or_is_refused(export_dir, native, scenes, tmp_path):
    predictor, images = through(freeze_defaults, shutil.copytree(export_dir, tmp_path / "copy")), scenes.images[:5]
    lone = Predictor(shutil.copy(tmp_path / "copy" / "model.onnx", tmp_path))
    for name, value in {"start": scenes.starts[:5], "max_fixations": 2, "threshold": 0.5, "early_stop": False}.items():
        got, expected = (one.batch(images, **{name: value}) for one in (predictor, native))
        for field in ("probs", "steps", "fixations", "beliefs"):
            np.testing.assert_allclose(getattr(got, field), getattr(expected, field), atol=1e-3)
        assert got.stop_reason.tolist() == expected.stop_reason.tolist()
        with pytest.raises(FixcoreError, match=rf"constant of '{name}'.*step\.onnx: No such file"):
            lone.batch(images, **{name: value})
