"""A digit somewhere on a canvas, perhaps with a cue or clutter. Training makes them on its own device."""

import math
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from fixcore._utils.files import StrPath
from fixcore._utils.schema import check_range
from fixcore.errors import UsageError
from fixcore.kernels import crop
from fixcore.kernels._native import brightness
from fixcore.nn import Model
from fixcore.training.classification import Classification
from fixcore.training.data.batch import Batch, FixedSet, cue_surface
from fixcore.training.data.loader import RandomBatches
from fixcore.training.papers import mnist, stages, supervised
from fixcore.training.papers.mnist import SIDE, Digits
from fixcore.training.recipe import Recipe, TaskConfig
from fixcore.training.task import Metrics, StepContext, StepOutput, check_batch

KNOTS = 5
PIECE = 8  # The side of a piece of clutter.


class DigitTask(Classification):
    def __init__(self, recipe: Recipe, data: StrPath | None, device: torch.device) -> None:
        super().__init__(recipe, data, device)
        self.check(recipe)
        check_batch(recipe, (recipe.task.training_canvas or recipe.task.canvas) ** 2)
        if len(recipe.model.classes) != len(mnist.CLASSES) or recipe.model.channels != 1:
            raise UsageError("model.classes must name the ten digits, and model.channels must be 1")
        digits, held_out = mnist.training_digits(data)
        self.digits, self.examples = digits.to(device), len(digits.labels)
        self.batches = RandomBatches(self.draw, recipe.batch_size, device)
        self.held_out, self.test = (
            self.fixed_set(recipe.task, held_out, recipe.stop.scenes),
            self.test_set(recipe.task, data),
        )

    @staticmethod
    def check(recipe: Recipe) -> None:
        task, model = recipe.task, recipe.model
        check_range("task.canvas", task.canvas, SIDE, 4096)
        if "surface" in recipe.rewards and not task.cue:
            raise UsageError("rewards.surface needs task.cue")
        if (recipe.stop.scenes + 10_000) * task.canvas**2 > 2**32:
            raise UsageError("the held-out and test images would take over 4 GB: lower task.canvas or stop.scenes")
        if recipe.pretraining.share and (task.canvas < SIDE + (model.size << model.scales) or model.cache_length < 4):
            raise UsageError("pretraining needs 4 fixations, and a canvas with room for one on each side of a digit")

    @staticmethod
    def fixed_set(task: TaskConfig, digits: Digits, count: int) -> FixedSet:
        return fixed_scenes(task, digits, count)

    @staticmethod
    def test_set(task: TaskConfig, data: StrPath | None) -> FixedSet:
        return reporting_scenes(task, data)

    def draw(self, count: int, generator: Generator) -> Batch:
        rows = torch.randint(self.examples, [count], generator=generator, device=generator.device)
        return make_scenes(self.recipe.task, distort(self.recipe.task, self.digits.select(rows), generator), generator)

    def updates(self, batch: Batch, context: StepContext) -> Iterator[StepOutput]:
        return stages.updates(self.model, batch, context)

    def seen(self) -> tuple[list[int], list[int], list[float]]:
        sides = [side for side in (self.recipe.task.training_canvas, self.recipe.task.canvas) if side]
        count = len(self.held_out.labels)
        rows = range(0, count, count // min(500, 8 * self.held_out.chunk) + 1)
        images = (self.held_out.select(slice(i, i + 1)).images[0] for i in rows)
        return sides, sides, [brightness(image.permute(1, 2, 0).numpy()) for image in images]

    @torch.no_grad()
    def finish(self, model: Model, steps: int) -> tuple[Model, Metrics]:
        model, metrics = super().finish(model, steps)
        for name, examples in {"held_out": self.held_out, "test": self.test}.items():
            if self.recipe.pretraining.share and isinstance(examples, Batch):
                context = StepContext(self.recipe, 0, Generator(self.device).manual_seed(0))
                given = supervised.pretraining(model, examples.to(self.device), context).metrics
                metrics[name]["pretraining"] = {key: round(float(value), 6) for key, value in given.items()}
        return model, metrics


def make_scenes(task: TaskConfig, digits: Digits, generator: Generator) -> Batch:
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
        images = torch.maximum(images, 1 - cue_surface(task.canvas, targets, sigma, rho)[:, None])
    starts = uniform(0, task.canvas, (count, 2), generator)
    if task.start == "model":
        starts.fill_(torch.nan)
    return Batch(images.mul_(255).round_().to(torch.uint8), digits.labels, targets, starts, cues)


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


def distort(task: TaskConfig, digits: Digits, generator: Generator) -> Digits:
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


def fixed_scenes(task: TaskConfig, digits: Digits, count: int) -> Batch:
    """The same `count` scenes on every call, going through the digits in order. They are made on the CPU."""
    generator = Generator().manual_seed(0)
    rows = torch.arange(count) % len(digits.labels)
    parts = [make_scenes(task, digits.select(part), generator) for part in rows.split(1000)]
    return Batch(*map(torch.cat, zip(*parts, strict=True)))


def reporting_scenes(task: TaskConfig, data: StrPath | None) -> Batch:
    """One scene for each test digit, the same every time."""
    digits = mnist.reporting_digits(data)
    return fixed_scenes(task, digits, len(digits.labels))


def uniform(low: float, high: float, shape: tuple[int, ...], generator: Generator) -> Tensor:
    return torch.empty(shape, device=generator.device).uniform_(low, high, generator=generator)
