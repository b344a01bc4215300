"""Stop thresholds: the fewest fixations that keep the accuracy within a tolerance."""

import numpy as np
from numpy.typing import NDArray

# 0.5 to 0.9999, evenly spaced in the logarithm of the doubt, then a value that no confidence reaches.
_CANDIDATES = np.append(np.round(1 - np.geomspace(0.5, 1e-4, 60), 5), 2.0)

Weights = NDArray[np.float64] | None


def calibrate(
    confidence: NDArray[np.float32],
    correct: NDArray[np.bool_],
    fixations: int,
    tolerance: float,
    weights: Weights = None,
) -> tuple[float, ...]:
    """A threshold for each step, from (N, cache_length) episodes that never stopped.

    Each price of a fixation, in errors, has its best thresholds. This takes those that make the fewest
    fixations within the usual budget of `fixations`, and lose at most `tolerance` of the accuracy there.
    `weights` balance the classes of a finite set. Its few episodes cannot show that a low threshold is safe, so
    none is tried below 1 - N / 4000.
    """
    candidates = _CANDIDATES if weights is None else _CANDIDATES[1 - len(weights) / 4000 <= _CANDIDATES]
    floor = np.average(correct[:, fixations - 1], weights=weights) - tolerance
    best, fewest = np.full(confidence.shape[1], _CANDIDATES[-1]), float(fixations)
    for price in np.geomspace(1e-4, 0.2, 40):
        thresholds = _best_at_price(confidence, correct, price, candidates, weights)
        accuracy, steps = outcome(confidence[:, :fixations], correct[:, :fixations], thresholds[:fixations], weights)
        if accuracy >= floor and steps < fewest:
            best, fewest = thresholds, steps
    return tuple(best.tolist())


def outcome(
    confidence: NDArray[np.float32],
    correct: NDArray[np.bool_],
    thresholds: NDArray[np.float64],
    weights: Weights = None,
) -> tuple[float, float]:
    """The accuracy and the mean number of fixations, had these episodes stopped at `thresholds`."""
    last = first_stop(confidence >= thresholds)
    return float(np.average(correct[np.arange(len(last)), last], weights=weights)), float(last.mean() + 1)


def first_stop(stops: NDArray[np.bool_]) -> NDArray[np.intp]:
    """The step at which each of (N, T) episodes ends."""
    return np.where(stops.any(axis=1), stops.argmax(axis=1), stops.shape[1] - 1)


def _best_at_price(
    confidence: NDArray[np.float32],
    correct: NDArray[np.bool_],
    price: float,
    candidates: NDArray[np.float64],
    weights: Weights,
) -> NDArray[np.float64]:
    """Backward induction: at each step, weigh the errors of stopping now against the cost of going on."""
    thresholds = np.empty(confidence.shape[1])
    cost = 1.0 - correct[:, -1]
    for t in reversed(range(confidence.shape[1] - 1)):
        stop, go_on = 1.0 - correct[:, t], cost + price
        savings = (confidence[:, t] >= candidates[:, None]) @ ((go_on - stop) * (1 if weights is None else weights))
        thresholds[t] = candidates[::-1][savings[::-1].argmax()]  # Among equals, the most cautious.
        cost = np.where(confidence[:, t] >= thresholds[t], stop, go_on)
    thresholds[-1] = thresholds[-2]  # The last step stops anyway: its threshold only names the reason.
    return thresholds
