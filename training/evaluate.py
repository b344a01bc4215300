"""Measuring a torch model on a fixed set, with no exploration."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Generator, Tensor

from fixcore.config import Config
from fixcore.evaluation import balance
from fixcore.nn import Model, Outputs, Trajectory, rollout
from fixcore.nn.glimpse import look
from fixcore.stopping import StopRule
from fixcore.training import calibration, losses
from fixcore.training.data.batch import Batch, FixedSet, chunks


@dataclass(frozen=True)
class Episodes:
    """Episodes that never stopped, from which the result of any stop follows."""

    labels: Tensor
    logits: Tensor  # (N, T, classes)
    stops: Tensor  # (N, T): the stop head's log-odds

    @property
    def beliefs(self) -> Tensor:
        return self.logits.softmax(dim=2)

    @property
    def confidence(self) -> Tensor:
        return self.beliefs.amax(dim=2)

    @property
    def correct(self) -> Tensor:
        return losses.is_correct(self.beliefs, self.labels)

    @property
    def true_probability(self) -> Tensor:
        return losses.true_probability(self.beliefs, self.labels)

    def mean(self, values: Tensor, balanced: bool = False) -> float:
        return float(np.average(values.numpy(), weights=balance(self.labels.numpy()) if balanced else None))

    def thresholds(self, fixations: int, tolerance: float, balanced: bool) -> tuple[float, ...]:
        weights = balance(self.labels.numpy()) if balanced else None
        return calibration.calibrate(self.confidence.numpy(), self.correct.numpy(), fixations, tolerance, weights)

    def summary(self, config: Config) -> dict[str, float]:
        """The accuracy after the model's usual number of fixations, and under its own stop."""
        budget = config.fixations
        confident = self.confidence[:, :budget] >= torch.tensor(config.thresholds[:budget] or math.inf)
        last = torch.from_numpy(calibration.first_stop((confident | (self.stops[:, :budget] > 0)).numpy()))
        correct = self.correct[torch.arange(len(last)), last]
        return {
            "accuracy_at_budget": self.mean(self.correct[:, budget - 1]),
            "accuracy": self.mean(correct),
            "balanced_accuracy": round(self.mean(correct, balanced=True), 6),
            "mean_fixations": round(self.mean(last + 1), 4),
        }


def play(model: Model, examples: FixedSet, fixations: int, count: int | None = None) -> Episodes:
    """On all the examples, or on the first `count`."""
    parts = [_play(model, batch.to(model.device), fixations)[0] for batch in chunks(examples, count)]
    return _join(parts)


@torch.no_grad()
def against_random_fixations(model: Model, examples: FixedSet, count: int) -> dict[str, float]:
    generator, played, guessed, ends = Generator().manual_seed(0), [], [], []
    for batch in chunks(examples, count):
        batch = batch.to(model.device)
        episodes, path = _play(model, batch, model.config.fixations)
        size = path.image_size[..., None, :]
        anywhere = torch.rand(path.centers.shape, generator=generator).to(size.device) * size
        blind = model(look(model, batch.images, anywhere), anywhere, path.image_size)
        played.append(episodes)
        guessed.append(Episodes(batch.labels, blind.logits, blind.stops))
        ends.append((path.centers / size)[:, -1])
    own, random = (each.mean(each.correct[:, -1], balanced=True) for each in map(_join, (played, guessed)))
    weights, end = balance(_join(played).labels.numpy()), torch.cat(ends)
    figures = {
        "balanced_accuracy": own,
        "standard_error": math.sqrt(max(own * (1 - own), 0) * (weights**2).sum()) / float(weights.sum()),
        "with_random_fixations": random,
        "ending_on_border": float(((end <= 0) | (end >= 1)).any(dim=1).float().mean()),
    }
    return {name: round(value, 4) for name, value in figures.items()}


@torch.no_grad()
def predicted_start(model: Model, image_size: Tensor) -> Tensor:
    """(2,) or (B, 2), as `image_size` is: where the start token puts the first fixation."""
    count = len(image_size.view(-1, 2))
    return model.clamp_centers(model.opening(count, image_size).next_centers, image_size).view_as(image_size)


def _play(model: Model, batch: Batch, fixations: int) -> tuple[Episodes, Trajectory]:
    steps: list[tuple[Tensor, Tensor]] = []

    def record(step: Outputs) -> Tensor:
        steps.append((step.logits, step.stops))
        return step.next_centers

    starts = predicted_start(model, batch.image_size) if model.config.start_token else batch.starts
    path = rollout(model, batch.images, starts.expand_as(batch.starts), StopRule(fixations), steer=record)
    return Episodes(batch.labels, *(torch.stack(each, dim=1) for each in zip(*steps, strict=True))), path


def _join(parts: list[Episodes]) -> Episodes:
    return Episodes(*(torch.cat(each).cpu() for each in zip(*(vars(part).values() for part in parts), strict=True)))
