"""An objective gives the losses of one stage of training: a function of the model, a batch and a `StepContext`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from fixcore.training.recipe import Recipe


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

    def rand(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.generator.device)

    def randn(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.generator.device)


class StepOutput(NamedTuple):
    name: str  # What the log calls this stage.
    losses: dict[str, Tensor]  # They add up to the loss.
    metrics: dict[str, Tensor]
    next_pass: Callable[[], "StepOutput"] | None = None  # Another update from the same batch, as PPO makes.
