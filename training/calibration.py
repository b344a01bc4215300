"""What is fitted once the weights are learned: each class's bias, the stop's thresholds, and what is familiar."""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from fixcore.training.evaluate import Episodes

# 0.5 to 0.9999, evenly spaced in the logarithm of the doubt, then a value that no confidence reaches.
THRESHOLDS = np.append(np.round(1 - np.geomspace(0.5, 1e-4, 60), 5), 2.0)

SHRINKAGE = 0.002  # A few hundred images cannot fix a covariance of some hundred features.
FOLDS = 5
MARGIN = 1.5  # On the squared distance within which nearly all unseen images fell.
NOISE_DIRECTIONS, NOISE_STRETCH = 6, 6.0


def label_shifts(logits: Tensor, labels: Tensor) -> Tensor:
    """What to add to each class's logit for the least log loss on (N, classes), under a unit normal prior.

    Training draws the classes alike, which leaves it too ready to find the rare ones.
    """
    high = torch.full_like(logits[0], len(logits))
    low = -high
    for _ in range(40):  # Bisection on the gradient, which rises with the shift.
        shifts = (low + high) / 2
        past = ((logits + shifts).sigmoid() - labels).sum(dim=0) + shifts > 0
        low, high = torch.where(past, low, shifts), torch.where(past, shifts, high)
    return shifts


def calibrate_stop(
    episodes: Episodes, budget: int, tolerance: float, few: bool = False, trusted: float = 1.0
) -> tuple[float, ...]:
    """Each step's threshold: those that make the fewest fixations and lose at most `tolerance` of the accuracy.

    A set of `few` weighs its classes alike. It cannot show that a low threshold is safe: none is below 1 - N / 4000,
    or below the `trusted` confidence if that is less.
    """
    episodes = replace(episodes, stops=torch.zeros_like(episodes.stops))
    candidates = THRESHOLDS[min(1 - len(episodes.labels) / 4000, trusted) <= THRESHOLDS] if few else THRESHOLDS
    floor = episodes.mean(episodes.correct[:, budget - 1], few) - tolerance
    best, fewest = [candidates[-1]] * episodes.logits.shape[1], float(budget)
    for price in np.geomspace(1e-4, 0.2, 40):  # Of a fixation, in errors.
        thresholds = _thresholds_at(price, episodes, candidates, episodes.weights(few))
        correct, fixations = episodes.stopped(budget, thresholds)
        if episodes.mean(correct, few) >= floor and fixations.mean() < fewest:
            best, fewest = thresholds, fixations.mean()
    return tuple(map(float, best))


def _thresholds_at(price: float, episodes: Episodes, candidates: NDArray[Any], weights: NDArray[Any]) -> list[float]:
    """Backward induction: at each step, weigh the errors of stopping now against the cost of going on."""
    thresholds: list[float] = []
    cost = 1.0 - episodes.correct[:, -1]
    for t in reversed(range(episodes.logits.shape[1] - 1)):
        confidence, stop, go_on = episodes.confidence[:, t], 1.0 - episodes.correct[:, t], cost + price
        savings = (confidence >= candidates[:, None]) @ ((go_on - stop) * weights)
        thresholds.insert(0, candidates[::-1][savings[::-1].argmax()])  # Among equals, the most cautious.
        cost = np.where(confidence >= thresholds[0], stop, go_on)
    return [*thresholds, thresholds[-1]]  # The last step stops anyway: its threshold only names the reason.


def fit_familiarity(trained: Tensor, held_out: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The W and b under which |W f + b|² is at most 1 for nearly all new images. Each argument is (any, F) features.

    The scale comes from distances to whitenings that were fitted without the image, as that of a new one will be.
    """

    def distances(features: Tensor, fitted_on: Tensor) -> Tensor:
        return ((features - fitted_on.mean(dim=0)) @ _whitening(fitted_on, noise).T).square().sum(dim=1)

    trained, noise, folds = trained.double(), noise.double(), trained.double().tensor_split(min(FOLDS, len(trained)))
    unseen = torch.cat([distances(fold, torch.cat(folds[:i] + folds[i + 1 :])) for i, fold in enumerate(folds)])
    limit = MARGIN * max(float(unseen.quantile(0.95)), float(distances(held_out.double(), trained).quantile(0.95)), 1)
    weight = _whitening(trained, noise) / limit**0.5
    return weight.float(), -(weight @ trained.mean(dim=0)).float()


def noise_frames(width: int, height: int) -> Tensor:
    """(N, 3, height, width): grey and coloured noise, from faint to strong, on grounds from dark to light."""
    grain = torch.randn(3, height, width, generator=torch.Generator().manual_seed(0))
    kinds = product((grain, grain[:1].expand_as(grain)), (64, 128, 192), (6, 24, 96))
    return torch.stack([(level + spread * each).clamp(0, 255).byte() for each, level, spread in kinds])


def _whitening(features: Tensor, noise: Tensor) -> Tensor:
    """It is stretched in the few directions that lead to noise, which would be lost among all the others."""
    covariance = torch.atleast_2d(features.T.cov(correction=0))
    variances = covariance.diagonal()
    # The floor is for channels that never fire, and keeps the engines' rounding from counting.
    floor = 0.1 * variances.mean() + 1e-4 * features.square().mean() + 1e-12
    values, vectors = torch.linalg.eigh(covariance + SHRINKAGE * (variances + floor).diag())
    weight = (vectors / values.sqrt()).T
    toward = torch.linalg.svd(F.normalize((noise - features.mean(dim=0)) @ weight.T)).Vh[:NOISE_DIRECTIONS]
    return weight + (NOISE_STRETCH - 1) * toward.T @ toward @ weight
