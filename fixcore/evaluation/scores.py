"""The figures of an evaluation, from each image's outcome."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fixcore.config import Config
from fixcore.datasets import Box
from fixcore.evaluation import localisation, metrics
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

    def __init__(self, config: Config, flag: Sequence[str] = ()) -> None:
        """The classes to `flag` are all but the background, unless they are given."""
        self._config = config
        self._subjects = np.array([name != config.background for name in config.classes])
        self._flag = np.isin(config.classes, flag) if flag else self._subjects
        self._has_alarm = bool(flag or config.background)
        self._truths: list[Flags] = []  # (classes,)
        self._probs: list[NDArray[np.float32]] = []  # (classes,), under the chosen stop
        self._by_fixation: list[Flags] = []  # (budget, classes): the classes named, never stopping
        self._at_random: dict[int, Flags] = {}  # The same with random fixations, for some of the images.
        self._fixations = self._unfamiliar = 0
        self._boxed: list[
            tuple[bool, ...]
        ] = []  # A fixation in a box, a box in view, the first finding in one, and right.
        self._located: dict[str, list[localisation.Located]] = {name: [] for name in config.classes}
        self._findings = Counter[str]()  # Of each class, in the images where it is known whether they are true.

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
        self._locate(case, prediction, right)
        return right

    def _locate(self, case: Case, prediction: Prediction, right: bool) -> None:
        names, unboxed = [self._config.classes[label] for label in case.labels], set()
        for name in names:
            # A box that names none of the image's classes counts for each of them.
            if own := [box for box in case.boxes if box.label == name or box.label not in names]:
                self._located[name].append(localisation.locate(prediction, name, own))
            else:
                unboxed.add(name)
        self._findings.update(finding.label for finding in prediction.findings if finding.label not in unboxed)
        if case.boxes:
            first = localisation.locate(prediction, "", case.boxes).first_finding_in_box
            self._boxed.append((*localisation.reached(prediction, case.boxes), first, right))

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
            "flag": [name for name, on in zip(self._config.classes, self._flag, strict=True) if on and self._has_alarm],
            "flagged": self._flagged(truths, answers) if self._has_alarm else None,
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
        name = self._config.classes[i]
        return {
            "class": name,
            "images": int(truth.sum()),
            "recall": _share(named[truth]),
            "precision": _share(truth[named]),
            "auroc": _unless_nan(metrics.auroc(truth, scores)),
            "average_precision": _unless_nan(metrics.average_precision(truth, scores)),
            **localisation.summary(self._located[name], self._findings[name]),
        }

    def _flagged(self, truths: Flags, answers: Flags) -> dict[str, float | None]:
        """The job as an alarm."""
        wanted, flagged = truths @ self._flag, answers @ self._flag
        return {"recall": _share(flagged[wanted]), "false_alarms": _share(flagged[~wanted])}

    def _subjects_reached(self) -> dict[str, float | None]:
        in_box, in_view, first, right = np.array(self._boxed).T
        return {
            "images": len(self._boxed),
            "fixation_in_box": _share(in_box),
            "in_view": _share(in_view),
            "first_finding_in_box": _share(first),
            "mistakes_unseen": int((~right & ~in_view).sum()),
            "mistakes_misjudged": int((~right & in_view).sum()),
        }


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
