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

NEVER = -20.0  # The evidence for the background: it is what remains when there is none for another class.
FOLDS = 4
STEPS, BATCH_SIZE, RATE = 250, 24, 6e-3
BIAS_RATE = 0.12  # The bias has far to go: it must offset the largest of hundreds of cells.
LEAST_STEPS, FIT_SHARE = 25, 0.2  # Under a limit, a fit may take this share of the time that is left.
PRIOR = 12.0  # The weight of the L2 penalty, in examples.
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

    background: int | None
    multilabel: bool

    @classmethod
    def of(cls, config: Config) -> "Readout":
        return cls(config.classes.index(config.background) if config.background else None, config.multilabel)

    def foreground(self, classes: int) -> Tensor:
        return torch.arange(classes) != (-1 if self.background is None else self.background)

    def logits(self, evidence: Tensor) -> Tensor:
        """From pooled (..., classes) evidence. The background wins where there is none."""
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


def fit_heads(
    bags: Sequence[Bag], present: Tensor, folds: Tensor, readouts: Sequence[Readout], clock: Clock
) -> list[Fit]:
    """A cross-validated fit for each readout. All the heads learn at once, as the columns of one matrix."""
    (count, classes), generator = present.shape, torch.Generator().manual_seed(0)
    mean, std, axes, variances = statistics(bags)
    whiten = axes * ((1 + RIDGE) / (variances + RIDGE)).sqrt() @ axes.T / std[:, None]
    shape = (len(readouts), FOLDS + 1, classes)  # The last of the folds leaves nothing out.
    weight, bias = torch.zeros(len(mean), math.prod(shape), requires_grad=True), torch.zeros(shape, requires_grad=True)

    def unwhitened() -> Head:
        raw = whiten @ weight
        return Head(raw, bias.flatten() - mean @ raw)

    optimizer = torch.optim.Adam([{"params": [weight], "lr": RATE}, {"params": [bias], "lr": BIAS_RATE}])
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, 2 - 2 * step / STEPS))
    for _ in clock.track(range(STEPS), "Fitting the teacher", FIT_SHARE, least=LEAST_STEPS, unit="steps"):
        heads, rows = unwhitened(), balanced_weights(present).multinomial(BATCH_SIZE, True, generator=generator)
        found, stray = map(torch.stack, zip(*(_pooled(heads, bags[i], shape) for i in rows.tolist()), strict=True))
        errors = [each.loss(each.logits(found[:, i]), present[rows, None]) for i, each in enumerate(readouts)]
        loss = (sum(errors) + stray.sum(dim=(1, 3))) * (folds[rows, None] != torch.arange(FOLDS + 1))
        optimizer.zero_grad()
        (loss.sum() / BATCH_SIZE + PRIOR / max(count, 200) * weight.square().sum()).backward()
        optimizer.step()
        schedule.step()

    weights, biases = (tensor.detach().unflatten(-1, shape) for tensor in unwhitened())
    fits = []
    for i, readout in enumerate(readouts):
        keep = readout.foreground(classes)
        *each, head = (Head(weights[:, i, j] * keep, biases[i, j].where(keep, NEVER)) for j in range(FOLDS + 1))
        blind = [each[fold] for fold in folds.tolist()]
        logits = readout.logits(torch.stack([blind[n](bags[n].features).logsumexp(dim=(0, 1)) for n in range(count)]))
        if readout == (None, False):  # A softmax ignores the level, and evidence should count from 0.
            head = head._replace(bias=head.bias - logits.topk(2).values.mean())
        fits.append(Fit(readout, head, blind, logits))
    return fits


def _pooled(heads: Head, bag: Bag, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Every head's logits for an image, and its penalty for evidence that lies outside the boxes."""
    evidence = heads(bag.features).view(-1, *shape)
    if bag.inside is None or bag.outside is None:
        return evidence.logsumexp(dim=0), torch.zeros(shape)
    masks = bag.inside, bag.outside
    found, stray = (evidence.masked_fill(~mask[:, None, None], -1e4).logsumexp(dim=0) for mask in masks)
    return found, F.softplus(stray)
