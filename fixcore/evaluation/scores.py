"""The figures of an evaluation, from each image's outcome."""

import math
from collections import Counter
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


class Tally:
    """Counts of right and wrong answers, for each class and each of some steps."""

    def __init__(self) -> None:
        self.images = 0
        self.present: Any = 0  # (classes,)
        self.hits: Any = 0  # (steps, classes)
        self.claims: Any = 0  # (steps, classes)
        self.exact: Any = 0  # (steps,)

    def add(self, truth: Flags, answers: Flags) -> None:
        self.images += 1
        self.present += truth
        self.hits += answers & truth
        self.claims += answers
        self.exact += (answers == truth).all(axis=1)

    def shares(self, each: Flags | None) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The (steps, n) hits and (n,) totals of the shares whose mean is the balanced accuracy.

        They are the recalls. If `each` marks classes that are judged on their own, they are the recalls of those, and
        the shares of the other images that were rightly denied them.
        """
        hits, totals = self.hits, self.present
        if each is not None:
            absent = self.images - self.present
            hits = np.hstack([hits[:, each], (absent - self.claims + self.hits)[:, each]])
            totals = np.hstack([totals[each], absent[each]])
        return hits[:, totals > 0], totals[totals > 0]

    def curves(self, each: Flags | None) -> dict[str, list[float]]:
        return {
            "accuracy_by_fixation": (self.exact / self.images).tolist(),
            "balanced_accuracy_by_fixation": np.divide(*self.shares(each)).mean(axis=1).tolist(),
        }


class Scores:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._subjects = np.array([name != config.background for name in config.classes])
        self._stopped, self._whole, self._at_random = Tally(), Tally(), Tally()
        self._truths: list[Flags] = []
        self._rights: list[Flags] = []  # Whether each class was rightly named, or rightly denied.
        self._probs: list[NDArray[np.float32]] = []
        self._counts: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self._truths)

    def add(self, outcome: Outcome) -> bool:
        """Returns whether the answer was right."""
        case, prediction, beliefs, at_random = outcome
        truth, answer = np.zeros(len(self._subjects), bool), self._answers(prediction.probs[None])
        truth[list(case.labels)] = True
        self._stopped.add(truth, answer)
        self._whole.add(truth, self._answers(beliefs))
        if at_random is not None:
            self._at_random.add(truth, self._answers(at_random))
        self._truths.append(truth)
        self._rights.append(answer[0] == truth)
        self._probs.append(prediction.probs.copy())
        right = bool((answer == truth).all())
        self._counts.update(fixations=len(prediction.fixations), unfamiliar=int(not prediction.familiar))
        if case.boxes:
            in_box, in_view = reached(prediction, case.boxes)
            self._counts.update(boxed=1, in_box=int(in_box), in_view=int(in_view))
            self._counts["misjudged" if in_view else "unseen"] += not right
        return right

    def report(self) -> dict[str, Any]:
        truths, probs, counts = np.array(self._truths), np.array(self._probs), self._counts
        several = self._config.multilabel or bool((truths.sum(axis=1) > 1).any())
        each = self._subjects if several else None
        hits, totals = self._stopped.shares(each)
        per_class = [self._of_class(i, truths[:, i], probs[:, i]) for i in range(len(self._subjects))]
        judged = [row for row, subject in zip(per_class, self._subjects, strict=True) if subject]
        control = {"images": self._at_random.images}
        return {
            "images": len(self),
            "accuracy": float(self._stopped.exact[0] / len(self)),
            "balanced_accuracy": float(np.mean(hits / totals)),
            "balanced_accuracy_interval": metrics.mean_share_interval(hits, totals, self._correlations(each)),
            "auroc": _mean([row["auroc"] for row in (judged if several else per_class)]),
            "mean_average_precision": _mean([row["average_precision"] for row in judged]),
            "mean_fixations": counts["fixations"] / len(self),
            "unfamiliar": counts["unfamiliar"],
            **self._whole.curves(each),
            "random_fixations": control | self._at_random.curves(each) if control["images"] else None,
            "classes": list(self._config.classes),
            "per_class": per_class,
            "confusion": None if several else _confusion(truths.argmax(axis=1), probs.argmax(axis=1), len(per_class)),
            "flagged": self._flagged() if self._config.background else None,
            "subjects": self._subjects_reached() if counts["boxed"] else None,
        }

    def _correlations(self, each: Flags | None) -> NDArray[np.float64] | None:
        """Between the shares of `Tally.shares`. With several labels, one hard image can count against many."""
        if each is None:
            return None
        truths, rights = np.array(self._truths)[:, each], np.array(self._rights)[:, each]
        members = np.hstack([truths, ~truths])
        occurs = members.any(axis=0)
        return metrics.share_correlations(members[:, occurs], np.hstack([rights, rights])[:, occurs])

    def _answers(self, beliefs: NDArray[np.float32]) -> Flags:
        """(steps, classes): which classes each step names."""
        if not self._config.multilabel:
            return np.arange(len(self._subjects)) == beliefs.argmax(axis=1, keepdims=True)
        found = (beliefs >= PRESENT) & self._subjects
        return found | (~self._subjects & ~found.any(axis=1, keepdims=True))

    def _of_class(self, i: int, truth: Flags, scores: NDArray[np.float32]) -> dict[str, Any]:
        tally = self._stopped
        return {
            "class": self._config.classes[i],
            "images": int(tally.present[i]),
            "recall": _share(tally.hits[0, i], tally.present[i]),
            "precision": _share(tally.hits[0, i], tally.claims[0, i]),
            "auroc": _unless_nan(metrics.auroc(truth, scores)),
            "average_precision": _unless_nan(metrics.average_precision(truth, scores)),
        }

    def _flagged(self) -> dict[str, float | None]:
        """The job as pass or fail: an image is flagged if it is given any class but the background."""
        tally, i = self._stopped, int(self._subjects.argmin())
        clean, passed = tally.present[i], tally.hits[0, i]
        missed = tally.claims[0, i] - passed
        recall = _share(len(self) - clean - missed, len(self) - clean)
        return {"recall": recall, "false_alarms": _share(clean - passed, clean)}

    def _subjects_reached(self) -> dict[str, float]:
        counts = self._counts
        return {
            "images": counts["boxed"],
            "fixation_in_box": counts["in_box"] / counts["boxed"],
            "in_view": counts["in_view"] / counts["boxed"],
            "mistakes_unseen": counts["unseen"],
            "mistakes_misjudged": counts["misjudged"],
        }


def reached(prediction: Prediction, boxes: Sequence[Box]) -> tuple[bool, bool]:
    """Whether a fixation was in a box. And whether one was, or had a box's middle in its finest scale."""
    corners = np.array([box[:4] for box in boxes]).reshape(-1, 2, 2)
    offsets = abs(prediction.fixations[:, None] - corners.mean(axis=1))  # (fixations, boxes, 2)
    in_box = (offsets <= (corners[:, 1] - corners[:, 0]) / 2).all(axis=2).any()
    reach = prediction._config.window / 2 / (prediction._placement.scale if prediction._placement else 1)
    return bool(in_box), bool(in_box or (offsets <= reach).all(axis=2).any())


def _confusion(labels: NDArray[np.int64], answers: NDArray[np.int64], classes: int) -> list[list[int]]:
    return np.bincount(labels * classes + answers, minlength=classes**2).reshape(classes, classes).tolist()


# JSON has no NaN, so a figure that the images cannot give is None.


def _share(part: int, whole: int) -> float | None:
    return float(part / whole) if whole else None


def _unless_nan(value: float) -> float | None:
    return None if math.isnan(value) else value


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None
