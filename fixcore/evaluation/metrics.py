"""Scores of a classifier, and how sure they are. Intervals are two-sided, at 95%."""

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike, NDArray

Interval = tuple[float, float]

TAIL = 0.025
_Z = NormalDist().inv_cdf(1 - TAIL)
# The correction for continuity, in hits of the rarest class. In simulations, a half widened more than was needed.
_CONTINUITY = 1 / 3


def balance(labels: NDArray[np.int64]) -> NDArray[np.float64]:
    """A weight for each example, under which every class counts alike."""
    return 1 / np.bincount(labels)[labels]


def balanced_accuracy(labels: ArrayLike, answers: ArrayLike) -> float:
    """The mean recall of the classes that occur in `labels`."""
    labels = np.asarray(labels)
    return float(np.average(labels == np.asarray(answers), weights=balance(labels)))


def average_precision(truth: ArrayLike, scores: ArrayLike) -> float:
    """The mean, over the positives, of the precision at each one's score. NaN if there are none."""
    truth, scores = np.asarray(truth, bool), np.asarray(scores)
    if not truth.any():
        return math.nan
    positives = np.sort(scores[truth])
    hits = len(positives) - np.searchsorted(positives, positives)
    return float(np.mean(hits / (len(scores) - np.searchsorted(np.sort(scores), positives))))


def mean_average_precision(truth: ArrayLike, scores: ArrayLike, skip: int | None = None) -> float:
    """Of (N, classes) arrays, over the classes that occur, but for the background's index `skip`."""
    columns = enumerate(zip(np.transpose(truth), np.transpose(scores), strict=True))
    each = [average_precision(present, column) for i, (present, column) in columns if i != skip and present.any()]
    return float(np.mean(each)) if each else math.nan


def auroc(truth: ArrayLike, scores: ArrayLike) -> float:
    """The chance that a positive outscores a negative, with ties as halves. NaN unless there are both."""
    truth, scores = np.asarray(truth, bool), np.asarray(scores)
    if truth.all() or not truth.any():
        return math.nan
    negatives = np.sort(scores[~truth])
    beaten = np.searchsorted(negatives, scores[truth], "left") + np.searchsorted(negatives, scores[truth], "right")
    return float(beaten.mean() / (2 * len(negatives)))


def mean_share_interval(hits: ArrayLike, totals: ArrayLike, correlations: ArrayLike | None = None) -> Interval:
    """For the mean of shares, such as the classes' recalls. They are independent, unless `correlations` are given.

    It is a score interval, as Wilson's is for one share: each end has the variance that the shares would have there.
    So a rare class that happened to be all right still counts as uncertain.
    """
    hits, totals = np.ravel(hits), np.ravel(totals)
    return _least_mean(hits, totals, correlations), 1 - _least_mean(totals - hits, totals, correlations)


def share_correlations(members: NDArray[np.bool_], right: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Between shares that count some of the same images. Both arrays are (images, shares).

    Few mistakes tell little, so each pair gets half a mistake more in common, as far as their images are the same.
    """
    counted = members.astype(np.float64)
    totals = counted.sum(axis=0)
    deviations = counted * (right - (counted * right).sum(axis=0) / totals)
    products = deviations.T @ deviations + 0.5 * (counted.T @ counted) / np.sqrt(np.outer(totals, totals))
    return products / np.sqrt(np.outer(products.diagonal(), products.diagonal()))


def _least_mean(hits: NDArray[np.int64], totals: NDArray[np.int64], correlations: ArrayLike | None) -> float:
    """The least mean that a score test does not reject, by bisection on the logarithm of its Lagrange multiplier."""
    observed = np.sum(hits / totals) - _CONTINUITY / totals.min()
    low, high = -20.0, 25.0
    for _ in range(32):
        middle = (low + high) / 2
        pull = math.exp(middle)
        # The likeliest shares among those with their sum.
        shares = np.minimum(2 * hits / (totals + pull + np.sqrt((totals - pull) ** 2 + 4 * pull * (totals - hits))), 1)
        # A share of one or two trials is 0 or 1 by chance, and seems not to vary. So it gets a trial at the mean.
        total = shares.sum()
        drawn = (totals * shares + total / len(shares)) / (totals + 1)
        errors = np.sqrt(np.maximum(shares * (1 - shares), drawn * (1 - drawn)) / totals)
        variance = errors @ errors if correlations is None else errors @ correlations @ errors
        if observed - total <= _Z * math.sqrt(max(variance, 0)):
            low = middle
        else:
            high = middle
    return float(total / len(shares))


def exact_interval(hits: int, total: int) -> Interval:
    """Clopper and Pearson's interval for a share, which holds for any number of trials."""
    return _least_share(hits, total), 1 - _least_share(total - hits, total)


def most_share(hits: int, total: int, chance: float) -> float:
    """The share at which this many hits or fewer have that `chance`."""
    return 1 - _least_share(total - hits, total, chance)


def _least_share(hits: int, total: int, chance: float = TAIL) -> float:
    """The share at which this many hits or more have that `chance`."""
    counts, low, high = np.arange(hits, total + 1), 0.0, 1.0
    ways = np.array([math.lgamma(total + 1) - math.lgamma(k + 1) - math.lgamma(total - k + 1) for k in counts])
    for _ in range(40):
        share = (low + high) / 2
        tail = np.exp(ways + counts * math.log(share) + (total - counts) * math.log1p(-share)).sum()
        low, high = (share, high) if tail < chance else (low, share)
    return low
