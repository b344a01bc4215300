"""Whether a model's answers rest on what it found, or on the scenery. The checks need no boxes."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from fixcore.config import Config
from fixcore.training import distortions
from fixcore.training.data.folds import with_folds
from fixcore.training.data.sample import Sample
from fixcore.training.photos.judge import Judge, Looks
from fixcore.training.photos.readout import NEVER, balanced_weights
from fixcore.training.photos.windows import whole_photo

FINDINGS = 3  # The strongest places of a photo, which the random glimpses keep clear of.
RANDOM_GLIMPSES, TRIES = 4, 64
FEWEST_ANSWERS = 8
BLUR_SIDE = 4
# These are shares of what lies between chance and all.
ELSEWHERE = 0.4  # Of the answers, which random glimpses may give too.
WITHOUT_FINDING = 0.15  # Of the answers, which may outlast their finding if a blur also tells the class.
LEAST_BLUR = 0.25  # Of the photos, which a blur must tell to count at all.
NEARLY_AS_WELL = 0.7  # Of the model's own gain on chance.
STANDARD_ERRORS, LEAST_GAP = 3, 0.15  # By which the held-out score and that of val/ must differ, to be remarked on.


def check(judge: Judge, looks: Looks) -> dict[str, float]:
    """Of the answers that name something: the share that stays once the strongest finding is hidden, the share that a
    few random glimpses elsewhere give too, and the share that those would give by chance. Every answer counts alike.
    """
    config, readout = judge.model.config, judge.readout
    evidence, points = looks.evidence[:, 0, : config.fixations], looks.points[:, : config.fixations]
    answers = _answers(judge, evidence)
    named = readout.foreground(len(config.classes))[answers]
    if named.sum() < FEWEST_ANSWERS:
        return {}
    samples = [sample for sample, kept in zip(looks.samples, named, strict=True) if kept]
    evidence, points, answers = evidence[named], points[named], answers[named]
    support = evidence.take_along_dim(answers[:, None, None], dim=2)[..., 0]
    findings = points.take_along_dim(support.topk(min(FINDINGS, config.fixations)).indices[..., None], dim=1)

    hidden = (points - findings[:, :1]).abs().amax(dim=2) < config.window
    without = _answers(judge, evidence.masked_fill(hidden[..., None], NEVER))
    anywhere = torch.rand(len(samples), TRIES, 2, generator=Generator().manual_seed(0))
    anywhere *= torch.tensor([sample.size for sample in samples])[:, None]
    clear = torch.cdist(anywhere, findings, p=torch.inf).amin(dim=2) >= config.window
    chosen = clear.float().argsort(dim=1, descending=True, stable=True)[:, :RANDOM_GLIMPSES]
    at_random = judge.encode(samples, anywhere.take_along_dim(chosen[..., None], dim=1))[1]
    # A subject that fills much of the photo leaves no place clear.
    elsewhere = _answers(judge, at_random.masked_fill(~clear.gather(1, chosen)[..., None], NEVER))

    weights = balanced_weights(F.one_hot(answers).float())
    figures: dict[str, Any] = {
        "without_finding": weights @ (without == answers).float(),
        "elsewhere": weights @ (elsewhere == answers).float(),
        "by_chance": 0.0 if readout.featureless or readout.multilabel else 1 / len(answers.unique()),
    }
    return {name: round(float(value), 4) for name, value in figures.items()}


def blur_check(samples: list[Sample], config: Config) -> dict[str, float]:
    """The cross-validated balanced accuracy of a classifier that sees each photo as a few pixels, and a guess's."""
    samples, folds = with_folds(samples)
    if not (rows := distortions.example_rows(samples, sorted({name for one in samples for name in one.labels}))):
        return {}
    # One block: small tensors that were kept between the photos would pin the memory of each.
    blurs = torch.empty(len(rows), config.channels * BLUR_SIDE**2)
    for blur, row in zip(blurs, rows, strict=True):
        blur[:] = F.adaptive_avg_pool2d(whole_photo(samples[row], config, config.overview_pool), BLUR_SIDE).flatten()
    labels = torch.tensor([config.classes.index(samples[row].labels[0]) for row in rows])
    right = distortions.Classifier(blurs, labels, folds[rows]).scores(blurs[None])[0].argmax(dim=1) == labels
    score = float(balanced_weights(F.one_hot(labels).float()) @ right.float())
    return {"blur": round(score, 4), "guess": round(1 / len(labels.unique()), 4)}


def _answers(judge: Judge, evidence: Tensor) -> Tensor:
    """(N,): the likeliest class, by pooling (N, T, classes) evidence."""
    return judge.readout.logits(evidence.logsumexp(dim=1)).argmax(dim=1)


def diagnose(metrics: dict[str, Any], boxed: bool) -> str:
    """In plain words, or "" if nothing is amiss."""
    if not (sign := _first_sign(metrics)):
        return ""
    remedy = "add photos in which every class has the same scenery"
    if not boxed:
        remedy = f"mark the subjects with boxes and pass them as --annotations, or {remedy}"
    return (
        f"the model may have learned the scenery: {sign}. See what convinced it in evidence.png. To mend it, {remedy}"
    )


def _first_sign(metrics: dict[str, Any]) -> str:
    figures, score = metrics["scenery"], metrics["held_out"]["balanced_accuracy"]
    unless = "That is right only if the class shows all over a photo"
    if "elsewhere" in figures and _beyond(figures["elsewhere"], figures["by_chance"]) > ELSEWHERE:
        return (
            f"for {figures['elsewhere']:.0%} of the held-out photos, a few glimpses at random places give the same"
            f" answer as those that it chose. {unless}"
        )
    if "elsewhere" in figures and "blur" in figures:
        blur, own = _beyond(figures["blur"], figures["guess"]), _beyond(score, figures["guess"])
        stays = _beyond(figures["without_finding"], figures["by_chance"])
        if blur > max(LEAST_BLUR, NEARLY_AS_WELL * own) and stays > WITHOUT_FINDING:
            return (
                f"a photo shrunk to {BLUR_SIDE}×{BLUR_SIDE} pixels is enough to score {figures['blur']:.0%}, against"
                f" the model's {score:.0%}, and {figures['without_finding']:.0%} of its answers stay when what it"
                f" found is hidden. {unless}"
            )
    if "test" in metrics:
        val, error = metrics["test"]["balanced_accuracy"], math.sqrt(2) * metrics["policy"]["standard_error"]
        if abs(score - val) > max(STANDARD_ERRORS * error, LEAST_GAP):
            return (
                f"it scores {score:.0%} on the held-out photos and {val:.0%} on val/, so it rests on something that"
                " differs between them"
            )
    return ""


def _beyond(share: float, chance: float) -> float:
    return (share - chance) / max(1 - chance, 1e-9)
