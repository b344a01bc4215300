"""Megapixel MNIST (Katharopoulos and Fleuret, 2019): five digits and fifty patches of noise on a black canvas.

Three of the digits have the label's class.
"""

import math

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from fixcore._utils.files import StrPath
from fixcore._utils.schema import check_range
from fixcore.errors import FixcoreError
from fixcore.training.data.batch import Batch, FixedSet, LazySet
from fixcore.training.papers.digits import DigitTask, distort, uniform
from fixcore.training.papers.mnist import CLASSES, SIDE, Digits, reporting_digits
from fixcore.training.recipe import Recipe, TaskConfig
from fixcore.training.task import refuse_digit_keys

DIGITS, ALIKE, NOISE = 5, 3, 50
TEST_SCENES = 1000


class MegapixelTask(DigitTask):
    @staticmethod
    def check(recipe: Recipe) -> None:
        check_range("task.canvas", recipe.task.canvas, 200, 4096)
        check_range("task.training_canvas", recipe.task.training_canvas or 200, 200, 4096)
        refuse_digit_keys(recipe)

    @staticmethod
    def fixed_set(task: TaskConfig, digits: Digits, count: int) -> FixedSet:
        """Each is made from its own seed when it is asked for. Its label is the first thing that it draws."""

        def select(rows: slice) -> Batch:
            each = [draw_megapixel(task, digits, 1, Generator().manual_seed(i), False) for i in range(count)[rows]]
            return Batch(*map(torch.cat, zip(*each, strict=True)))

        labels = [torch.randint(len(CLASSES), (1,), generator=Generator().manual_seed(i)) for i in range(count)]
        return LazySet(torch.cat(labels), select, chunk=16)

    @staticmethod
    def test_set(task: TaskConfig, data: StrPath | None) -> FixedSet:
        return MegapixelTask.fixed_set(task, reporting_digits(data), TEST_SCENES)

    def draw(self, count: int, generator: Generator) -> Batch:
        return draw_megapixel(self.recipe.task, self.digits, count, generator, training=True)


def draw_megapixel(task: TaskConfig, digits: Digits, count: int, generator: Generator, training: bool) -> Batch:
    device, canvas = generator.device, task.training_canvas if training and task.training_canvas else task.canvas
    labels = torch.randint(len(CLASSES), (count,), generator=generator, device=device)
    offsets = torch.randint(1, len(CLASSES), (count, DIGITS - ALIKE), generator=generator, device=device)
    shown = _of_classes(digits, (labels[:, None] + F.pad(offsets, (ALIKE, 0))) % len(CLASSES), generator)
    patches = (distort(task, shown, generator) if training else shown).images.view(count, DIGITS, SIDE, SIDE)
    corners = _apart(count, canvas, generator)

    noise = round(NOISE * canvas / task.canvas)
    scattered = torch.randint(canvas - SIDE + 1, (count, noise, 2), generator=generator, device=device)
    patches = torch.cat([patches, _noise(count * noise, generator).view(count, noise, SIDE, SIDE)], dim=1)
    images = torch.zeros(count, canvas, canvas, dtype=torch.uint8, device=device)
    windows, rows = images.unfold(1, SIDE, 1).unfold(2, SIDE, 1), torch.arange(count, device=device)
    for patch, corner in zip(patches.unbind(1), torch.cat([corners, scattered], dim=1).unbind(1), strict=True):
        windows[rows, corner[:, 1], corner[:, 0]] = patch  # In turn, since each overwrites what is under it.
    return Batch.plain(images[:, None], labels, corners + SIDE / 2)


def _of_classes(digits: Digits, classes: Tensor, generator: Generator) -> Digits:
    """A random digit of each of these classes."""
    if len(digits.labels.bincount().nonzero()) < len(CLASSES):
        raise FixcoreError("megapixel scenes need digits of all ten classes in each split")
    rows, missing = torch.zeros_like(classes.flatten()), torch.ones_like(classes.flatten(), dtype=torch.bool)
    while missing.any():
        tries = torch.randint(len(digits.labels), (len(rows), 64), generator=generator, device=generator.device)
        found, first = (digits.labels[tries] == classes.view(-1, 1)).max(dim=1)
        rows = torch.where(missing, tries.take_along_dim(first[:, None], dim=1)[:, 0], rows)
        missing &= ~found
    return digits.select(rows)


def _apart(count: int, canvas: int, generator: Generator) -> Tensor:
    """(count, DIGITS, 2) corners of boxes that do not overlap."""
    corners = torch.zeros(count, DIGITS, 2, dtype=torch.int64, device=generator.device)
    while True:
        touching = (corners[:, :, None] - corners[:, None]).abs().amax(dim=3) < SIDE
        if not (again := touching.sum(dim=(1, 2)) > DIGITS).any():
            return corners
        fresh = torch.randint(canvas - SIDE + 1, corners.shape, generator=generator, device=generator.device)
        corners = torch.where(again[:, None, None], fresh, corners)


def _noise(count: int, generator: Generator) -> Tensor:
    """(count, 28, 28): two lines from the top-left corner, of which the second may be mirrored."""
    slopes = uniform(0, math.radians(72), (2, count, 1), generator).tan()
    along = torch.arange(SIDE, device=generator.device)  # A pixel for each step of the axis that the line follows more.
    x, y = (along * slopes.clamp(max=1)).long(), (along / slopes.clamp(min=1)).long()
    x[1] = torch.where(uniform(0, 1, (count, 1), generator) < 0.44, SIDE - 1 - x[1], x[1])
    patches = torch.zeros(count, SIDE * SIDE, dtype=torch.uint8, device=generator.device)
    for pixels in y * SIDE + x:
        patches.scatter_(1, pixels, uniform(0.8, 1, (count, SIDE), generator).mul(255).round().to(torch.uint8))
    return patches.view(count, SIDE, SIDE)
