"""An album as a source of scenes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TypeVar

import numpy as np
import torch
from torch import Generator, Tensor

from fixcore.io.decode import Pixels
from fixcore.training.data.batch import Scenes, SceneSet
from fixcore.training.data.image_folder import ImageDataset, Sample
from fixcore.training.data.transforms import Points, augment, paste
from fixcore.training.task import Task

T = TypeVar("T")

HELD_OUT_SHARE, HELD_OUT_ENOUGH = 0.15, 1000


def hold_out(album: ImageDataset) -> tuple[list[list[Sample]], list[Sample]]:
    """The pictures to learn from, by class, and the last of each class. Neighbours are often near-duplicates."""
    share = min(HELD_OUT_SHARE, HELD_OUT_ENOUGH / len(album.train))
    by_class: dict[str, list[Sample]] = {name: [] for name in album.classes}
    for picture in album.train:
        by_class[picture.label].append(picture)
    learn, held = [], []
    for pictures in by_class.values():
        count = math.ceil(share * len(pictures))
        learn.append(pictures[:-count])
        held += [(i / count, picture) for i, picture in enumerate(pictures[-count:])]
    return learn, [picture for _, picture in sorted(held, key=lambda pair: pair[0])]  # Every prefix mixes the classes.


def pictures_at_once(pictures: Sequence[Sample], most: int) -> int:
    """As many as take some 250 million pixels, going by the larger ones."""
    return int(np.clip(2.5e8 // np.percentile([math.prod(picture.size) for picture in pictures], 90), 4, most))


@dataclass(frozen=True)
class FixedPictures:
    pictures: Sequence[Sample]
    labels: Tensor
    chunk: int

    @classmethod
    def of(cls, pictures: Sequence[Sample], classes: Sequence[str]) -> "FixedPictures":
        index = {name: i for i, name in enumerate(classes)}
        return cls(pictures, torch.tensor([index[one.label] for one in pictures]), pictures_at_once(pictures, 64))

    def select(self, rows: slice) -> Scenes:
        images = [torch.from_numpy(picture.pixels()).permute(2, 0, 1) for picture in self.pictures[rows]]
        return Scenes.plain(images, self.labels[rows], torch.full((len(images), 1, 2), torch.nan))


class PictureSource:
    """Every class is drawn equally often. One that has no box at all, beside others that do, is background."""

    finite = True

    def __init__(self, album: ImageDataset, task: Task) -> None:
        self.album, self.task = album, task
        self.by_class, held_out = hold_out(album)
        self.examples = sum(map(len, self.by_class))
        self.held_out: SceneSet = FixedPictures.of(held_out, album.classes)
        self.test: SceneSet | None = FixedPictures.of(album.val, album.classes) if album.val else None
        boxed = {picture.label for picture in album.train if picture.boxes}
        self.background = [bool(boxed) and name not in boxed for name in album.classes]
        self.grounds = [one for pictures in compress(self.by_class, self.background) for one in pictures]
        self.boxes = [box for pictures in self.by_class for one in pictures for box in one.boxes]

    def draw(self, count: int, generator: Generator) -> Scenes:
        rng = np.random.default_rng(int(torch.randint(2**62, (), generator=generator, device=generator.device)))
        labels, images, marks = rng.integers(len(self.by_class), size=count), [], []
        for label in labels:
            pixels, points = augment(self.task, *self._compose(label, rng), rng)
            images.append(torch.from_numpy(pixels).permute(2, 0, 1))
            marks.append(np.full((1, 2), np.inf) if self.background[label] else points)
        targets = np.full((count, max(1, *map(len, marks)), 2), np.nan, np.float32)
        for row, points in zip(targets, marks, strict=True):
            row[: len(points)] = points
        return Scenes.plain(images, torch.from_numpy(labels), torch.from_numpy(targets)).to(generator.device)

    def _compose(self, label: int, rng: np.random.Generator) -> tuple[Pixels, Points]:
        """A picture of this class and the middles of its boxes.

        Some subjects are pasted onto background, so that a few examples cannot be known by their surroundings. As
        often, background is pasted onto background, so that the seam tells nothing.
        """
        picture = _any(self.by_class[label], rng)
        boxes = rng.permutation(np.reshape(picture.boxes, (-1, 2, 2)))
        if not (
            self.grounds and self.boxes and (len(boxes) or self.background[label]) and rng.random() < self.task.paste
        ):
            return picture.pixels(), boxes.mean(axis=1)
        if len(boxes):
            corner, far = max(boxes, key=lambda box: np.prod(box[1] - box[0]))
            corner, size = corner - 0.05 * (far - corner), 1.1 * (far - corner)
        else:
            size = np.minimum(np.diff(np.reshape(_any(self.boxes, rng), (2, 2)), axis=0)[0], picture.size)
            corner = rng.uniform(0, picture.size - size)
        (x, y), (width, height) = (
            np.clip(corner, 0, np.subtract(picture.size, 1)).astype(int),
            np.ceil(size).astype(int),
        )
        return paste(picture.pixels()[y : y + height, x : x + width], _any(self.grounds, rng).pixels(), rng)

    def sizes(self) -> list[tuple[int, int]]:
        return [picture.size for picture in self.album.train]

    def brightnesses(self) -> list[float]:
        return [picture.brightness for picture in self.album.train]


def _any(items: Sequence[T], rng: np.random.Generator) -> T:
    return items[int(rng.integers(len(items)))]
