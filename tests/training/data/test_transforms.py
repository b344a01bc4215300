"""Augmentation, of small images whole and of large ones as they are read."""

import numpy as np
import pytest

from fixcore.io.pixels import block_means, white_level
from fixcore.io.sources import ArraySource
from fixcore.training.data.transforms import augment, paste
from fixcore.training.recipe import TaskConfig

from helpers import noise

TASKS = [
    TaskConfig(rotate=30, zoom=0.5, shear=0.2, shift=0.3, mirror=True),
    TaskConfig(zoom=0.5, shift=0.4, mirror=True, tint=0.2),
]


class InParts:
    def __init__(self, pixels):
        array = ArraySource(pixels)
        self.size, self.channels, self.thumbnail, self.region = (
            array.size,
            array.channels,
            array.thumbnail,
            array.region,
        )


def whole(source):
    pixels = source.region(0, 0, *source.size, 1)
    return pixels / white_level(pixels)


@pytest.mark.parametrize("kind", [ArraySource, InParts])
@pytest.mark.parametrize("task", TASKS)
def test_points_follow_the_pixels(task, kind):
    pixels, rng = np.zeros((60, 90, 1), np.uint8), np.random.default_rng(0)
    pixels[8:12, 78:82] = 255
    for _ in range(40):
        moved, ((x, y),) = augment(task, kind(pixels), np.array([[80.0, 10.0]]), rng)
        assert moved.region(int(x), int(y), int(x) + 1, int(y) + 1, 1).item() > 180


@pytest.mark.parametrize("scale", [1, 257])
@pytest.mark.parametrize("seed", range(4))
def test_an_image_in_parts_is_augmented_as_it_would_be_whole(seed, scale):
    y, x = np.mgrid[:160, :240]
    pixels = np.stack([x, y, 120 + 100 * np.sin(x / 20) * np.cos(y / 15)], axis=2).astype(np.uint8)
    sources = ArraySource(pixels), InParts(pixels * np.uint16(scale) if scale > 1 else pixels)
    eager, lazy = (augment(TASKS[1], one, np.zeros((0, 2)), np.random.default_rng(seed))[0] for one in sources)
    assert lazy.size == eager.size != (240, 160)
    np.testing.assert_allclose(whole(lazy), whole(eager), atol=0.02)
    np.testing.assert_allclose(lazy.region(9, 7, 30, 40, 2), eager.region(9, 7, 30, 40, 2), atol=0.02)
    assert (
        abs(lazy.thumbnail(4) - eager.thumbnail(4)).mean() < 0.01
        and lazy.thumbnail(4).shape == eager.thumbnail(4).shape
    )


def test_a_patch_is_pasted_on_an_image_in_parts_as_on_a_whole_one():
    patch, ground = np.full((40, 50, 3), 255, np.uint8), noise(160, 240, 3) // 8
    (eager, middle), (lazy, same) = (
        paste(TaskConfig(zoom=0.5, tint=0.3), patch, kind(ground), np.random.default_rng(0))
        for kind in (ArraySource, InParts)
    )
    (x, y), expected = middle[0].astype(int), eager.pixels
    assert (middle == same).all() and expected[y, x, 0] > 70
    for x0, y0, x1, y1 in [(0, 0, 240, 160), (x, y, 240, 160), (0, 0, x, y), (0, 0, 1, 1), (239, 159, 240, 160)]:
        np.testing.assert_array_equal(lazy.region(x0, y0, x1, y1, 1), expected[y0:y1, x0:x1])
    np.testing.assert_allclose(lazy.thumbnail(4)[y // 4, x // 4], block_means(expected, 4)[y // 4, x // 4], atol=0.01)


def test_a_pasted_patch_keeps_its_size_and_colour_unless_the_task_changes_them():
    patch, ground = np.full((20, 30, 3), 200, np.uint8), ArraySource(np.zeros((160, 240, 3), np.uint8))
    for seed in range(5):
        pasted = paste(TaskConfig(), patch, ground, np.random.default_rng(seed))[0].pixels
        assert (pasted == 200).sum() == (pasted > 0).sum() == patch.size


@pytest.mark.parametrize("kind", [ArraySource, InParts])
@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
@pytest.mark.parametrize("task", TASKS)
def test_deep_images_are_augmented_as_others_are_and_keep_their_depth(task, dtype, kind):
    ramp = np.broadcast_to(np.linspace(0.5, 0.501, 90)[:, None], (60, 90, 1))  # It is all one level of 8 bits.
    deep = (ramp * white_level(np.zeros(1, dtype))).astype(dtype)
    got, shallow = (
        whole(augment(task, kind(pixels), np.zeros((0, 2)), np.random.default_rng(0))[0])
        for pixels in (deep, np.full(ramp.shape, 128, np.uint8))
    )
    assert got.shape == shallow.shape and abs(got - shallow).mean() < 0.005
    assert len(np.unique(got[len(got) // 2])) > 30
