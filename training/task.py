"""What the trainer needs from a task."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor, nn

from fixcore.errors import UsageError
from fixcore.nn import Model
from fixcore.training import optim, pretrained
from fixcore.training.data.loader import RandomBatches
from fixcore.training.recipe import Recipe

Metrics = dict[str, Any]

PLAYS_A_STEP = 3  # Episodes without gradients that take as long as one with them.


@dataclass(frozen=True)
class StepContext:
    """Where in the run a step stands."""

    recipe: Recipe
    fixations: int
    generator: Generator
    share: float = 0.0  # Of the run that is done.
    epoch: int = 0
    stage: str = "actor_critic"  # Or "pretraining" or "warmup".
    progress: float = 0.0  # Through the stage, from 0 to 1.

    @property
    def passes(self) -> int:
        """The updates that are made from one batch."""
        policy = self.recipe.policy
        return policy.passes if self.stage == "actor_critic" and policy.algorithm == "ppo" else 1

    def rand(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.generator.device)

    def randn(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.generator.device)


class StepOutput(NamedTuple):
    name: str  # What the log calls this stage.
    losses: dict[str, Tensor]  # They add up to the loss.
    metrics: dict[str, Tensor]


class Task(nn.Module, ABC):
    """The module that is trained. Whatever it holds beside `model` is optimised and checkpointed with it."""

    model: Model
    batches: RandomBatches
    examples: int  # In an epoch.
    validations = 20  # In a run that is long enough.
    own_images = False  # Whether its data is the user's `ImageDataset`, rather than a folder of MNIST.
    keeps_best = False  # Whether the run ends with the weights of the highest "held_out_score", rather than the last.

    def __init__(self, recipe: Recipe, data: Any, device: torch.device) -> None:
        super().__init__()
        if not self.own_images and (recipe.model.multilabel or recipe.model.familiarity):
            raise UsageError("model.multilabel and model.familiarity need your own images")
        self.recipe, self.data, self.device = recipe, data, device

    def setup(self, folder: Path) -> None:
        """Build the modules, in every process and under the recipe's seed."""
        self.model = Model(self.recipe.model)

    def start(self, init: str) -> None:
        """Begin a new run, from the model file `init` if there is one."""
        if init:
            self.load_plain(pretrained.weights_of_model(self.recipe.model, init))
        elif self.recipe.pretrained:
            self.load_plain(pretrained.weights_of_network(self.recipe.model, self.recipe.pretrained))

    def load_plain(self, weights: dict[str, Tensor]) -> None:
        """Take some of the model's weights, as a model file has them."""
        self.model.load_state_dict(weights, strict=False)

    def rate_factors(self) -> list[tuple[list[nn.Parameter], float]]:
        """Parameters that AdamW moves at a multiple of the recipe's rate."""
        return []

    def dataset(self, share: float) -> RandomBatches:
        """What to draw from at this share of the run. The loader starts anew whenever this is another object."""
        return self.batches

    def learning_rate(self, context: StepContext) -> float:
        return optim.learning_rate(self.recipe.optimizer, context.share, context.epoch)

    @abstractmethod
    def updates(self, batch: Any, context: StepContext) -> Iterator[StepOutput]:
        """The losses of each of the context's passes over a batch. The weights are updated between them."""

    def plain_model(self) -> Model:
        """The model as it would be saved now, without anything that only training needs."""
        return self.model

    @abstractmethod
    def validate(self, model: Model) -> dict[str, float]:
        """A quick measure of the plain model on held-out data."""

    @abstractmethod
    def other_work(self, share: float) -> float:
        """All but the steps that is still to do at this share of the run, as the number of steps that take as long."""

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
