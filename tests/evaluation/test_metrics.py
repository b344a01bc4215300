import itertools

import numpy as np
import pytest

from fixcore.evaluation import metrics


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


def intervals(totals, recalls, draws, rng):
    hits, repeats = np.unique(rng.binomial(totals, recalls, (draws, len(totals))), axis=0, return_counts=True)
    return np.repeat([metrics.mean_share_interval(row, totals) for row in hits], repeats, axis=0)


def coverage(ends, truth):
    return np.mean((ends[:, 0] <= truth) & (truth <= ends[:, 1]))


CLASS_SIZES = [[1, 100], [3, 200], [5, 200], [10, 500], [38, 189], [3, 3], [4, 8, 30, 200], [5] + [50] * 9, [2] * 20]


@pytest.mark.parametrize("totals", CLASS_SIZES, ids=str)
def test_the_interval_of_balanced_accuracy_holds_however_rare_a_class_is(totals):
    """With 400 draws, a true coverage of 95% shows as less than 91.5% once in a thousand times."""
    rng, totals, found = np.random.default_rng(0), np.array(totals), []
    for rare, common in [(0.1, 0.98), (0.5, 0.7), (0.7, 0.98), (0.85, 0.9), (0.95, 0.98)]:
        recalls = np.where(totals == totals.min(), rare, common)
        found.append(coverage(intervals(totals, recalls, 400, rng), recalls.mean()))
    assert min(found) >= 0.915 and np.mean(found) >= 0.95


@pytest.mark.parametrize(("totals", "most"), [([400, 400], 1.08), ([38, 189], 1.2), ([20] * 10, 1.1), ([5, 200], 1.2)])
def test_it_is_little_wider_than_the_spread_of_the_estimate(totals, most):
    ends = intervals(totals, 0.8, 200, np.random.default_rng(0))
    deviation = np.sqrt(np.sum(0.8 * 0.2 / np.array(totals))) / len(totals)
    assert np.diff(ends).mean() < most * 2 * 1.96 * deviation


@pytest.mark.parametrize("hits", [[0, 0], [3, 200], [0, 200], [2, 150]])
def test_it_holds_its_estimate_and_stays_in_range(hits):
    low, high = metrics.mean_share_interval(hits, [3, 200])
    assert 0 <= low <= np.mean(np.divide(hits, [3, 200])) <= high <= 1 and high - low > 0.1


def test_one_share_has_wilsons_interval_but_for_the_correction():
    """Wilson's is 0.2553 to 0.3662, and with a correction of half a hit 0.2535 to 0.3682. Ours is a third."""
    assert metrics.mean_share_interval([81], [263]) == pytest.approx((0.2541, 0.3675), abs=1e-4)


def test_the_exact_interval():
    assert metrics.exact_interval(81, 263) == pytest.approx((0.2527, 0.3676), abs=1e-4)
    assert metrics.exact_interval(0, 20) == pytest.approx((0, 1 - 0.025**0.05))
