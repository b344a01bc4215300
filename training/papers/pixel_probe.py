"""Choosing the distortions of small images, by features that need no pretrained network.

They are the responses to patches of the images themselves, pooled over a coarse grid.
"""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from fixcore.io.pixels import Pixels
from fixcore.training.data.folds import with_folds
from fixcore.training.data.sample import Sample
from fixcore.training.distortions import example_rows, harmless_distortions, milder_bounds, without_distortions
from fixcore.training.papers.transforms import Points, augment, to_floats
from fixcore.training.recipe import Recipe, TaskConfig

SIDE = 32  # Each window is brought to this size.
PATCHES, PATCH_SIDE, GRID = 64, 5, 3


def with_harmless_distortions(recipe: Recipe, samples: list[Sample], keys: Collection[str]) -> Recipe:
    """The distortions among `keys` become no stronger than the samples show to be harmless."""
    config, task = recipe.model, without_distortions(recipe.task, keys)
    samples, folds = with_folds(samples)
    rows, candidates = example_rows(samples, config.classes), milder_bounds(recipe.task, keys)
    examples, side = [samples[row] for row in rows], _window_side(samples)
    if not (examples and candidates):
        return replace(recipe, task=task)
    mean, std = (torch.tensor(values).view(-1, 1, 1) for values in (config.mean, config.std))

    def windows(bounds: TaskConfig, seed: int) -> Tensor:
        found = torch.zeros(len(examples), config.channels, SIDE, SIDE)
        for i, sample in enumerate(examples):
            if (image := sample.shrunk(1)) is not None:
                image, points = augment(bounds, image, _subject(sample), np.random.default_rng([seed, i]))
                pixels = _window(image, points[0], side)
                found[i] = pixels.mean(dim=0) if config.channels == 1 else pixels
        return (found - mean) / std

    patches = _draw_patches(windows(task, 0))

    def features(bounds: TaskConfig, seed: int) -> Tensor:
        return torch.cat([_responses(batch, patches) for batch in windows(bounds, seed).split(64)])

    labels = torch.tensor([config.classes.index(sample.labels[0]) for sample in examples])
    return replace(recipe, task=harmless_distortions(task, candidates, features, labels, folds[rows]))


def _window_side(samples: list[Sample]) -> int:
    """Twice the usual subject's if there are boxes, and else the usual image's. One side for all keeps their scale."""
    sides = [2 * max(x1 - x0, y1 - y0) for sample in samples for x0, y0, x1, y1, *_ in sample.boxes]
    return math.ceil(np.median(sides or [max(sample.size) for sample in samples]))


def _subject(sample: Sample) -> Points:
    """(1, 2): the middle of its first box, or of the image."""
    x0, y0, x1, y1 = sample.boxes[0][:4] if sample.boxes else (0, 0, *sample.size)
    return np.array([[x0 + x1, y0 + y1]]) / 2


def _window(image: Pixels, center: Points, side: int) -> Tensor:
    """(C, SIDE, SIDE), from a square of this side. The image's edge is spread over what lies beyond it."""
    size = np.array(image.shape[1::-1])
    corner = np.clip(center, 0, size - 1).astype(int) - side // 2
    low, high = np.maximum(corner, 0), np.minimum(corner + side, size)
    (x0, y0), (x1, y1) = low.tolist(), high.tolist()
    (left, top), (right, bottom) = low - corner, corner + side - high
    pixels = np.pad(to_floats(image[y0:y1, x0:x1]), [(top, bottom), (left, right), (0, 0)], "edge")
    return F.interpolate(torch.from_numpy(pixels).permute(2, 0, 1)[None], SIDE, mode="bilinear", antialias=True)[0]


def _draw_patches(windows: Tensor) -> Tensor:
    """Filters of length 1, cut mostly from where the windows have edges."""
    generator = Generator().manual_seed(0)
    patches = F.unfold(windows, PATCH_SIDE, stride=3).mT.flatten(0, 1)
    patches = patches - patches.mean(dim=1, keepdim=True)
    chosen = (patches.norm(dim=1) + 1e-9).multinomial(PATCHES, replacement=True, generator=generator)
    return F.normalize(patches[chosen], dim=1).view(PATCHES, -1, PATCH_SIDE, PATCH_SIDE)


def _responses(windows: Tensor, patches: Tensor) -> Tensor:
    """(N, any): the patches' responses in each part of the grid and at their strongest, and the same of the colours."""
    parts = []
    for maps in (F.conv2d(windows, patches).relu(), windows, -windows):
        parts += [F.adaptive_avg_pool2d(maps, GRID).flatten(1), maps.mean(dim=(2, 3)), maps.amax(dim=(2, 3))]
    return torch.cat(parts, dim=1)
