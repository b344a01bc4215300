"""Batches of a user's images: drawn and augmented for training, or as they are for measuring."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Generator

from fixcore._utils.parallel import ordered_map
from fixcore.errors import FixcoreError
from fixcore.io.sources import ArraySource, ImageSource
from fixcore.training.data.batch import Batch, LazySet
from fixcore.training.data.image_folder import ImageDataset
from fixcore.training.data.sample import Sample
from fixcore.training.data.transforms import Points, augment, paste
from fixcore.training.recipe import TaskConfig

T = TypeVar("T")

LARGEST_PATCH = 2**22  # Pixels. A larger subject is not pasted, since it would have to be read whole.


def images_at_once(samples: Sequence[Sample], most: int) -> int:
    """As many as take some 250 million pixels, going by the larger ones."""
    return int(np.clip(2.5e8 // np.percentile([math.prod(sample.size) for sample in samples], 90), 4, most))


def fixed_images(dataset: ImageDataset, samples: Sequence[Sample]) -> LazySet:
    labels = dataset.encode(samples)

    def select(rows: slice) -> Batch:
        sources = list(ordered_map(Sample.source_if_readable, samples[rows], _threads(dataset)))
        kept = torch.tensor([source is not None for source in sources])
        images = [_as_image(source) for source in sources if source is not None]
        return Batch.plain(images, labels[rows][kept], torch.full((len(images), 1, 2), torch.nan))

    return LazySet(labels, select, images_at_once(samples, 64))


class ImageSampler:
    """Every class is drawn equally often. Given boxes, there is nothing to find in the background."""

    def __init__(self, dataset: ImageDataset, task: TaskConfig) -> None:
        self.dataset, self.task = dataset, task
        self.by_class: dict[str, list[Sample]] = {name: [] for name in dataset.classes}
        for sample in dataset.train:
            for name in sample.labels:
                self.by_class[name].append(sample)
        boxed = {name for sample in dataset.samples if sample.boxes for name in sample.labels}
        self.background = dataset.background if boxed and dataset.background not in boxed else ""
        self.grounds = self.by_class.get(self.background, [])
        self.boxes = [box[:4] for samples in self.by_class.values() for one in samples for box in one.boxes]
        self.all_whole = all(sample.whole for sample in dataset.train)

    def draw(self, count: int, generator: Generator) -> Batch:
        rng = np.random.default_rng(int(torch.randint(2**62, (), generator=generator)))
        names = [self.dataset.classes[i] for i in rng.integers(len(self.by_class), size=count)]
        # Large images are opened in threads, each by its own random numbers.
        rngs, threads = ([rng] * count, 1) if self.all_whole else (rng.spawn(count), _threads(self.dataset))
        drawn = ordered_map(lambda pair: self._draw_one(*pair), zip(names, rngs, strict=True), threads)
        images, labels, marks = zip(*drawn, strict=True)
        targets = np.full((count, max(1, *map(len, marks)), 2), np.nan, np.float32)
        for row, points in zip(targets, marks, strict=True):
            row[: len(points)] = points
        return Batch.plain(list(images), self.dataset.encode_labels(labels), torch.from_numpy(targets))

    def _draw_one(self, name: str, rng: np.random.Generator) -> tuple[Any, tuple[str, ...], Points]:
        """An image of this class, its labels, and the middles of its boxes.

        Some subjects are pasted onto background, so that a few examples cannot be known by their surroundings. As
        often, background is pasted onto background, so that the seam tells nothing.
        """
        sample, source = _any_readable(self.by_class[name], rng)
        labels, boxes = sample.labels, rng.permutation(np.reshape([box[:4] for box in sample.boxes], (-1, 2, 2)))
        own = [box[:4] for box in sample.boxes if len(labels) == 1 or box.label == name]
        points = boxes.mean(axis=1)
        if self.grounds and self.boxes and (own or name == self.background) and rng.random() < self.task.paste:
            x0, y0, x1, y1 = self._cut(sample, boxes if len(labels) == 1 else np.reshape(own, (-1, 2, 2)), rng)
            if (x1 - x0) * (y1 - y0) <= LARGEST_PATCH:
                patch, ground = source.region(x0, y0, x1, y1, 1), _any_readable(self.grounds, rng)[1]
                source, points = paste(self.task, patch, ground, rng)
                labels = (name,)
        source, points = augment(self.task, source, points, rng)
        return _as_image(source), labels, np.full((1, 2), np.inf) if name == self.background else points

    def _cut(self, sample: Sample, boxes: Points, rng: np.random.Generator) -> list[int]:
        """The largest of (K, 2, 2) boxes with a margin or, without any, a place as large as some image's box."""
        if len(boxes):
            corner, far = max(boxes, key=lambda box: np.prod(box[1] - box[0]))
            corner, size = corner - 0.05 * (far - corner), 1.1 * (far - corner)
        else:
            size = np.minimum(np.diff(np.reshape(_any(self.boxes, rng), (2, 2)), axis=0)[0], sample.size)
            corner = rng.uniform(0, sample.size - size)
        low = np.clip(corner, 0, np.subtract(sample.size, 1)).astype(int)
        return [*low.tolist(), *np.minimum(low + np.ceil(size).astype(int), sample.size).tolist()]


def _as_image(source: ImageSource) -> Any:
    return source.pixels.transpose(2, 0, 1) if isinstance(source, ArraySource) else source


def _threads(dataset: ImageDataset) -> int:
    return torch.get_num_threads() if dataset.folder else 1  # A user's dataset may not be safe in threads.


def _any(items: Sequence[T], rng: np.random.Generator) -> T:
    return items[int(rng.integers(len(items)))]


def _any_readable(samples: Sequence[Sample], rng: np.random.Generator) -> tuple[Sample, ImageSource]:
    for _ in range(100):
        if (source := (sample := _any(samples, rng)).source_if_readable()) is not None:
            return sample, source
    raise FixcoreError(f"the images of {sample.labels[0]!r} can no longer be read: bring them back, and pass --resume")
