"""Which distortions keep the meaning of every class.

A classifier that has learned from undistorted images is shown others, distorted. A distortion is allowed only if it
still tells every two classes apart about as well as before. An average over the classes would hide one merged pair.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fixcore.training.data.sample import Sample
from fixcore.training.recipe import TaskConfig

NO_DISTORTIONS: dict[str, Any] = {"mirror": False, "zoom": 0.0, "tint": 0.0, "rotate": 0.0, "shear": 0.0}

LEAST_IMAGES = 8  # Of each class. Fewer can show nothing.
CLASS_IMAGES, ALL_IMAGES = (24, 100), 480  # A class has its share of the second, within the first.
MOST_IMAGES = 4000  # The classifier's time grows with the cube of their number.
CLASS_VIEWS = 64  # A small class is distorted several times over, to give about so many.
HARM = 0.03  # The rise in a pair's confusion that one distortion may cause. All of them together may cause twice that.
STANDARD_ERRORS = 2.5  # By which a pair's confusion must be below a guess's, for the pair to be known at all.
RIDGE = 0.1

# Given bounds and a seed, the (N, any) features of the examples, each under a distortion of its own.
Features = Callable[[TaskConfig, int], Tensor]


def example_rows(samples: Sequence[Sample], classes: Sequence[str]) -> list[int]:
    """The first samples of each class that have no other label. None at all, if a class has too few."""
    most = min(max(ALL_IMAGES // len(classes), CLASS_IMAGES[0]), CLASS_IMAGES[1], MOST_IMAGES // len(classes))
    rows, counts = [], Counter[str]()
    for row, sample in enumerate(samples):
        if len(sample.labels) == 1 and counts[sample.labels[0]] < most:
            counts[sample.labels[0]] += 1
            rows.append(row)
    return rows if all(counts[name] >= LEAST_IMAGES for name in classes) else []


def without_distortions(task: TaskConfig, keys: Collection[str]) -> TaskConfig:
    """With those turned off that are among these dotted keys."""
    return replace(task, **{name: off for name, off in NO_DISTORTIONS.items() if f"task.{name}" in keys})


def milder_bounds(task: TaskConfig, keys: Collection[str]) -> dict[str, list[Any]]:
    """What to try for each distortion that the task has among these dotted keys: its bound, and perhaps a third."""
    candidates = {}
    for name in NO_DISTORTIONS:
        if f"task.{name}" in keys and (bound := getattr(task, name)):
            candidates[name] = [bound, round(bound / 3, 3)] if name in ("zoom", "tint") else [bound]
    return candidates


def harmless_distortions(
    task: TaskConfig,
    candidates: dict[str, list[Any]],
    features: Features,
    labels: Tensor,
    folds: Tensor,
) -> TaskConfig:
    """`task` with the first of each distortion's candidate bounds that harms no class, if any.

    Each is tried on top of those before it, since two together may remove both cues that tell a pair apart.
    """
    classifier = Classifier(features(replace(task, **NO_DISTORTIONS), 0), labels, folds)
    if not classifier.knows_every_pair():
        return task
    seeds = range(max(2, math.ceil(CLASS_VIEWS / int(labels.bincount().median()))))

    def confusion(bounds: TaskConfig) -> Tensor:
        return classifier.confusion(torch.stack([features(bounds, seed) for seed in seeds]))

    first = last = confusion(task)
    for name, values in candidates.items():
        for value in values:
            tried = replace(task, **{name: value})
            now = confusion(tried)
            if (now - last).max() <= HARM and (now - first).max() <= 2 * HARM:
                task, last = tried, now
                break
    return task


class Classifier:
    """Kernel ridge regression on (N, any) features. An example is always scored by the fit that left its fold out."""

    def __init__(self, features: Tensor, labels: Tensor, folds: Tensor) -> None:
        self.features, self.labels, self.folds = features, labels, folds
        deviation = features.std(dim=0)
        self.mean, self.scale = features.mean(dim=0), deviation + 0.01 * deviation.mean() + 1e-12
        self.examples = (features - self.mean) / self.scale
        kernel, targets = self._kernel(features), F.one_hot(labels).float()
        targets = targets - targets.mean(dim=0)
        self.weights = {}
        for fold in folds.unique().tolist():
            rest = folds != fold
            ridged = kernel[rest][:, rest] + RIDGE * torch.eye(int(rest.sum()))
            self.weights[fold] = torch.linalg.solve(ridged, targets[rest])

    def scores(self, views: Tensor) -> Tensor:
        """(views, N, classes), from (views, N, any) features."""
        kernel = self._kernel(views)
        scores = torch.zeros(len(views), len(self.labels), int(self.labels.max()) + 1)
        for fold, weights in self.weights.items():
            own = self.folds == fold
            scores[:, own] = kernel[:, own][..., ~own] @ weights
        return scores

    def confusion(self, views: Tensor) -> Tensor:
        """(classes, classes), from (views, N, any) features: 1 - AUROC of each pair of classes. A guess has 0.5."""
        scores = self.scores(views)
        classes = scores.shape[2]
        by_class = [scores[:, self.labels == label].flatten(0, 1) for label in range(classes)]
        confusion = torch.zeros(classes, classes)
        for a in range(classes):
            for b in range(a):
                own, other = by_class[a][:, a] - by_class[a][:, b], by_class[b][:, a] - by_class[b][:, b]
                confusion[a, b] = (own[:, None] <= other).float().mean()
        return confusion

    def knows_every_pair(self) -> bool:
        """If not, nothing can be seen of what a distortion does to that pair."""
        counts = self.labels.bincount()
        standard_errors = ((counts[:, None] + counts + 1) / (12 * counts[:, None] * counts)).sqrt()  # Mann-Whitney's.
        return bool((self.confusion(self.features[None]) < 0.5 - STANDARD_ERRORS * standard_errors).all())

    def _kernel(self, features: Tensor) -> Tensor:
        distances = torch.cdist((features - self.mean) / self.scale, self.examples)
        return (-distances.square() / (2 * self.examples.shape[1])).exp()
