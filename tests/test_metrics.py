import itertools

import numpy as np
import pytest

from fixcore import metrics


def test_scores_of_a_small_case():
    truth, scores = [0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]
    assert metrics.average_precision(truth, scores) == pytest.approx(5 / 6)
    assert metrics.auroc(truth, scores) == 0.75
    assert metrics.balanced_accuracy([0, 0, 0, 2], [0, 0, 1, 2]) == pytest.approx(5 / 6)


def test_ties_favour_no_order():
    for truth in itertools.permutations([1, 0, 0, 0]):
        assert (metrics.average_precision(truth, [0.5] * 4), metrics.auroc(truth, [0.5] * 4)) == (0.25, 0.5)


def test_the_mean_leaves_out_the_background_and_absent_classes():
    truth = np.array([[1, 0, 1, 0], [0, 1, 0, 0]], bool)
    scores = np.array([[0.9, 0.8, 0.1, 0.5], [0.1, 0.2, 0.9, 0.5]])
    assert metrics.mean_average_precision(truth, scores, skip=2) == 0.75


def test_intervals_cover_as_often_as_they_say():
    assert metrics.share_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    rng, totals, shares = np.random.default_rng(0), [38, 189], [0.85, 0.95]
    ends = np.array([metrics.mean_share_interval(rng.binomial(totals, shares), totals) for _ in range(2000)])
    assert 0.93 < np.mean((ends[:, 0] <= 0.9) & (ends[:, 1] >= 0.9)) < 0.97
