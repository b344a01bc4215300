"""The figures of an evaluation, on outcomes whose answers are known."""

import numpy as np
import pytest

from fixcore.config import Config
from fixcore.datasets import Box
from fixcore.evaluation.scores import Case, Outcome, Scores
from fixcore.results import Prediction

CLASSES = ("dent", "good", "rust")


def report(config, rows):
    """Each row has the true labels, the probabilities, and perhaps a box. The one fixation is at (50, 50)."""
    scores = Scores(config)
    for labels, probs, *boxes in rows:
        prediction = Prediction(np.float32([probs]), np.float32([[50, 50]]), "budget", True, config, None)
        scores.add(Outcome(Case("", None, labels, boxes), prediction, prediction.beliefs, None))
    return scores.report()


def column(found, key):
    return [row[key] for row in found["per_class"]]


def test_one_label_an_image():
    found = report(
        Config(CLASSES, "good", size=20),
        [
            ((0,), (0.8, 0.1, 0.1), Box(40, 40, 90, 90)),
            ((0,), (0.1, 0.2, 0.7), Box(54, 54, 58, 58)),  # In view, though the fixation is not in it.
            ((0,), (0.3, 0.6, 0.1), Box(0, 0, 9, 9)),
            ((1,), (0.2, 0.7, 0.1)),
        ],
    )
    assert (found["accuracy"], found["balanced_accuracy"]) == pytest.approx((0.5, 2 / 3))
    assert found["balanced_accuracy_interval"][0] < 2 / 3 < found["balanced_accuracy_interval"][1]
    assert found["confusion"] == [[1, 1, 1], [0, 1, 0], [0, 0, 0]]
    assert (column(found, "recall"), column(found, "precision")) == ([1 / 3, 1, None], [1, 0.5, 0])
    assert found["auroc"] == pytest.approx((2 / 3 + 1) / 2)
    assert found["flagged"] == {"recall": 2 / 3, "false_alarms": 0}
    assert list(found["subjects"].values()) == [3, 1 / 3, 2 / 3, 2 / 3, 1, 1]


def test_each_class_has_its_own_share_of_fixations_in_a_box():
    hit, missed, probs = (40, 40, 90, 90), (0, 0, 9, 9), (0.8, 0.1, 0.1)
    found = report(
        Config(CLASSES, "good", multilabel=True),
        [
            ((0,), probs, Box(*hit)),
            ((0,), probs, Box(*missed)),
            ((0, 2), probs, Box(*hit, "dent"), Box(*missed, "rust")),  # The dent's box does not count for the rust.
            ((0,), probs),
            ((1,), probs),
        ],
    )
    assert found["subjects"]["fixation_in_box"] == 2 / 3
    assert column(found, "fixation_in_box") == [2 / 3, None, 0]


def test_several_labels_an_image():
    found = report(
        Config(CLASSES, "good", multilabel=True),
        [
            ((0, 2), (0.9, 0.9, 0.6)),
            ((0, 2), (0.8, 0.1, 0.2)),
            ((1,), (0.1, 0.1, 0.4)),
            ((1,), (0.7, 0.9, 0.1)),
        ],
    )
    assert found["accuracy"] == 0.5 and found["confusion"] is None
    assert (column(found, "recall"), column(found, "precision")) == ([1, 0.5, 0.5], [2 / 3, 1, 1])
    assert found["balanced_accuracy"] == found["balanced_accuracy_by_fixation"][0] == 0.75
    assert found["mean_average_precision"] == pytest.approx((1 + 5 / 6) / 2)
    assert found["flagged"] == {"recall": 1, "false_alarms": 0.5}


@pytest.mark.parametrize(("prevalence", "together"), [(0.04, False), (0.04, True), (0.3, True)])
def test_the_interval_holds_with_several_labels(prevalence, together):
    """Labels that come `together`, and fail together, are little more evidence than one label."""
    config, rng = Config(classes=tuple("abcdef"), multilabel=True), np.random.default_rng(0)
    recall, specificity, covered = 0.8, 0.95, []
    for _ in range(150):
        draws = np.broadcast_to(rng.random((2, 80, 1 if together else 6)), (2, 80, 6))
        truths = draws[0] < prevalence
        truths[0] = True  # So that every class occurs.
        named = np.where(truths, draws[1] < recall, draws[1] >= specificity)
        scores = Scores(config)
        for truth, beliefs in zip(truths, named[:, None].astype(np.float32), strict=True):
            prediction = Prediction(beliefs, np.zeros((1, 2), np.float32), "budget", True, config, None)
            scores.add(Outcome(Case("", None, tuple(np.flatnonzero(truth))), prediction, beliefs, None))
        low, high = scores.report()["balanced_accuracy_interval"]
        covered.append(low <= (recall + specificity) / 2 <= high)
    assert np.mean(covered) >= 0.93
