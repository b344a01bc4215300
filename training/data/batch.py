"""Scenes: a digit somewhere on a canvas. They are made on the device that the digits are on."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from fixcore.kernels import crop
from fixcore.nn.glimpse import Images, image_sizes
from fixcore.training.data.mnist import SIDE, Digits
from fixcore.training.task import Task

KNOTS = 5
PIECE = 8  # The side of a piece of clutter.


class Scenes(NamedTuple):
    """A batch. Where a scene has several targets, NaN pads them, and infinity says that there is nothing to find."""

    images: Any  # (B, 1, canvas, canvas) uint8, or a list of (C, H, W) pictures
    labels: Tensor  # (B,)
    targets: Tensor  # (B, 2): the centre of the digit's box; or (B, K, 2)
    starts: Tensor  # (B, 2): a first fixation, or NaN for the model's own
    cues: Tensor  # (B, 3): the cue's σx, σy and ρ, or zeros without one

    @classmethod
    def plain(cls, images: Images, labels: Tensor, targets: Tensor) -> "Scenes":
        """With no cue, and the model's own start."""
        count = len(labels)
        return cls(images, labels, targets, targets.new_full((count, 2), torch.nan), targets.new_zeros(count, 3))

    @property
    def image_size(self) -> Tensor:
        return image_sizes(self.images)

    @property
    def chunk(self) -> int:
        return 500

    def select(self, rows: Tensor | slice) -> "Scenes":
        return Scenes(*(tensor[rows] for tensor in self))

    def to(self, device: torch.device) -> "Scenes":
        images = [one.to(device) for one in self.images] if isinstance(self.images, list) else self.images.to(device)
        return Scenes(images, *(tensor.to(device) for tensor in self[1:]))


class SceneSet(Protocol):
    """Fixed scenes, which need not all be in memory."""

    @property
    def labels(self) -> Tensor: ...

    @property
    def chunk(self) -> int:
        """How many to select at a time."""

    def select(self, rows: slice) -> Scenes: ...


def chunks(scenes: SceneSet, count: int | None = None) -> Iterator[Scenes]:
    """All the scenes, or the first `count`, a part at a time."""
    end = min(count or len(scenes.labels), len(scenes.labels))
    for first in range(0, end, scenes.chunk):
        yield scenes.select(slice(first, min(end, first + scenes.chunk)))


def make_scenes(task: Task, digits: Digits, generator: Generator) -> Scenes:
    count = len(digits.labels)
    corners = torch.randint(task.canvas - SIDE + 1, (count, 2), generator=generator, device=generator.device)
    targets = corners + SIDE / 2
    # Pasting is cropping seen from the other side: a canvas-sized window around the digit.
    images = crop(digits.images[:, None], task.canvas / 2 - corners, task.canvas)[:, 0]
    if task.clutter:
        images = add_clutter(images, digits.images, task.clutter, generator)
    cues = targets.new_zeros(count, 3)
    if task.cue:
        sigma = uniform(0.25, 1, (count, 2), generator) * task.canvas / 2
        rho = uniform(-0.4, 0.4, (count,), generator)
        cues = torch.column_stack([sigma, rho])
        images = torch.maximum(images, 1 - gaussian(task.canvas, targets, sigma, rho)[:, None])
    starts = uniform(0, task.canvas, (count, 2), generator)
    if task.start == "model":
        starts.fill_(torch.nan)
    return Scenes(images.mul_(255).round_().to(torch.uint8), digits.labels, targets, starts, cues)


def add_clutter(images: Tensor, digits: Tensor, pieces: int, generator: Generator) -> Tensor:
    """Add cuts of random (N, 28, 28) digits to (B, 1, H, W) images of 0 to 1, in place, and clip the sum."""
    count, _, height, width = images.shape

    def below(high: int) -> Tensor:
        return torch.randint(high, (count * pieces,), generator=generator, device=generator.device)

    offsets = torch.stack([below(SIDE - PIECE + 1), below(SIDE - PIECE + 1)], dim=1)
    cuts = crop(digits[below(len(digits)), None], offsets + PIECE / 2, PIECE)
    corners = below(height - PIECE + 1) * width + below(width - PIECE + 1)
    steps = torch.arange(PIECE, device=generator.device)
    pixels = corners[:, None, None] + steps[:, None] * width + steps
    images.view(count, -1).scatter_add_(1, pixels.view(count, -1), cuts.view(count, -1))
    return images.clamp_(max=1)


def cue_surface(scenes: Scenes) -> Tensor:
    """(B, canvas, canvas): the cue alone, which is 1 on the digit."""
    return gaussian(scenes.images.shape[-1], scenes.targets, scenes.cues[:, :2], scenes.cues[:, 2])


def gaussian(canvas: int, mean: Tensor, sigma: Tensor, rho: Tensor) -> Tensor:
    """(B, canvas, canvas): exp(-d²/2) at pixel centres, where d is the Mahalanobis distance from `mean`."""
    pixels = torch.arange(canvas, device=mean.device) + 0.5
    scaled = (pixels - mean[..., None]) / sigma[..., None]  # (B, 2, canvas)
    x, y, rho = scaled[:, 0, None, :], scaled[:, 1, :, None], rho[:, None, None]
    return ((x - rho * y).square_().div_(1 - rho**2).add_(y**2)).mul_(-0.5).exp_()


def distort(task: Task, digits: Digits, generator: Generator) -> Digits:
    """Rotate, stretch each axis, shear, shift and bend, by random amounts within the task's bounds."""
    if not (task.rotate or task.zoom or task.shear or task.shift or task.bend):
        return digits
    turn, zoom_x, zoom_y, shear = uniform(-1, 1, (4, len(digits.labels), 1, 1), generator)
    angle = turn * math.radians(task.rotate)
    pixels = (torch.arange(SIDE, device=generator.device) + 0.5) / (SIDE / 2) - 1
    x, y = pixels * (1 + task.zoom * zoom_x), pixels[:, None] * (1 + task.zoom * zoom_y)
    cos, sin, slant = angle.cos(), angle.sin(), task.shear * shear
    grid = torch.stack([cos * x + (slant - sin) * y, sin * x + cos * y], dim=-1)
    if task.shift:
        grid += 2 * task.shift * uniform(-1, 1, (len(grid), 1, 1, 2), generator)
    if task.bend:  # An elastic distortion (Simard et al., 2003): random moves at a few knots, spread smoothly.
        spread = (
            -((pixels[:, None] - torch.linspace(-1, 1, KNOTS, device=grid.device)) * (KNOTS - 1) / 2).square()
        ).exp()
        spread = spread / spread.norm(dim=1, keepdim=True)
        moves = torch.randn(len(grid), 2, KNOTS, KNOTS, generator=generator, device=grid.device)
        grid += (spread @ moves @ spread.T).permute(0, 2, 3, 1).float() * (task.bend / (SIDE / 2))
    images = F.grid_sample(digits.images[:, None].float(), grid, align_corners=False)
    return Digits(images[:, 0].round_().to(torch.uint8), digits.labels)


def fixed_scenes(task: Task, digits: Digits, count: int) -> Scenes:
    """The same `count` scenes on every call, going through the digits in order. They are made on the CPU."""
    generator = Generator().manual_seed(0)
    rows = torch.arange(count) % len(digits.labels)
    parts = [make_scenes(task, digits.select(part), generator) for part in rows.split(1000)]
    return Scenes(*map(torch.cat, zip(*parts, strict=True)))


def uniform(low: float, high: float, shape: tuple[int, ...], generator: Generator) -> Tensor:
    return torch.empty(shape, device=generator.device).uniform_(low, high, generator=generator)
