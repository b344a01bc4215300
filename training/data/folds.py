"""Folds for cross-validation on the training images."""

from collections import defaultdict
from collections.abc import Hashable

import numpy as np
import torch
from torch import Tensor

from fixcore.training.data.sample import Sample

FOLDS = 4
RUNS = 3 * FOLDS  # Of each class.


def with_folds(samples: list[Sample]) -> tuple[list[Sample], Tensor]:
    """The samples in an order whose every start mixes the classes, and the fold of each.

    Neighbouring files are often near-duplicates, so a fold is made of runs of them. A group stays whole, unless it is
    all that a class has.
    """
    by_class = defaultdict(list)
    for sample in samples:
        by_class[sample.labels].append(sample)

    group_of: dict[Sample, Hashable] = {}
    for members in by_class.values():
        several = len({sample.group for sample in members}) > 1
        for sample in members:
            group_of[sample] = sample.group if sample.group and several else sample

    fold_of: dict[Hashable, int] = {}
    for members in sorted(by_class.values(), key=len):  # A group of several classes goes where the rarest needs it.
        groups = list(dict.fromkeys(group_of[sample] for sample in members))
        runs = min(RUNS, len(groups))
        for i, group in enumerate(groups):
            fold_of.setdefault(group, i * runs // len(groups) % FOLDS)

    rng, rank = np.random.default_rng(0), {}
    for members in by_class.values():
        for place, i in enumerate(rng.permutation(len(members))):
            rank[members[i]] = place
    mixed = sorted(rank, key=rank.__getitem__)
    return mixed, torch.tensor([fold_of[group_of[sample]] for sample in mixed])
