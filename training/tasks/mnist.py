"""MNIST as a source of scenes."""

import torch
from torch import Generator

from fixcore._utils.files import StrPath
from fixcore.kernels._native import brightness
from fixcore.training.data import mnist
from fixcore.training.data.batch import Scenes, SceneSet, distort, fixed_scenes, make_scenes
from fixcore.training.task import Task
from fixcore.training.tasks.megapixel import TEST_SCENES, FixedMegapixel, draw_megapixel


class DigitSource:
    finite = False

    def __init__(self, task: Task, data: StrPath | None, held_out_scenes: int, device: torch.device) -> None:
        digits, held_out = mnist.training_digits(data)
        self.task, self.digits, self.examples = task, digits.to(device), len(digits.labels)
        fixed = FixedMegapixel.of if task.kind == "megapixel" else fixed_scenes
        self.held_out: SceneSet = fixed(task, held_out, held_out_scenes)
        self.test: SceneSet | None = scenes_to_report(task, data)

    def draw(self, count: int, generator: Generator) -> Scenes:
        if self.task.kind == "megapixel":
            return draw_megapixel(self.task, self.digits, count, generator, training=True)
        rows = torch.randint(self.examples, [count], generator=generator, device=generator.device)
        return make_scenes(self.task, distort(self.task, self.digits.select(rows), generator), generator)

    def sizes(self) -> list[tuple[int, int]]:
        return [(side, side) for side in (self.task.training_canvas, self.task.canvas) if side]

    def brightnesses(self) -> list[float]:
        scenes = self.held_out
        rows = range(0, len(scenes.labels), len(scenes.labels) // min(500, 8 * scenes.chunk) + 1)
        return [brightness(scenes.select(slice(i, i + 1)).images[0].permute(1, 2, 0).numpy()) for i in rows]


def scenes_to_report(task: Task, data: StrPath | None) -> SceneSet:
    if task.kind == "megapixel":
        return FixedMegapixel.of(task, mnist.reporting_digits(data), TEST_SCENES)
    return reporting_scenes(task, data)


def reporting_scenes(task: Task, data: StrPath | None) -> Scenes:
    """One scene for each test digit, the same every time."""
    digits = mnist.reporting_digits(data)
    return fixed_scenes(task, digits, len(digits.labels))
