"""The first candidates of an update, which come from the earlier model."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fixcore.training.data.sample import Sample
from fixcore.training.photos import candidates
from fixcore.training.photos.judge import Judge
from fixcore.training.photos.readout import balanced_weights, present_classes

STEPS, RATE, PHOTOS = 200, 0.02, 2000


def first_candidates(judge: Judge, samples: Sequence[Sample], needs_head: bool) -> dict[str, Tensor]:
    """If the model `needs_head`, since it has no evidence for some class or for any, that is fitted first."""
    points, present = judge.fixations(samples, candidates.COUNT), present_classes(samples, judge.model.config.classes)
    tokens, evidence = judge.encode(samples, points)
    if needs_head:
        some = slice(None, None, len(samples) // PHOTOS + 1)
        _fit_head(judge, tokens[some].to(judge.model.device), present[some].to(judge.model.device))
        evidence = judge.evidence(tokens.to(judge.model.device)).cpu()
    found = candidates.scored(points, evidence, present)
    return {sample.id: own.clone() for sample, own in zip(samples, found, strict=True)}


@torch.enable_grad()
def _fit_head(judge: Judge, tokens: Tensor, present: Tensor) -> None:
    """Together, the (N, T, width) tokens of a photo must give its labels."""
    head, readout = judge.model.detection_head.requires_grad_(True), judge.readout
    optimizer = torch.optim.Adam(head.parameters(), RATE)
    for _ in range(STEPS):
        logits = readout.logits(judge.evidence(tokens).logsumexp(dim=1))
        optimizer.zero_grad()
        (readout.loss(logits, present) @ balanced_weights(present)).backward()
        optimizer.step()
    head.requires_grad_(False)
