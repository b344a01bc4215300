"""What the trainer needs from a task."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fixcore.errors import UsageError
from fixcore.nn import Model
from fixcore.training import optim
from fixcore.training.clock import Clock
from fixcore.training.data.loader import RandomBatches
from fixcore.training.objectives import StepContext, StepOutput
from fixcore.training.recipe import Recipe

Metrics = dict[str, Any]


class Task(nn.Module, ABC):
    """The module that is trained. Whatever it holds beside `model` is optimised and checkpointed with it."""

    model: Model
    batches: RandomBatches
    examples: int  # In an epoch.
    own_images = False  # Whether its data is the user's `ImageDataset`, rather than a folder of MNIST.
    keeps_best = False  # Whether the run ends with the weights of the highest "held_out_score", rather than the last.

    def __init__(self, recipe: Recipe, data: Any, device: torch.device) -> None:
        super().__init__()
        if not self.own_images and (recipe.model.multilabel or recipe.model.familiarity):
            raise UsageError("model.multilabel and model.familiarity need your own images")
        self.recipe, self.data, self.device = recipe, data, device

    def prepare(self, folder: Path, clock: Clock) -> None:
        """Slow work whose results go into the run's folder. Only the main process does it, and again on a resume."""

    def setup(self, folder: Path) -> None:
        """Build the modules, in every process and under the recipe's seed. This may still refine `self.recipe`."""
        self.model = Model(self.recipe.model)

    def dataset(self, share: float) -> RandomBatches:
        """What to draw from at this share of the run. The loader starts anew whenever this is another object."""
        return self.batches

    def learning_rate(self, context: StepContext) -> float:
        return optim.learning_rate(self.recipe.optimizer, context.share, context.epoch)

    @abstractmethod
    def training_step(self, batch: Any, context: StepContext) -> StepOutput: ...

    def plain_model(self) -> Model:
        """The model as it would be saved now, without anything that only training needs."""
        return self.model

    @abstractmethod
    def validate(self, model: Model) -> dict[str, float]:
        """A quick measure of the plain model on held-out data."""

    @abstractmethod
    def seconds_to_finish(self, model: Model) -> float:
        """What a time limit must keep back for `finish`."""

    @abstractmethod
    def finish(self, model: Model, steps: int) -> tuple[Model, Metrics]:
        """The plain model made ready to save, and its metrics. A "report" among them maps rows' names to text."""

    def diagnose(self, metrics: Metrics) -> str:
        """What went wrong in a run that had all its steps, and what to try, or ""."""
        return ""


def check_batch(recipe: Recipe, pixels: int) -> None:
    """Refuse a batch whose images, of so many `pixels` each, and glimpses would not fit in memory."""
    model = recipe.model
    most = 2**31 // (pixels + model.cache_length * model.scales * model.channels * model.size**2)
    if recipe.batch_size > most:
        raise UsageError(
            f"batch_size must be at most {most:,} for these images and glimpses, not {recipe.batch_size:,}"
        )


def refuse_digit_keys(recipe: Recipe) -> None:
    if recipe.pretraining.share or "surface" in recipe.rewards:
        raise UsageError("pretraining and rewards.surface need task.kind 'digit'")
