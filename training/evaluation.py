"""Scoring a model on fixed scenes, with the mean action and a random first fixation."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fixcore.errors import FixcoreError
from fixcore.files import StrPath
from fixcore.nn import Model, rollout
from fixcore.predictor import Predictor
from fixcore.schema import parse
from fixcore.training import mnist
from fixcore.training.scenes import Scenes, Task, fixed_scenes


def play(model: Model, scenes: Scenes, fixations: int) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """The confidence after each fixation of episodes that never stop, and whether the answer was right."""
    device = next(model.parameters()).device
    parts = zip(scenes.images.split(500), scenes.starts.split(500), strict=True)
    beliefs = torch.cat([rollout(model, x.to(device), start.to(device), fixations).beliefs for x, start in parts])
    confidence, answers = beliefs.cpu().max(dim=-1)
    return confidence.numpy(), (answers == scenes.labels[:, None]).numpy()


def reporting_scenes(task: Task, data: StrPath | None) -> Scenes:
    """One scene for each test digit, the same every time."""
    digits = mnist.reporting_digits(data)
    return fixed_scenes(task, digits, len(digits.labels))


def evaluate(predictor: Predictor, data: StrPath | None = None, **options: Any) -> dict[str, Any]:
    """Score a model on the test scenes of the task that it was trained on. `options` go to `Predictor.batch`."""
    if "task" not in predictor._metadata.recipe:
        raise FixcoreError("this model does not record the task that it was trained on")
    scenes = reporting_scenes(parse(Task, predictor._metadata.recipe["task"], "task"), data)
    labels, starts = scenes.labels.numpy(), scenes.starts.numpy()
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
