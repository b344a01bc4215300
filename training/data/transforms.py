"""Distorting a picture for training, along with the points that are marked on it."""

import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fixcore.io.decode import Pixels, white_level
from fixcore.training.recipe import TaskConfig

RESAMPLED_UP_TO = 2**20  # Pixels. Larger pictures, and those of 16 bits, are only trimmed and mirrored.
SMALLEST_PATCH = 14  # Pasting shrinks nothing below this side.

Points = NDArray[np.float64]


def augment(task: TaskConfig, pixels: Pixels, points: Points, rng: np.random.Generator) -> tuple[Pixels, Points]:
    """(H, W, C) pixels and (K, 2) points. The size changes, and no point is cut off."""
    size = np.array(pixels.shape[1::-1])
    room = [points.min(axis=0, initial=np.inf), size - points.max(axis=0, initial=-np.inf)]
    low, trimmed = np.minimum(rng.uniform(0, task.shift, (2, 2)) * size, np.divide(room, 2)).astype(int)
    high = size - trimmed
    pixels, points = pixels[low[1] : high[1], low[0] : high[0]], points - low
    if task.mirror and rng.random() < 0.5:
        pixels, points = pixels[:, ::-1].copy(), points * (-1, 1) + (pixels.shape[1], 0)
    if (
        pixels.dtype != np.uint8
        or size.prod() > RESAMPLED_UP_TO
        or not (task.rotate or task.zoom or task.shear or task.tint)
    ):
        return pixels, points
    picture, points = _warp(task, Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0]), points, rng)
    if task.tint:
        gamma, gain, *cast = np.exp(rng.uniform(-task.tint, task.tint, 2 + pixels.shape[2]))
        levels = 255 * gain * np.power(cast, 0.25)[:, None] * np.linspace(0, 1, 256) ** gamma
        picture = picture.point(levels.clip(0, 255).round().astype(int).ravel().tolist())
    return np.atleast_3d(np.array(picture)), points


def _warp(
    task: TaskConfig, picture: Image.Image, points: Points, rng: np.random.Generator
) -> tuple[Image.Image, Points]:
    turn, zoom, stretch, shear = rng.uniform(-1, 1, 4)
    scale = (1 + task.zoom) ** (zoom + np.array([stretch, -stretch]) / 4)
    if not (task.rotate or task.shear):  # Several times faster.
        size = np.rint(scale * picture.size).clip(1).astype(int)
        return picture.resize(size.tolist(), Image.Resampling.BILINEAR), points * size / picture.size
    cos, sin = math.cos(math.radians(turn * task.rotate)), math.sin(math.radians(turn * task.rotate))
    matrix = np.array([[cos, task.shear * shear - sin], [sin, cos]]) * scale
    corners = np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * picture.size @ matrix.T
    origin, inverse = corners.min(axis=0), np.linalg.pinv(matrix)
    size = np.rint(corners.max(axis=0) - origin).clip(1).astype(int)
    back = np.column_stack([inverse, inverse @ origin]).ravel().tolist()
    picture = picture.transform(size.tolist(), Image.Transform.AFFINE, back, Image.Resampling.BILINEAR)
    return picture, points @ matrix.T - origin


def paste(patch: Pixels, ground: Pixels, rng: np.random.Generator) -> tuple[Pixels, Points]:
    """A copy of `ground` with `patch` somewhere on it, at another size and in other light, and the patch's middle."""
    shape = np.array(patch.shape[1::-1])
    zoom = max(math.exp(rng.uniform(-1.2, 0.2)), min(1, SMALLEST_PATCH / shape.max()))
    size = np.rint(shape * zoom * rng.uniform(0.8, 1.1, 2)).clip(1, ground.shape[1::-1]).astype(int)
    patch = (patch * (white_level(ground) / white_level(patch))).astype(np.float32)
    planes = [
        Image.fromarray(plane).resize(size.tolist(), Image.Resampling.BILINEAR) for plane in np.moveaxis(patch, 2, 0)
    ]
    moved = np.stack(list(map(np.asarray, planes)), axis=2)
    moved = moved if ground.shape[2] == 3 else moved.mean(axis=2, keepdims=True)
    x, y = rng.integers(ground.shape[1::-1] - size + 1)
    result = ground.copy()
    under = result[y : y + size[1], x : x + size[0]]
    haze, gain = rng.uniform((0, 0.55), (0.45, 1.2))
    under[:] = ((1 - haze) * gain * moved + haze * under.mean(axis=(0, 1))).clip(0, white_level(ground))
    return result, np.array([[x, y]]) + size / 2
