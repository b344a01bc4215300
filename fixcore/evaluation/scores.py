"""The figures of an evaluation, from each image's outcome."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fixcore.config import Config
from fixcore.datasets import Box
from fixcore.evaluation import metrics
from fixcore.results import PRESENT, Prediction

Flags = NDArray[np.bool_]


class Case(NamedTuple):
    name: str
    image: Any  # A path or an array.
    labels: tuple[int, ...]
    boxes: Sequence[Box] = ()
    start: NDArray[np.float32] | None = None


class Outcome(NamedTuple):
    case: Case
    prediction: Prediction  # Under the chosen stop.
    beliefs: NDArray[np.float32]  # (budget, classes), never stopping.
    at_random: NDArray[np.float32] | None  # The same with random fixations.


class Scores:
    """Gathers each image's outcome, and reports the figures of docs/commands.md."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._subjects = np.array([name != config.background for name in config.classes])
        self._truths: list[Flags] = []  # (classes,)
        self._probs: list[NDArray[np.float32]] = []  # (classes,), under the chosen stop
        self._by_fixation: list[Flags] = []  # (budget, classes): the classes named, never stopping
        self._at_random: dict[int, Flags] = {}  # The same with random fixations, for some of the images.
        self._fixations = self._unfamiliar = 0
        self._boxed: list[tuple[bool, bool, bool]] = []  # A fixation in a box, a box in view, and a right answer.
        self._in_box_by_class: list[list[bool]] = [[] for _ in config.classes]

    def __len__(self) -> int:
        return len(self._truths)

    def add(self, outcome: Outcome) -> bool:
        """Returns whether the answer was right."""
        case, prediction, beliefs, at_random = outcome
        truth = np.zeros(len(self._subjects), bool)
        truth[list(case.labels)] = True
        right = bool((self._answers(prediction.probs) == truth).all())
        if at_random is not None:
            self._at_random[len(self)] = self._answers(at_random)
        self._truths.append(truth)
        self._probs.append(prediction.probs.copy())
        self._by_fixation.append(self._answers(beliefs))
        self._fixations += len(prediction.fixations)
        self._unfamiliar += not prediction.familiar
        if case.boxes:
            self._boxed.append((*reached(prediction, case.boxes), right))
            names = [self._config.classes[label] for label in case.labels]
            for label, name in zip(case.labels, names, strict=True):
                # A box that names none of the image's classes counts for each of them.
                if own := [box for box in case.boxes if box.label == name or box.label not in names]:
                    self._in_box_by_class[label].append(reached(prediction, own)[0])
        return right

    def report(self) -> dict[str, Any]:
        truths, probs = np.array(self._truths), np.array(self._probs)
        answers = self._answers(probs)
        several = self._config.multilabel or bool((truths.sum(axis=1) > 1).any())
        members, right = self._shares(truths, answers, several)
        hits, totals = (members & right).sum(axis=0), members.sum(axis=0)
        # With several labels, one hard image can count against many shares.
        correlations = metrics.share_correlations(members, right) if several else None
        per_class = [self._of_class(i, truths[:, i], answers[:, i], probs[:, i]) for i in range(len(self._subjects))]
        judged = [row for row, subject in zip(per_class, self._subjects, strict=True) if subject]
        control = None
        if sample := list(self._at_random):
            control = {"images": len(sample)} | self._curves(truths[sample], list(self._at_random.values()), several)
        return {
            "images": len(self),
            "accuracy": float((answers == truths).all(axis=1).mean()),
            "balanced_accuracy": float(np.mean(hits / totals)),
            "balanced_accuracy_interval": metrics.mean_share_interval(hits, totals, correlations),
            "auroc": _mean([row["auroc"] for row in (judged if several else per_class)]),
            "mean_average_precision": _mean([row["average_precision"] for row in judged]),
            "mean_fixations": self._fixations / len(self),
            "unfamiliar": self._unfamiliar,
            **self._curves(truths, self._by_fixation, several),
            "random_fixations": control,
            "classes": list(self._config.classes),
            "per_class": per_class,
            "confusion": None if several else _confusion(truths.argmax(axis=1), probs.argmax(axis=1), len(per_class)),
            "flagged": self._flagged(truths, answers) if self._config.background else None,
            "subjects": self._subjects_reached() if self._boxed else None,
        }

    def _answers(self, beliefs: NDArray[np.float32]) -> Flags:
        """Which classes each row of probabilities names."""
        if not self._config.multilabel:
            return np.arange(len(self._subjects)) == beliefs.argmax(axis=-1, keepdims=True)
        found = (beliefs >= PRESENT) & self._subjects
        return found | (~self._subjects & ~found.any(axis=-1, keepdims=True))

    def _shares(self, truths: Flags, answers: Flags, several: bool) -> tuple[Flags, Flags]:
        """For the shares whose mean is the balanced accuracy: which images each counts, and which of them are right.

        They are the classes' recalls or, with several labels, the recall and specificity of each but the background.
        """
        members, right = truths, answers == truths
        if several:
            members = np.hstack([truths[:, self._subjects], ~truths[:, self._subjects]])
            right = np.tile(right[:, self._subjects], 2)
        occurs = members.any(axis=0)
        return members[:, occurs], right[:, occurs]

    def _curves(self, truths: Flags, by_fixation: list[Flags], several: bool) -> dict[str, list[float]]:
        accuracy, balanced = [], []
        for answers in np.stack(by_fixation, axis=1):
            members, right = self._shares(truths, answers, several)
            accuracy.append(float((answers == truths).all(axis=1).mean()))
            balanced.append(float(right.mean(axis=0, where=members).mean()))
        return {"accuracy_by_fixation": accuracy, "balanced_accuracy_by_fixation": balanced}

    def _of_class(self, i: int, truth: Flags, named: Flags, scores: NDArray[np.float32]) -> dict[str, Any]:
        return {
            "class": self._config.classes[i],
            "images": int(truth.sum()),
            "recall": _share(named[truth]),
            "precision": _share(truth[named]),
            "auroc": _unless_nan(metrics.auroc(truth, scores)),
            "average_precision": _unless_nan(metrics.average_precision(truth, scores)),
            "fixation_in_box": _share(np.array(self._in_box_by_class[i])),
        }

    def _flagged(self, truths: Flags, answers: Flags) -> dict[str, float | None]:
        """The job as pass or fail: an image is flagged if it is given any class but the background."""
        clean, flagged = truths[:, self._config.background_index], ~answers[:, self._config.background_index]
        return {"recall": _share(flagged[~clean]), "false_alarms": _share(flagged[clean])}

    def _subjects_reached(self) -> dict[str, float | None]:
        in_box, in_view, right = np.array(self._boxed).T
        return {
            "images": len(self._boxed),
            "fixation_in_box": _share(in_box),
            "in_view": _share(in_view),
            "mistakes_unseen": int((~right & ~in_view).sum()),
            "mistakes_misjudged": int((~right & in_view).sum()),
        }


def reached(prediction: Prediction, boxes: Sequence[Box]) -> tuple[bool, bool]:
    """Whether a fixation was in a box, and whether a box was in view: that, or its middle was in the finest scale."""
    corners = np.array([box[:4] for box in boxes]).reshape(-1, 2, 2)
    offsets = abs(prediction.fixations[:, None] - corners.mean(axis=1))  # (fixations, boxes, 2)
    in_box = (offsets <= (corners[:, 1] - corners[:, 0]) / 2).all(axis=2).any()
    reach = prediction._config.window / 2 / (prediction._placement.scale if prediction._placement else 1)
    return bool(in_box), bool(in_box or (offsets <= reach).all(axis=2).any())


def _confusion(labels: NDArray[np.int64], answers: NDArray[np.int64], classes: int) -> list[list[int]]:
    return np.bincount(labels * classes + answers, minlength=classes**2).reshape(classes, classes).tolist()


# JSON has no NaN, so a figure that the images cannot give is None.


def _share(flags: Flags) -> float | None:
    return float(flags.mean()) if flags.size else None


def _unless_nan(value: float) -> float | None:
    return None if math.isnan(value) else value


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None
