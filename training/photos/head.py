"""A linear head on frozen features, which gives each cell of a photo evidence. It learns from the photos' labels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fixcore.training.data.folds import FOLDS
from fixcore.training.photos.readout import NEVER, Readout, balanced_weights

STEPS, BATCH_SIZE, RATE = 250, 24, 6e-3
BIAS_RATE = 0.12  # The bias has far to go: it must offset the largest of hundreds of cells.
PRIOR = 12.0  # The weight of the L2 penalty, in examples.
LEARNED = 0.05  # A skill below this is a guess, and a difference below it is noise.
FAILED = 0.5  # A detector has failed if it has less than this share of the skill that the others' silence has.
RIDGE = 0.5  # Added to each variance before whitening.
WHITENED_CELLS = 30_000


class Head(NamedTuple):
    weight: Tensor  # (width, classes)
    bias: Tensor  # (classes,)

    def __call__(self, features: Tensor) -> Tensor:
        """From (rows, columns, width) features, the (rows, columns, classes) evidence."""
        return features.float() @ self.weight + self.bias - math.log(features.shape[0] * features.shape[1])


class Fit(NamedTuple):
    readout: Readout
    head: Head  # Learned from all the photos.
    out_of_fold: list[Head]  # For each photo, a head that was learned without it,
    logits: Tensor  # and the (N, classes) logits that it gives.


def fit_head(maps: Sequence[Tensor], present: Tensor, folds: Tensor, readout: Readout) -> Fit:
    """A cross-validated fit to each photo's map of features.

    With no background to measure evidence against, a softmax would give every class evidence, even one that is only
    the lack of the others: the scenery of its photos. So each class then gets a detector of its own, against all the
    rest, and one that finds next to nothing is dropped.
    """
    if readout.featureless or readout.multilabel:
        heads = _learn(maps, present, folds, readout)
    else:
        heads = _learn(maps, present, folds, Readout((), multilabel=True))
        odds = math.log(present.shape[1] - 1)  # A detector met so many other photos for each one of its own.
        heads = [head._replace(bias=head.bias + odds) for head in heads]
        readout = Readout(_failed_detectors(_unseen_evidence(heads, maps, folds), present), multilabel=False)
    keep = readout.foreground(present.shape[1])
    heads = [Head(head.weight * keep, head.bias.where(keep, NEVER)) for head in heads]
    out_of_fold = [heads[fold] for fold in folds.tolist()]
    return Fit(readout, heads[FOLDS], out_of_fold, readout.logits(_unseen_evidence(heads, maps, folds)))


def _unseen_evidence(heads: list[Head], maps: Sequence[Tensor], folds: Tensor) -> Tensor:
    """(N, classes), each from the head that left the photo out."""
    cells = (heads[fold](features) for features, fold in zip(maps, folds.tolist(), strict=True))
    return torch.stack([each.logsumexp(dim=(0, 1)) for each in cells])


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
    """Of (N,) scores that should be higher for the photos of one class than for the rest."""
    if own.all() or not own.any():
        return 0.0
    centred = scores - (scores[own].mean() + scores[~own].mean()) / 2
    return Readout((), False).skill(F.pad(centred[:, None], (1, 0)), F.one_hot(own.long()).float())


def _whitening(maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The features' mean, and a matrix that standardises them and takes away most of their correlation."""
    cells = [features.flatten(0, 1) for features in maps]
    strides = [2 * (len(cells) * len(each) // WHITENED_CELLS) + 1 for each in cells]  # Odd, so as to cross the columns.
    sample = torch.cat([each[::stride] for each, stride in zip(cells, strides, strict=True)]).float()
    mean, std = sample.mean(dim=0), sample.std(dim=0, correction=0)
    std = std + 0.01 * std.mean() + 1e-6
    variances, axes = torch.linalg.eigh(((sample - mean) / std).T.cov(correction=0).double())
    whiten = axes * ((1 + RIDGE) / (variances.relu() + RIDGE)).sqrt() @ axes.T
    return mean, whiten.float() / std[:, None]


def _learn(maps: Sequence[Tensor], present: Tensor, folds: Tensor, readout: Readout) -> list[Head]:
    """A head without each fold, and last one from all the photos. They learn at once, as the columns of one matrix."""
    (count, classes), generator = present.shape, torch.Generator().manual_seed(0)
    (mean, whiten), shape = _whitening(maps), (FOLDS + 1, classes)
    weight, bias = torch.zeros(len(mean), math.prod(shape), requires_grad=True), torch.zeros(shape, requires_grad=True)

    def unwhitened() -> Head:
        raw = whiten @ weight
        return Head(raw, bias.flatten() - mean @ raw)

    optimizer = torch.optim.Adam([{"params": [weight], "lr": RATE}, {"params": [bias], "lr": BIAS_RATE}])
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, 2 - 2 * step / STEPS))
    for _ in range(STEPS):
        heads, rows = unwhitened(), balanced_weights(present).multinomial(BATCH_SIZE, True, generator=generator)
        pooled = torch.stack([heads(maps[i]).view(-1, *shape).logsumexp(dim=0) for i in rows.tolist()])
        errors = readout.loss(readout.logits(pooled), present[rows, None])
        loss = (errors * (folds[rows, None] != torch.arange(FOLDS + 1))).sum() / BATCH_SIZE
        optimizer.zero_grad()
        (loss + PRIOR / max(count, 200) * weight.square().sum()).backward()
        optimizer.step()
        schedule.step()

    weights, biases = (tensor.detach().unflatten(-1, shape) for tensor in unwhitened())
    return [Head(weights[:, fold], biases[fold]) for fold in range(FOLDS + 1)]
