"""Choosing the shift at which a recall, or a rate of false alarms, can be promised on new images.

Errors of one kind only fall as the shift moves one way. The chosen shift is the first at which they are so few that a
model over the allowed rate would show as few in at most 5% of samples. That is a binomial tolerance limit, and it holds
for any distribution of the scores (Wilks, 1941).

Images of one group, such as a clip's frames, may all fail together. So a group counts as one trial, which fails by
the share of its images that do.
"""

import math
import warnings
from collections.abc import Hashable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fixcore._utils.text import counted
from fixcore.errors import FixcoreError
from fixcore.evaluation.metrics import exact_interval, most_share

CONFIDENCE = 0.95
PER_LOGIT = 64  # The shifts that are tried.
SHIFTS = np.arange(-40, 40, 1 / PER_LOGIT)  # In logits. A larger shift flags more images.

Rate = Literal["recall", "false_alarms"]


class Trials(NamedTuple):
    """The images that should be flagged, or those that should not."""

    flags: NDArray[np.bool_]  # (images, shifts)
    groups: Sequence[Hashable]  # Of each image.

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(set(self.groups))

    def weights(self) -> NDArray[np.float64]:
        """Each image's share of its group."""
        numbers = {group: i for i, group in enumerate(dict.fromkeys(self.groups))}
        own = [numbers[group] for group in self.groups]
        return 1 / np.bincount(own)[own]

    def rate(self, shift: int) -> dict[str, Any]:
        hits = round(float(self.weights() @ self.flags[:, shift]), 9)
        interval = exact_interval(math.floor(hits), self.count)[0], exact_interval(math.ceil(hits), self.count)[1]
        counts = {"flagged": int(self.flags[:, shift].sum()), "images": len(self.flags), "groups": self.count}
        return counts | {"rate": hits / self.count, "interval": interval}


def choose_point(positives: Trials, negatives: Trials, rate: Rate, target: float) -> dict[str, Any]:
    """The operating point at which the `rate` meets its target, as a model file records it."""
    if rate == "recall":
        bounded, allowed, order = positives, 1 - target, np.arange(len(SHIFTS))
        errors, costs = ~positives.flags, ~negatives.flags
    else:
        bounded, allowed, order = negatives, target, np.arange(len(SHIFTS))[::-1]
        errors, costs = negatives.flags[:, order], positives.flags[:, order]
    # Early stopping may bring an error back, so an image counts as wrong up to the last shift at which it is.
    mended_at, spoiled_at = (np.logical_or.accumulate(each[:, ::-1], axis=1).sum(axis=1) for each in (errors, costs))

    tolerated = _tolerated_errors(bounded.count, allowed)
    ranked = np.argsort(-mended_at)
    left_wrong = np.cumsum(bounded.weights()[ranked]).round(9) <= max(tolerated, 0)
    least = int(mended_at[ranked][~left_wrong][0])
    if least == len(SHIFTS):
        raise FixcoreError("no shift of the model gets that many of these images right: it is too sure of its errors")
    # Going half way to the next image that changes is safer on new images, and changes none of these.
    changes = np.concatenate([mended_at, spoiled_at])
    following = min(changes[changes > least], default=min(least + PER_LOGIT, len(SHIFTS)))
    chosen = int(order[(least + following) // 2])

    bound = most_share(max(tolerated, 0), bounded.count, 1 - CONFIDENCE)
    needed = math.ceil(math.log(1 - CONFIDENCE) / math.log1p(-allowed))
    promised = 1 - bound if rate == "recall" else bound
    if tolerated < 0:
        warnings.warn(_too_few(bounded, rate, target, needed, promised), stacklevel=2)
    return {
        f"target_{rate}": target,
        f"promised_{rate}": promised,
        "confidence": CONFIDENCE,
        "needed": needed,
        "shift": float(SHIFTS[chosen]),
        "recall": positives.rate(chosen),
        "false_alarms": negatives.rate(chosen),
    }


def _tolerated_errors(trials: int, allowed: float) -> int:
    """The most errors that still show a rate to be within the `allowed` one, or -1 if not even none would."""
    low, high = -1, trials  # The first is tolerated, and the second is not.
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if most_share(middle, trials, 1 - CONFIDENCE) <= allowed else (low, middle)
    return low


def _too_few(trials: Trials, rate: Rate, target: float, needed: int, promised: float) -> str:
    unit = "image" if trials.count == len(trials.flags) else "group"
    goal, kind, done = "a recall", "to flag", "Flagging them all promises"
    if rate == "false_alarms":
        goal, kind, done = "a rate of false alarms", "not to flag", "Flagging none of them promises at most"
    return (
        f"the data are too few: {goal} of {100 * target:.4g}% takes {counted(needed, unit)} {kind}, and there"
        f" {'is' if trials.count == 1 else 'are'} {trials.count:,}. {done} {promised:.1%}"
    )
