"""Float and 16-bit images keep their depth on every route through training."""

import numpy as np
import pytest

from fixcore import Predictor, training
from fixcore.io.pixels import to_uint8, white_level
from fixcore.training import precision
from fixcore.training.data.image_folder import open_dataset

from helpers import tiny_teacher

each_depth = pytest.mark.parametrize("dtype", [np.uint16, np.float32])


def faint(count, shape, dtype, seed):
    """A dark or a light square on grey. In 8 bits, every pixel is 128."""
    rng, labels = np.random.default_rng(seed), ["dark", "light"] * (count // 2)
    images = 128 / 255 + rng.uniform(-1e-4, 1e-4, (count, *shape))
    for image, label, (y, x) in zip(images, labels, rng.integers(np.subtract(shape, 16), size=(count, 2)), strict=True):
        image[y : y + 16, x : x + 16] += 1e-3 if label == "light" else -1e-3
    images = (images * white_level(np.zeros(1, dtype))).astype(dtype)
    assert (to_uint8(images) == 128).all()
    return images, labels


@each_depth
@pytest.mark.parametrize("route", ["small", "teacher", "no teacher"])
def test_classes_that_differ_by_less_than_a_level_of_8_bits_are_learned(route, dtype, tmp_path, monkeypatch):
    shape, teacher = (
        (28, 28) if route == "small" else (48, 176),
        tiny_teacher(tmp_path) if route == "teacher" else "none",
    )
    settings = {"steps": 60, "batch_size": 8, "model.width": 16, "model.layers": 1, "model.fixations": 4}
    monkeypatch.setattr(precision, "uses_bfloat16", lambda asked, device: asked == "bfloat16")
    predictor = Predictor(training.train(faint(40, shape, dtype, 0), out=tmp_path, teacher=teacher, overrides=settings))
    images, labels = faint(20, shape, dtype, 1)
    assert [answer.label for answer in predictor(list(images))] == labels


@each_depth
def test_a_faint_colour_is_not_taken_for_grey(dtype):
    images = faint(4, (28, 28), dtype, 0)[0]
    assert not open_dataset((np.stack([images] * 3, axis=3), "abab")).samples[0].coloured
    assert open_dataset((np.stack([images, images[::-1], images], axis=3), "abab")).samples[0].coloured


@pytest.mark.parametrize("dtype", [np.float16, np.float64, ">u2"])
def test_other_deep_types_are_read_without_loss(dtype):
    images = (np.random.default_rng(0).random((4, 8, 8)) * white_level(np.zeros(1, dtype))).astype(dtype)
    np.testing.assert_allclose(open_dataset((images, "abab")).samples[0].pixels()[..., 0], images[0], rtol=1e-6)
