"""What the trainer needs from a task: lessons to learn from, and ways to measure the model."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from torch import Generator

from fixcore.nn import Model
from fixcore.training.objectives.policy_gradient import StepOutput


class Moment(NamedTuple):
    """One step of a run."""

    count: int  # type: ignore[assignment]  # The episodes to play.
    fixations: int
    share: float  # Of the run that is done.
    epoch: int
    generator: Generator


class Course(Protocol):
    examples: int  # In an epoch.
    keeps_best: bool  # Whether the run ends with the weights of the highest "held_out_score", rather than the last.

    def teach(self, model: Model, moment: Moment) -> tuple[str, Iterator[StepOutput]]:
        """The name of the stage, and its lessons."""

    def validate(self, model: Model) -> dict[str, float]:
        """A quick measure on held-out data."""

    def seconds_to_finish(self, model: Model) -> float:
        """What to keep back for `finish`."""

    def finish(self, model: Model) -> dict[str, Any]:
        """Complete the model's config, and return its metrics."""
