"""Batches of a user's images: drawn and augmented for training, or as they are for measuring."""

import math
from collections.abc import Sequence
from itertools import compress
from typing import TypeVar

import numpy as np
import torch
from torch import Generator

from fixcore.io.decode import Pixels
from fixcore.training.data.batch import Batch, LazySet
from fixcore.training.data.image_folder import ImageDataset, Sample
from fixcore.training.data.transforms import Points, augment, paste
from fixcore.training.recipe import TaskConfig

T = TypeVar("T")

HELD_OUT_SHARE, HELD_OUT_ENOUGH = 0.15, 1000


def hold_out(dataset: ImageDataset) -> tuple[list[list[Sample]], list[Sample]]:
    """The samples to learn from, by class, and the last of each class. Neighbours are often near-duplicates."""
    share = min(HELD_OUT_SHARE, HELD_OUT_ENOUGH / len(dataset.train))
    by_class: dict[str, list[Sample]] = {name: [] for name in dataset.classes}
    for sample in dataset.train:
        by_class[sample.labels[0]].append(sample)
    learn, held = [], []
    for samples in by_class.values():
        count = math.ceil(share * len(samples))
        learn.append(samples[:-count])
        held += [(i / count, sample) for i, sample in enumerate(samples[-count:])]
    return learn, [sample for _, sample in sorted(held, key=lambda pair: pair[0])]  # Every prefix mixes the classes.


def images_at_once(samples: Sequence[Sample], most: int) -> int:
    """As many as take some 250 million pixels, going by the larger ones."""
    return int(np.clip(2.5e8 // np.percentile([math.prod(sample.size) for sample in samples], 90), 4, most))


def fixed_images(dataset: ImageDataset, samples: Sequence[Sample]) -> LazySet:
    labels = torch.tensor([dataset.classes.index(sample.labels[0]) for sample in samples])

    def select(rows: slice) -> Batch:
        images = [sample.pixels().transpose(2, 0, 1) for sample in samples[rows]]
        return Batch.plain(images, labels[rows], torch.full((len(images), 1, 2), torch.nan))

    return LazySet(labels, select, images_at_once(samples, 64))


class ImageSampler:
    """Every class is drawn equally often. One that has no box at all, beside others that do, is background."""

    def __init__(self, dataset: ImageDataset, task: TaskConfig) -> None:
        self.task, self.by_class = task, hold_out(dataset)[0]
        boxed = {sample.labels[0] for sample in dataset.train if sample.boxes}
        self.background = [bool(boxed) and name not in boxed for name in dataset.classes]
        self.grounds = [one for samples in compress(self.by_class, self.background) for one in samples]
        self.boxes = [box[:4] for samples in self.by_class for one in samples for box in one.boxes]

    def draw(self, count: int, generator: Generator) -> Batch:
        rng = np.random.default_rng(int(torch.randint(2**62, (), generator=generator)))
        labels, images, marks = rng.integers(len(self.by_class), size=count), [], []
        for label in labels:
            pixels, points = augment(self.task, *self._compose(label, rng), rng)
            images.append(pixels.transpose(2, 0, 1))
            marks.append(np.full((1, 2), np.inf) if self.background[label] else points)
        targets = np.full((count, max(1, *map(len, marks)), 2), np.nan, np.float32)
        for row, points in zip(targets, marks, strict=True):
            row[: len(points)] = points
        return Batch.plain(images, torch.from_numpy(labels), torch.from_numpy(targets))

    def _compose(self, label: int, rng: np.random.Generator) -> tuple[Pixels, Points]:
        """A sample of this class and the middles of its boxes.

        Some subjects are pasted onto background, so that a few examples cannot be known by their surroundings. As
        often, background is pasted onto background, so that the seam tells nothing.
        """
        sample = _any(self.by_class[label], rng)
        boxes = rng.permutation(np.reshape([box[:4] for box in sample.boxes], (-1, 2, 2)))
        can_paste = self.grounds and self.boxes and (len(boxes) or self.background[label])
        if not (can_paste and rng.random() < self.task.paste):
            return sample.pixels(), boxes.mean(axis=1)
        if len(boxes):
            corner, far = max(boxes, key=lambda box: np.prod(box[1] - box[0]))
            corner, size = corner - 0.05 * (far - corner), 1.1 * (far - corner)
        else:
            size = np.minimum(np.diff(np.reshape(_any(self.boxes, rng), (2, 2)), axis=0)[0], sample.size)
            corner = rng.uniform(0, sample.size - size)
        x, y = np.clip(corner, 0, np.subtract(sample.size, 1)).astype(int)
        width, height = np.ceil(size).astype(int)
        return paste(sample.pixels()[y : y + height, x : x + width], _any(self.grounds, rng).pixels(), rng)


def _any(items: Sequence[T], rng: np.random.Generator) -> T:
    return items[int(rng.integers(len(items)))]
