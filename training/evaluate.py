"""Measuring a torch model on a fixed set, with no exploration, and calibrating its stop."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor

from fixcore.config import Config
from fixcore.metrics import balance
from fixcore.nn import Model, Outputs, Trajectory, rollout
from fixcore.nn.glimpse import look
from fixcore.stopping import StopRule
from fixcore.training import losses
from fixcore.training.data.batch import Batch, FixedSet, chunks

# 0.5 to 0.9999, evenly spaced in the logarithm of the doubt, then a value that no confidence reaches.
THRESHOLDS = np.append(np.round(1 - np.geomspace(0.5, 1e-4, 60), 5), 2.0)


@dataclass(frozen=True)
class Episodes:
    """Episodes that never stopped, from which the result of any stop follows."""

    labels: Tensor
    logits: Tensor  # (N, T, classes)
    stops: Tensor  # (N, T): the stop head's log-odds

    @cached_property
    def beliefs(self) -> Tensor:
        return self.logits.softmax(dim=2)

    @cached_property
    def confidence(self) -> NDArray[np.float32]:
        return self.beliefs.amax(dim=2).numpy()

    @cached_property
    def correct(self) -> NDArray[np.bool_]:
        return losses.is_correct(self.beliefs, self.labels).numpy()

    def weights(self, balanced: bool) -> NDArray[np.float64]:
        return balance(self.labels.numpy()) if balanced else np.ones(len(self.labels))

    def mean(self, values: Any, balanced: bool = False) -> float:
        return float(np.average(values, weights=self.weights(balanced)))

    def stopped(self, budget: int, thresholds: Sequence[float]) -> tuple[NDArray[np.bool_], NDArray[np.intp]]:
        """Whether each is right, and its fixations, had it stopped by `thresholds` and the stop head."""
        stops = (self.confidence[:, :budget] >= (thresholds[:budget] or math.inf)) | (
            self.stops[:, :budget] > 0
        ).numpy()
        stops[:, -1] = True
        last = stops.argmax(axis=1)
        return self.correct[np.arange(len(last)), last], last + 1

    def summary(self, config: Config) -> dict[str, float]:
        """The accuracy after the model's usual number of fixations, and under its own stop."""
        correct, fixations = self.stopped(config.fixations, config.thresholds)
        return {
            "accuracy_at_budget": self.mean(self.correct[:, config.fixations - 1]),
            "accuracy": self.mean(correct),
            "balanced_accuracy": round(self.mean(correct, balanced=True), 6),
            "mean_fixations": round(self.mean(fixations), 4),
        }


def calibrate_stop(episodes: Episodes, budget: int, tolerance: float, few: bool = False) -> tuple[float, ...]:
    """Each step's threshold: those that make the fewest fixations and lose at most `tolerance` of the accuracy.

    A set of `few` weighs its classes alike. It cannot show that a low threshold is safe: none is below 1 - N / 4000.
    """
    episodes = replace(episodes, stops=torch.zeros_like(episodes.stops))
    candidates = THRESHOLDS[1 - len(episodes.labels) / 4000 <= THRESHOLDS] if few else THRESHOLDS
    floor = episodes.mean(episodes.correct[:, budget - 1], few) - tolerance
    best, fewest = [candidates[-1]] * episodes.logits.shape[1], float(budget)
    for price in np.geomspace(1e-4, 0.2, 40):  # Of a fixation, in errors.
        thresholds = _thresholds_at(price, episodes, candidates, episodes.weights(few))
        correct, fixations = episodes.stopped(budget, thresholds)
        if episodes.mean(correct, few) >= floor and fixations.mean() < fewest:
            best, fewest = thresholds, fixations.mean()
    return tuple(map(float, best))


def _thresholds_at(price: float, episodes: Episodes, candidates: NDArray[Any], weights: NDArray[Any]) -> list[float]:
    """Backward induction: at each step, weigh the errors of stopping now against the cost of going on."""
    thresholds: list[float] = []
    cost = 1.0 - episodes.correct[:, -1]
    for t in reversed(range(episodes.logits.shape[1] - 1)):
        confidence, stop, go_on = episodes.confidence[:, t], 1.0 - episodes.correct[:, t], cost + price
        savings = (confidence >= candidates[:, None]) @ ((go_on - stop) * weights)
        thresholds.insert(0, candidates[::-1][savings[::-1].argmax()])  # Among equals, the most cautious.
        cost = np.where(confidence >= thresholds[0], stop, go_on)
    return [*thresholds, thresholds[-1]]  # The last step stops anyway: its threshold only names the reason.


def play(model: Model, examples: FixedSet, fixations: int, count: int | None = None) -> Episodes:
    """On all the examples, or on the first `count`."""
    return _join([_play(model, batch.to(model.device), fixations)[0] for batch in chunks(examples, count)])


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
    weights, end = _join(played).weights(balanced=True), torch.cat(ends)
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
    return Episodes(*(torch.cat([getattr(part, key.name) for part in parts]).cpu() for key in fields(Episodes)))
