"""Scenes: a digit somewhere on a canvas. They are made on the device that the digits are on."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from fixcore.kernels import crop
from fixcore.schema import check_range
from fixcore.training.mnist import SIDE, Digits


@dataclass(frozen=True)
class Task:
    """The scene. `rotate` (degrees), `zoom` and `shear` bound the distortion of digits, in training only."""

    canvas: int = 50
    cue: bool = True
    rotate: float = 0.0
    zoom: float = 0.0
    shear: float = 0.0

    def __post_init__(self) -> None:
        check_range("task.canvas", self.canvas, SIDE, 4096)
        check_range("task.rotate", self.rotate, 0, 180)
        check_range("task.zoom", self.zoom, 0, 0.9)
        check_range("task.shear", self.shear, 0, 1)


class Scenes(NamedTuple):
    images: Tensor  # (B, 1, canvas, canvas) uint8
    labels: Tensor  # (B,)
    targets: Tensor  # (B, 2): the centre of the digit's box
    starts: Tensor  # (B, 2): a first fixation, uniform over the image
    cues: Tensor  # (B, 3): the cue's σx, σy and ρ, or zeros without one

    @property
    def image_size(self) -> Tensor:
        return self.starts.new_tensor(self.images.shape[:1:-1])

    def select(self, rows: Tensor | slice) -> "Scenes":
        return Scenes(*(tensor[rows] for tensor in self))

    def to(self, device: torch.device) -> "Scenes":
        return Scenes(*(tensor.to(device) for tensor in self))


def make_scenes(task: Task, digits: Digits, generator: Generator) -> Scenes:
    count = len(digits.labels)
    corners = torch.randint(task.canvas - SIDE + 1, (count, 2), generator=generator, device=generator.device)
    targets = corners + SIDE / 2
    # Pasting is cropping seen from the other side: a canvas-sized window around the digit.
    images = crop(digits.images[:, None], task.canvas / 2 - corners, task.canvas)[:, 0]
    cues = targets.new_zeros(count, 3)
    if task.cue:
        sigma = _uniform(0.25, 1, (count, 2), generator) * task.canvas / 2
        rho = _uniform(-0.4, 0.4, (count,), generator)
        cues = torch.column_stack([sigma, rho])
        images = torch.maximum(images, 1 - gaussian(task.canvas, targets, sigma, rho)[:, None])
    starts = _uniform(0, task.canvas, (count, 2), generator)
    return Scenes(images.mul_(255).round_().to(torch.uint8), digits.labels, targets, starts, cues)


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
    """Rotate, stretch each axis and shear, by uniform amounts within the task's bounds."""
    if not (task.rotate or task.zoom or task.shear):
        return digits
    turn, zoom_x, zoom_y, shear = _uniform(-1, 1, (4, len(digits.labels), 1, 1), generator)
    angle = turn * math.radians(task.rotate)
    pixels = (torch.arange(SIDE, device=generator.device) + 0.5) / (SIDE / 2) - 1
    x, y = pixels * (1 + task.zoom * zoom_x), pixels[:, None] * (1 + task.zoom * zoom_y)
    cos, sin, slant = angle.cos(), angle.sin(), task.shear * shear
    grid = torch.stack([cos * x + (slant - sin) * y, sin * x + cos * y], dim=-1)
    images = F.grid_sample(digits.images[:, None].float(), grid, align_corners=False)
    return Digits(images[:, 0].round_().to(torch.uint8), digits.labels)


def fixed_scenes(task: Task, digits: Digits, count: int) -> Scenes:
    """The same `count` scenes on every call, going through the digits in order. They are made on the CPU."""
    generator = Generator().manual_seed(0)
    rows = torch.arange(count) % len(digits.labels)
    parts = [make_scenes(task, digits.select(part), generator) for part in rows.split(1000)]
    return Scenes(*map(torch.cat, zip(*parts, strict=True)))


def _uniform(low: float, high: float, shape: tuple[int, ...], generator: Generator) -> Tensor:
    return torch.empty(shape, device=generator.device).uniform_(low, high, generator=generator)
