"""Scoring a model on fixed scenes, with the mean action. The first fixation is random, unless the model predicts it."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fixcore.errors import FixcoreError
from fixcore.files import StrPath
from fixcore.nn import Model, Trajectory, rollout
from fixcore.predictor import Predictor
from fixcore.schema import parse
from fixcore.training import mnist
from fixcore.training.scenes import Scenes, Task, fixed_scenes


def play(model: Model, scenes: Scenes, fixations: int) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """The confidence after each fixation of episodes that never stop, and whether the answer was right."""
    beliefs = torch.cat([path.beliefs for path in _episodes(model, scenes, fixations, math.inf)])
    confidence, answers = beliefs.cpu().max(dim=-1)
    return confidence.numpy(), (answers == scenes.labels[:, None]).numpy()


def summary(model: Model, scenes: Scenes) -> dict[str, float]:
    """The accuracy after the model's usual number of fixations, and under its own stop."""
    budget = model.config.fixations
    stopped = [path.outputs()[:2] for path in _episodes(model, scenes, budget, math.nan)]
    probs, steps = (torch.cat(parts).cpu().numpy() for parts in zip(*stopped, strict=True))
    return {
        "accuracy_at_budget": float(play(model, scenes, budget)[1][:, -1].mean()),
        "accuracy": float((probs.argmax(axis=1) == scenes.labels.numpy()).mean()),
        "mean_fixations": round(float(steps.mean()), 4),
    }


@torch.no_grad()
def predicted_start(model: Model, image_size: torch.Tensor) -> torch.Tensor:
    """(2,): where the start token puts the first fixation."""
    return model.land(model.opening(1, image_size).aims[0], image_size)


def _episodes(model: Model, scenes: Scenes, fixations: int, threshold: float) -> Iterator[Trajectory]:
    for first in range(0, len(scenes.labels), 500):
        part = scenes.select(slice(first, first + 500)).to(next(model.parameters()).device)
        starts = predicted_start(model, part.image_size) if model.config.start_token else part.starts
        yield rollout(model, part.images, starts.expand_as(part.starts), fixations, threshold)


def reporting_scenes(task: Task, data: StrPath | None) -> Scenes:
    """One scene for each test digit, the same every time."""
    digits = mnist.reporting_digits(data)
    return fixed_scenes(task, digits, len(digits.labels))


def evaluate(predictor: Predictor, data: StrPath | None = None, **options: Any) -> dict[str, Any]:
    """Score a model on the test scenes of the task that it was trained on. `options` go to `Predictor.batch`."""
    if "task" not in predictor._metadata.recipe:
        raise FixcoreError("this model does not record the task that it was trained on")
    scenes = reporting_scenes(parse(Task, predictor._metadata.recipe["task"], "task"), data)
    labels, starts = scenes.labels.numpy(), None if predictor.config.start_token else scenes.starts.numpy()
    answers = predictor.batch(scenes.images, start=starts, **options)
    unstopped = predictor.batch(scenes.images, start=starts, **options | {"early_stop": False})
    correct = answers.index == labels
    return {
        "scenes": len(labels),
        "accuracy": float(correct.mean()),
        "balanced_accuracy": float(np.mean([correct[labels == label].mean() for label in np.unique(labels)])),
        "mean_fixations": float(answers.steps.mean()),
        "accuracy_by_fixation": (unstopped.beliefs.argmax(axis=2) == labels[:, None]).mean(axis=0).tolist(),
    }
