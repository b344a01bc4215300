"""Measuring a torch model on a fixed set, with no exploration."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor

from fixcore.config import Config
from fixcore.errors import FixcoreError
from fixcore.evaluation.metrics import balance, mean_average_precision
from fixcore.nn import Model, Outputs, rollout
from fixcore.nn.glimpse import image_sizes, look
from fixcore.stopping import StopRule
from fixcore.training import losses
from fixcore.training.data.batch import Batch, FixedSet, chunks

NOTHING = torch.empty(0)


@dataclass(frozen=True)
class Episodes:
    """Episodes that never stopped, from which the result of any stop follows."""

    labels: Tensor
    logits: Tensor  # (N, T, classes)
    stops: Tensor  # (N, T): the stop head's log-odds
    features: Tensor  # (N, any): what familiarity is judged by
    detections: Tensor = NOTHING  # (N, T, config.detection_size)
    on_border: Tensor = NOTHING  # (N, T): whether each fixation was on the image's edge, or off it

    @classmethod
    def of_logits(cls, labels: Tensor, logits: Tensor) -> Self:
        """With no stop head, and no features."""
        return cls(labels, logits, torch.zeros_like(logits[..., 0]), NOTHING)

    @cached_property
    def beliefs(self) -> Tensor:
        return self.logits.sigmoid() if self.labels.ndim == 2 else self.logits.softmax(dim=2)

    @cached_property
    def confidence(self) -> NDArray[np.float32]:
        beliefs = self.beliefs.numpy()
        return np.maximum(beliefs, 1 - beliefs).min(axis=2) if self.labels.ndim == 2 else beliefs.max(axis=2)

    @cached_property
    def correct(self) -> NDArray[np.bool_]:
        return losses.is_correct(self.beliefs, self.labels).numpy()

    def weights(self, balanced: bool) -> NDArray[np.float64]:
        """Under balanced ones, every class counts alike."""
        labels = self.labels.numpy()
        if not balanced:
            return np.ones(len(labels))
        return balance(labels) if labels.ndim == 1 else labels @ (1 / labels.sum(axis=0, dtype=np.float64).clip(1))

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

    def scores(self, config: Config, fixations: Any) -> dict[str, float]:
        """Of the beliefs after so many fixations, for all or for each, as `fixcore evaluate` defines them."""
        probs, truth = self.beliefs.numpy()[np.arange(len(self.labels)), fixations - 1], self.labels.numpy()
        if truth.ndim == 1:
            right = probs.argmax(axis=1) == truth
            return {"accuracy": self.mean(right), "balanced_accuracy": round(self.mean(right, balanced=True), 6)}
        subjects = [i for i, name in enumerate(config.classes) if name != config.background]
        probs, truth = probs[:, subjects], truth[:, subjects].astype(bool)
        right = (probs >= 0.5) == truth
        shares = [
            own[side].mean() for own, has in zip(right.T, truth.T, strict=True) for side in (has, ~has) if side.any()
        ]
        return {
            "accuracy": self.mean(right.all(axis=1)),
            "balanced_accuracy": round(float(np.mean(shares)), 6),
            "mean_average_precision": round(mean_average_precision(truth, probs), 6) if truth.any() else 0.0,
        }

    def held_out_figures(self, balanced: bool) -> dict[str, float]:
        """The score is the mean probability of the true class, which is steadier than the accuracy on few images."""
        score = losses.true_probability(self.beliefs, self.labels).numpy()
        figures = {"held_out_accuracy": self.correct, "held_out_score": score}
        return {name: self.mean(values[:, -1], balanced) for name, values in figures.items()}

    def summary(self, config: Config) -> dict[str, float]:
        """The accuracy after the model's usual number of fixations, and the scores under its own stop."""
        fixations = self.stopped(config.fixations, config.thresholds)[1]
        at_budget = {"accuracy_at_budget": self.scores(config, config.fixations)["accuracy"]}
        return at_budget | self.scores(config, fixations) | {"mean_fixations": round(self.mean(fixations), 4)}


def play(model: Model, examples: FixedSet, fixations: int, count: int | None = None) -> Episodes:
    """On all the examples, or on the first `count`."""
    return _join([_play(model, batch.to(model.device), fixations) for batch in chunks(examples, count)])


@torch.no_grad()
def against_random_fixations(model: Model, examples: FixedSet, played: Episodes, count: int) -> dict[str, float]:
    """On the first `count` examples, which it has `played` already."""
    config, generator, guessed = model.config, Generator().manual_seed(0), []
    for batch in chunks(examples, count, math.ceil(examples.chunk / config.fixations)):  # It encodes all at once.
        batch = batch.to(model.device)
        size = image_sizes(batch.images)
        shares = torch.rand(len(batch.labels), config.fixations, 2, generator=generator)
        anywhere = shares.to(size.device) * size[..., None, :]
        guessed.append(
            Episodes.of_logits(batch.labels, model(look(model, batch.images, anywhere), anywhere, size).logits)
        )
    played = Episodes(*(getattr(played, key.name)[:count] for key in fields(Episodes)))
    own, random = (each.scores(config, config.fixations)["balanced_accuracy"] for each in (played, _join(guessed)))
    weights = played.weights(balanced=True)
    figures = {
        "balanced_accuracy": own,
        "standard_error": math.sqrt(max(own * (1 - own), 0) * (weights**2).sum()) / float(weights.sum()),
        "with_random_fixations": random,
        "ending_on_border": float(played.on_border[:, config.fixations - 1].float().mean()),
    }
    return {name: round(value, 4) for name, value in figures.items()}


@torch.no_grad()
def predicted_start(model: Model, image_size: Tensor) -> Tensor:
    """(2,) or (B, 2), as `image_size` is: where the start token puts the first fixation."""
    count = len(image_size.view(-1, 2))
    return model.clamp_centers(model.opening(count, image_size).next_centers, image_size).view_as(image_size)


def _play(model: Model, batch: Batch, fixations: int) -> Episodes:
    steps: list[tuple[Tensor, Tensor]] = []

    def record(step: Outputs) -> Tensor:
        steps.append((step.logits, step.stops))
        return step.next_centers

    starts = predicted_start(model, batch.image_size) if model.config.start_token else batch.starts
    path = rollout(model, batch.images, starts.expand_as(batch.starts), StopRule(fixations), steer=record)
    logits, stops = (torch.stack(each, dim=1) for each in zip(*steps, strict=True))
    assert path.features is not None and path.detections is not None
    on_border = ((path.centers <= 0) | (path.centers >= path.image_size[..., None, :])).any(dim=2)
    return Episodes(batch.labels, logits, stops, path.features.float(), path.detections, on_border)


def _join(parts: list[Episodes]) -> Episodes:
    if not parts:
        raise FixcoreError(
            "the images to measure the model on can no longer be read: bring them back, and pass --resume"
        )
    return Episodes(*(torch.cat([getattr(part, key.name) for part in parts]).cpu() for key in fields(Episodes)))
