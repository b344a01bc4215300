"""Scores of a classifier, and how sure they are. Intervals are two-sided, at 95%."""

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike, NDArray

Interval = tuple[float, float]

TAIL = 0.025
_Z = NormalDist().inv_cdf(1 - TAIL)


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


def mean_share_interval(hits: ArrayLike, totals: ArrayLike) -> Interval:
    """For the mean of independent shares: Wald's, after two hits and two misses are spread over them."""
    hits, totals = np.ravel(hits), np.ravel(totals)
    mean, count = float(np.mean(hits / totals)), len(totals)
    padded = totals + 4 / count
    shares = (hits + 2 / count) / padded
    spread = _Z * math.sqrt(np.sum(shares * (1 - shares) / padded)) / count
    return float(np.clip(shares.mean() - spread, 0, mean)), float(np.clip(shares.mean() + spread, mean, 1))


def exact_interval(hits: int, total: int) -> Interval:
    """Clopper and Pearson's interval for a share, which holds for any number of trials."""
    return _least_share(hits, total), 1 - _least_share(total - hits, total)


def _least_share(hits: int, total: int) -> float:
    """The share at which this many hits or more have the probability `TAIL`."""
    counts, low, high = np.arange(hits, total + 1), 0.0, 1.0
    ways = np.array([math.lgamma(total + 1) - math.lgamma(k + 1) - math.lgamma(total - k + 1) for k in counts])
    for _ in range(40):
        share = (low + high) / 2
        tail = np.exp(ways + counts * math.log(share) + (total - counts) * math.log1p(-share)).sum()
        low, high = (share, high) if tail < TAIL else (low, share)
    return low
