"""Classifying a user's small images, which a retina takes in whole. It learns where to look from rewards."""

import math
from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Generator

from fixcore.errors import FixcoreError, UsageError
from fixcore.io.pixels import Pixels
from fixcore.training.data.batch import Batch
from fixcore.training.data.image_folder import ImageDataset
from fixcore.training.data.loader import RandomBatches
from fixcore.training.data.sample import WHOLE_UP_TO, Sample
from fixcore.training.own_images import OwnImages
from fixcore.training.papers import stages
from fixcore.training.papers.transforms import Points, augment, paste
from fixcore.training.recipe import Recipe, TaskConfig
from fixcore.training.task import StepContext, StepOutput, check_batch

T = TypeVar("T")


class SmallImageTask(OwnImages):
    keeps_best = True

    def __init__(self, recipe: Recipe, data: ImageDataset, device: torch.device) -> None:
        super().__init__(recipe, data, device)
        if (pixels := int(np.median([math.prod(sample.size) for sample in data.train]))) > WHOLE_UP_TO:
            raise UsageError(f"images of over {WHOLE_UP_TO:,} pixels need model.action 'overview'")
        check_batch(recipe, pixels)
        # A worker would share the files that a user's dataset holds open.
        self.batches = RandomBatches(
            ImageSampler(data, recipe.task).draw, recipe.batch_size, parallel=bool(data.folder)
        )

    def updates(self, batch: Batch, context: StepContext) -> Iterator[StepOutput]:
        return stages.updates(self.model, batch, context)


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

    def draw(self, count: int, generator: Generator) -> Batch:
        rng = np.random.default_rng(int(torch.randint(2**62, (), generator=generator)))
        names = [self.dataset.classes[i] for i in rng.integers(len(self.by_class), size=count)]
        images, labels, marks = zip(*(self._draw_one(name, rng) for name in names), strict=True)
        targets = np.full((count, max(1, *map(len, marks)), 2), np.nan, np.float32)
        for row, points in zip(targets, marks, strict=True):
            row[: len(points)] = points
        return Batch.plain(list(images), self.dataset.encode_labels(labels), torch.from_numpy(targets))

    def _draw_one(self, name: str, rng: np.random.Generator) -> tuple[Pixels, tuple[str, ...], Points]:
        """An image of this class, its labels, and the middles of its boxes.

        Some subjects are pasted onto background, so that a few examples cannot be known by their surroundings. As
        often, background is pasted onto background, so that the seam tells nothing.
        """
        sample, image = _any_readable(self.by_class[name], rng)
        labels, boxes = sample.labels, rng.permutation(np.reshape([box[:4] for box in sample.boxes], (-1, 2, 2)))
        own = [box[:4] for box in sample.boxes if len(labels) == 1 or box.label == name]
        points = boxes.mean(axis=1)
        if self.grounds and self.boxes and (own or name == self.background) and rng.random() < self.task.paste:
            x0, y0, x1, y1 = self._cut(sample, boxes if len(labels) == 1 else np.reshape(own, (-1, 2, 2)), rng)
            image, points = paste(self.task, image[y0:y1, x0:x1], _any_readable(self.grounds, rng)[1], rng)
            labels = (name,)
        image, points = augment(self.task, image, points, rng)
        return image.transpose(2, 0, 1), labels, np.full((1, 2), np.inf) if name == self.background else points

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


def _any(items: Sequence[T], rng: np.random.Generator) -> T:
    return items[int(rng.integers(len(items)))]


def _any_readable(samples: Sequence[Sample], rng: np.random.Generator) -> tuple[Sample, Pixels]:
    for _ in range(100):
        sample = _any(samples, rng)
        if (image := sample.shrunk(1)) is not None:
            return sample, image
    raise FixcoreError(f"the images of {sample.labels[0]!r} can no longer be read: bring them back, and pass --resume")
