"""Augmentation of small images."""

import numpy as np
import pytest

from fixcore.io.pixels import white_level
from fixcore.training.papers.transforms import augment, paste
from fixcore.training.recipe import TaskConfig

TASKS = [
    TaskConfig(rotate=30, zoom=0.5, shear=0.2, shift=0.3, mirror=True),
    TaskConfig(zoom=0.5, shift=0.4, mirror=True, tint=0.2),
]


def whole(pixels):
    return pixels / white_level(pixels)


@pytest.mark.parametrize("task", TASKS)
def test_points_follow_the_pixels(task):
    pixels, rng = np.zeros((60, 90, 1), np.uint8), np.random.default_rng(0)
    pixels[8:12, 78:82] = 255
    for _ in range(40):
        moved, ((x, y),) = augment(task, pixels, np.array([[80.0, 10.0]]), rng)
        assert moved[int(y), int(x)].item() > 180


def test_a_pasted_patch_keeps_its_size_and_colour_unless_the_task_changes_them():
    patch, ground = np.full((20, 30, 3), 200, np.uint8), np.zeros((160, 240, 3), np.uint8)
    for seed in range(5):
        pasted = paste(TaskConfig(), patch, ground, np.random.default_rng(seed))[0]
        assert (pasted == 200).sum() == (pasted > 0).sum() == patch.size


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
@pytest.mark.parametrize("task", TASKS)
def test_deep_images_are_augmented_as_others_are_and_keep_their_depth(task, dtype):
    ramp = np.broadcast_to(np.linspace(0.5, 0.501, 90)[:, None], (60, 90, 1))  # It is all one level of 8 bits.
    deep = (ramp * white_level(np.zeros(1, dtype))).astype(dtype)
    got, shallow = (
        whole(augment(task, pixels, np.zeros((0, 2)), np.random.default_rng(0))[0])
        for pixels in (deep, np.full(ramp.shape, 128, np.uint8))
    )
    assert got.shape == shallow.shape and abs(got - shallow).mean() < 0.005
    assert len(np.unique(got[len(got) // 2])) > 30
