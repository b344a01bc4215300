"""How evidence becomes an answer.

Evidence is a place's log-odds of showing a class rather than nothing. A photo's logit is the log-sum-exp of its places'
evidence, so the one place that shows a sign can decide the photo, and is found without being told where it is.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fixcore.training.data.sample import Sample

NEVER = -20.0  # The evidence for the background: it is what remains when there is none for another class.


class Readout(NamedTuple):
    featureless: tuple[int, ...]  # The classes that have no evidence of their own, as the background has none.
    multilabel: bool

    def foreground(self, classes: int) -> Tensor:
        return torch.tensor([i not in self.featureless for i in range(classes)])

    def masked(self, evidence: Tensor) -> Tensor:
        """(..., classes), with none for the featureless classes."""
        return evidence.where(self.foreground(evidence.shape[-1]).to(evidence.device), NEVER)

    def logits(self, evidence: Tensor) -> Tensor:
        """From pooled (..., classes) evidence. A featureless class wins where there is none."""
        absence = -self.masked(evidence).amax(dim=-1, keepdim=True) if self.multilabel else 0.0
        return evidence.where(self.foreground(evidence.shape[-1]).to(evidence.device), absence)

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


def present_classes(samples: Sequence[Sample], classes: Sequence[str]) -> Tensor:
    """(N, classes): 1 for each label of each sample."""
    return torch.tensor([[name in sample.labels for name in classes] for sample in samples]).float()


def balanced_weights(present: Tensor) -> Tensor:
    """From (N, classes) labels of 0 or 1: weights that sum to 1, and under which every class counts about alike."""
    weights = (present / present.sum(dim=0).clamp(min=1)).amax(dim=1)
    return weights / weights.sum()
