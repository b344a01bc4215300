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


@pytest.mark.parametrize(("totals", "shares"), [([38, 189], [0.85, 0.95]), ([20] * 10, [0.8] * 2 + [0.98] * 8)])
def test_the_interval_of_a_mean_covers_as_often_as_it_says(totals, shares):
    rng, mean = np.random.default_rng(0), np.mean(shares)
    ends = np.array([metrics.mean_share_interval(rng.binomial(totals, shares), totals) for _ in range(2000)])
    assert 0.93 < np.mean((ends[:, 0] <= mean) & (mean <= ends[:, 1])) < 0.975


def test_the_exact_interval():
    assert metrics.exact_interval(81, 263) == pytest.approx((0.2527, 0.3676), abs=1e-4)
    assert metrics.exact_interval(0, 20) == pytest.approx((0, 1 - 0.025**0.05))
