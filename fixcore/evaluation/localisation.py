"""Where a model looked and what it found, against the true boxes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fixcore.datasets import Box
from fixcore.results import Finding, Prediction

MARGIN = 8  # The pixels by which a true box is grown, to tell whether a finding's point lies in it.


class Located(NamedTuple):
    """How one image's boxes of one class were met."""

    fixation_in_box: bool
    first_finding_in_box: bool  # Whatever its label.
    boxes: int
    overlaps: list[float]  # The intersection over union of each box that a finding of the class has claimed.


def locate(prediction: Prediction, label: str, boxes: Sequence[Box]) -> Located:
    """The strongest finding chooses first, and claims one box."""
    findings, free, overlaps = prediction.findings, list(boxes), []
    for finding in findings:
        if finding.label == label and (hit := [box for box in free if points_at(finding, box)]):
            free.remove(best := max(hit, key=lambda box: overlap(finding, box)))
            overlaps.append(overlap(finding, best))
    is_first = bool(findings) and any(points_at(findings[0], box) for box in boxes)
    return Located(reached(prediction, boxes)[0], is_first, len(boxes), overlaps)


def summary(located: Sequence[Located], findings: int) -> dict[str, float | None]:
    """Of one class, which had so many `findings` where it is known what they should be."""
    overlaps = [value for one in located for value in one.overlaps]
    fractions = {
        "fixation_in_box": (sum(one.fixation_in_box for one in located), len(located)),
        "first_finding_in_box": (sum(one.first_finding_in_box for one in located), len(located)),
        "finding_recall": (len(overlaps), sum(one.boxes for one in located)),
        "finding_precision": (len(overlaps), findings if located else 0),
        "finding_iou": (sum(overlaps), len(overlaps)),
    }
    return {name: part / whole if whole else None for name, (part, whole) in fractions.items()}


def points_at(finding: Finding, box: Box) -> bool:
    return box.x0 - MARGIN <= finding.x <= box.x1 + MARGIN and box.y0 - MARGIN <= finding.y <= box.y1 + MARGIN


def overlap(finding: Finding, box: Box) -> float:
    """Their intersection over their union."""
    x0, y0, x1, y1 = finding.box
    shared = max(min(x1, box.x1) - max(x0, box.x0), 0) * max(min(y1, box.y1) - max(y0, box.y0), 0)
    union = (x1 - x0) * (y1 - y0) + (box.x1 - box.x0) * (box.y1 - box.y0) - shared
    return shared / union if union else 0.0


def reached(prediction: Prediction, boxes: Sequence[Box]) -> tuple[bool, bool]:
    """Whether a fixation was in a box, and whether a box was in view: that, or its middle was in the finest scale."""
    corners = np.array([box[:4] for box in boxes]).reshape(-1, 2, 2)
    offsets = abs(prediction.fixations[:, None] - corners.mean(axis=1))  # (fixations, boxes, 2)
    in_box = (offsets <= (corners[:, 1] - corners[:, 0]) / 2).all(axis=2).any()
    reach = prediction._config.window / 2 / (prediction._placement.scale if prediction._placement else 1)
    return bool(in_box), bool(in_box or (offsets <= reach).all(axis=2).any())
