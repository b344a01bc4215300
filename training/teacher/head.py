"""The teacher's linear head, which is learned from images' labels by multiple-instance learning.

It gives each cell evidence for each class, and an image's logit is the log-sum-exp of its cells' evidence. So the one
cell that shows a sign can decide the image, and the head finds that cell without being told where it is.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fixcore.config import Config
from fixcore.training.clock import Clock
from fixcore.training.data.folds import FOLDS

NEVER = -20.0  # The evidence for the background: it is what remains when there is none for another class.
STEPS, BATCH_SIZE, RATE = 250, 24, 6e-3
BIAS_RATE = 0.12  # The bias has far to go: it must offset the largest of hundreds of cells.
LEAST_STEPS, FIT_SHARE = 25, 0.2  # Under a limit, a fit may take this share of the time that is left.
PRIOR = 12.0  # The weight of the L2 penalty, in examples.
LEARNED = 0.05  # A skill below this is a guess, and a difference below it is noise.
FAILED = 0.5  # A detector has failed if it has less than this share of the skill that the others' silence has.
COMPONENTS = 64
RIDGE = 0.5  # Added to each variance before whitening.


class Bag(NamedTuple):
    """One image. Its masks are (cells, classes), and None without boxes."""

    features: Tensor  # (rows, columns, width)
    inside: Tensor | None  # Where each class's evidence may come from,
    outside: Tensor | None  # and where its boxes say that there is none.


class Head(NamedTuple):
    weight: Tensor  # (width, classes)
    bias: Tensor  # (classes,)

    def __call__(self, features: Tensor) -> Tensor:
        """The (rows, columns, classes) evidence."""
        return features.float() @ self.weight + self.bias - math.log(features.shape[0] * features.shape[1])


class Readout(NamedTuple):
    """How evidence becomes an answer."""

    featureless: tuple[int, ...]  # The classes that have no evidence of their own, as the background has none.
    multilabel: bool

    @classmethod
    def of(cls, config: Config) -> "Readout":
        return cls((config.classes.index(config.background),) if config.background else (), config.multilabel)

    def foreground(self, classes: int) -> Tensor:
        return torch.tensor([i not in self.featureless for i in range(classes)])

    def logits(self, evidence: Tensor) -> Tensor:
        """From pooled (..., classes) evidence. A featureless class wins where there is none."""
        foreground = self.foreground(evidence.shape[-1]).to(evidence.device)
        absence = -evidence.where(foreground, NEVER).amax(dim=-1, keepdim=True) if self.multilabel else 0.0
        return evidence.where(foreground, absence)

    def beliefs(self, logits: Tensor) -> Tensor:
        return logits.sigmoid() if self.multilabel else logits.softmax(dim=-1)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The cross-entropy of each row of (..., classes) logits."""
        if self.multilabel:
            return F.binary_cross_entropy_with_logits(logits, targets.expand_as(logits), reduction="none").sum(dim=-1)
        return -(targets * logits.log_softmax(dim=-1)).sum(dim=-1)

    def skill(self, logits: Tensor, present: Tensor) -> float:
        """The share of a blind guess's cross-entropy that (N, classes) logits save, at their best temperature."""
        weights = balanced_weights(present)
        prior = (weights @ present).clamp(1e-6, 1 - 1e-6)
        guess = self.loss((prior.logit() if self.multilabel else prior.log()).expand_as(logits), present)
        tempered = self.loss(logits * torch.logspace(-1, 0.6, 17)[:, None, None], present)
        return max(0.0, 1 - float((tempered @ weights).min() / (guess @ weights)))


class Fit(NamedTuple):
    readout: Readout
    head: Head  # Learned from all the images.
    blind: list[Head]  # For each image, a head that was learned without it,
    logits: Tensor  # and the (N, classes) logits that it gives.


def balanced_weights(present: Tensor) -> Tensor:
    """From (N, classes) labels of 0 or 1: weights that sum to 1, and under which every class counts about alike."""
    weights = (present / present.sum(dim=0).clamp(min=1)).amax(dim=1)
    return weights / weights.sum()


def statistics(bags: Sequence[Bag]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The features' mean and deviation. Then, once standardised, their principal axes and the variances along them."""
    cells = [bag.features.flatten(0, 1) for bag in bags]
    sample = torch.cat([each[:: len(cells) * len(each) // 30_000 * 2 + 1] for each in cells]).float()
    mean, std = sample.mean(dim=0), sample.std(dim=0, correction=0)
    std = std + 0.01 * std.mean() + 1e-6
    variances, axes = torch.linalg.eigh(((sample - mean) / std).T.cov(correction=0))
    return mean, std, axes, variances.relu()


def principal_components(bags: Sequence[Bag]) -> Head:
    """The map to the features' main components, half whitened, with a mean variance of 1."""
    mean, std, axes, variances = statistics(bags)
    spread = variances[-COMPONENTS:].clamp(min=1e-6).sqrt()
    weight = axes[:, -COMPONENTS:] / (spread * spread.mean()).sqrt() / std[:, None]
    return Head(weight, -mean @ weight)


def fit_head(bags: Sequence[Bag], present: Tensor, folds: Tensor, readout: Readout, clock: Clock) -> Fit:
    """A cross-validated fit.

    With no background to measure evidence against, a softmax would give every class evidence, even one that is only
    the lack of the others: the scenery of its images. So each class then gets a detector of its own, against all the
    rest, and one that finds next to nothing is dropped.
    """
    if readout.featureless or readout.multilabel:
        heads = _learn(bags, present, folds, readout, clock)
    else:
        heads = _learn(bags, present, folds, Readout((), multilabel=True), clock)
        odds = math.log(present.shape[1] - 1)  # A detector met so many other images for each one of its own.
        heads = [head._replace(bias=head.bias + odds) for head in heads]
        readout = Readout(_failed_detectors(_blind_evidence(heads, bags, folds), present), multilabel=False)
    keep = readout.foreground(present.shape[1])
    heads = [Head(head.weight * keep, head.bias.where(keep, NEVER)) for head in heads]
    blind = [heads[fold] for fold in folds.tolist()]
    return Fit(readout, heads[FOLDS], blind, readout.logits(_blind_evidence(heads, bags, folds)))


def _blind_evidence(heads: list[Head], bags: Sequence[Bag], folds: Tensor) -> Tensor:
    """(N, classes), each from the head that left the image out."""
    maps = (heads[fold](bag.features) for bag, fold in zip(bags, folds.tolist(), strict=True))
    return torch.stack([each.logsumexp(dim=(0, 1)) for each in maps])


def _failed_detectors(evidence: Tensor, present: Tensor) -> tuple[int, ...]:
    """The classes that their own evidence tells far less well than the silence of the other detectors does."""
    failed, classes = list[int](), present.shape[1]
    for i in range(classes):
        others = [j for j in range(classes) if j != i and j not in failed]
        if others:
            own = _detector_skill(evidence[:, i], present[:, i] == 1)
            silence = _detector_skill(-evidence[:, others].amax(dim=1), present[:, i] == 1)
            if silence > LEARNED and own < FAILED * silence:
                failed.append(i)
    return tuple(failed)


def _detector_skill(scores: Tensor, own: Tensor) -> float:
    """Of (N,) scores that should be higher for the images of one class than for the rest."""
    if own.all() or not own.any():
        return 0.0
    centred = scores - (scores[own].mean() + scores[~own].mean()) / 2
    return Readout((), False).skill(F.pad(centred[:, None], (1, 0)), F.one_hot(own.long()).float())


def _learn(bags: Sequence[Bag], present: Tensor, folds: Tensor, readout: Readout, clock: Clock) -> list[Head]:
    """A head without each fold, and last one from all the images. They learn at once, as the columns of one matrix."""
    (count, classes), generator = present.shape, torch.Generator().manual_seed(0)
    mean, std, axes, variances = statistics(bags)
    whiten = axes * ((1 + RIDGE) / (variances + RIDGE)).sqrt() @ axes.T / std[:, None]
    shape = (FOLDS + 1, classes)
    weight, bias = torch.zeros(len(mean), math.prod(shape), requires_grad=True), torch.zeros(shape, requires_grad=True)

    def unwhitened() -> Head:
        raw = whiten @ weight
        return Head(raw, bias.flatten() - mean @ raw)

    optimizer = torch.optim.Adam([{"params": [weight], "lr": RATE}, {"params": [bias], "lr": BIAS_RATE}])
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, 2 - 2 * step / STEPS))
    for _ in clock.track(range(STEPS), "Fitting the teacher", FIT_SHARE, least=LEAST_STEPS, unit="steps"):
        heads, rows = unwhitened(), balanced_weights(present).multinomial(BATCH_SIZE, True, generator=generator)
        found, stray = map(torch.stack, zip(*(_pooled(heads, bags[i], shape) for i in rows.tolist()), strict=True))
        errors = readout.loss(readout.logits(found), present[rows, None])
        loss = (errors + stray.sum(dim=2)) * (folds[rows, None] != torch.arange(FOLDS + 1))
        optimizer.zero_grad()
        (loss.sum() / BATCH_SIZE + PRIOR / max(count, 200) * weight.square().sum()).backward()
        optimizer.step()
        schedule.step()

    weights, biases = (tensor.detach().unflatten(-1, shape) for tensor in unwhitened())
    return [Head(weights[:, fold], biases[fold]) for fold in range(FOLDS + 1)]


def _pooled(heads: Head, bag: Bag, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Every head's logits for an image, and its penalty for evidence that lies outside the boxes."""
    evidence = heads(bag.features).view(-1, *shape)
    if bag.inside is None or bag.outside is None:
        return evidence.logsumexp(dim=0), torch.zeros(shape)
    masks = bag.inside, bag.outside
    found, stray = (evidence.masked_fill(~mask[:, None], -1e4).logsumexp(dim=0) for mask in masks)
    return found, F.softplus(stray)
