"""Scoring a torch model on fixed scenes, with the mean action."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor

from fixcore.evaluation import balance
from fixcore.nn import Model, Trajectory, rollout
from fixcore.nn.glimpse import look
from fixcore.stopping import StopRule
from fixcore.training.data.batch import Scenes, SceneSet, chunks


def beliefs_of(model: Model, scenes: SceneSet, fixations: int, count: int | None = None) -> NDArray[np.float32]:
    """(N, fixations, classes), from episodes that never stop."""
    return torch.cat([path.beliefs for _, path in _episodes(model, scenes, StopRule(fixations), count)]).cpu().numpy()


def play(model: Model, scenes: SceneSet, fixations: int) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """The confidence after each fixation of episodes that never stop, and whether the answer was right."""
    beliefs = beliefs_of(model, scenes, fixations)
    return beliefs.max(axis=2), beliefs.argmax(axis=2) == scenes.labels.numpy()[:, None]


def summary(model: Model, scenes: SceneSet) -> dict[str, float]:
    """The accuracy after the model's usual number of fixations, and under its own stop."""
    budget, labels = model.config.fixations, scenes.labels.numpy()
    stopped = [(path.probs, path.steps) for _, path in _episodes(model, scenes, StopRule.of(model.config, budget))]
    probs, steps = (torch.cat(parts).cpu().numpy() for parts in zip(*stopped, strict=True))
    return {
        "accuracy_at_budget": float(play(model, scenes, budget)[1][:, -1].mean()),
        "accuracy": float((probs.argmax(axis=1) == labels).mean()),
        "balanced_accuracy": round(float(np.average(probs.argmax(axis=1) == labels, weights=balance(labels))), 6),
        "mean_fixations": round(float(steps.mean()), 4),
    }


@torch.no_grad()
def diagnose(model: Model, scenes: SceneSet, count: int) -> tuple[dict[str, Any], str]:
    """How the policy compares with random fixations, and what is wrong with it, or ""."""
    budget, generator, rows = model.config.fixations, Generator().manual_seed(0), []
    for part, path in _episodes(model, scenes, StopRule(budget), count):
        size = path.image_size[..., None, :]
        anywhere = torch.rand(path.centers.shape, generator=generator).to(size.device) * size
        blind = model(look(model, part.images, anywhere), anywhere, path.image_size).logits
        hits = [answers[:, -1].argmax(dim=1) == part.labels for answers in (path.beliefs, blind)]
        rows.append(torch.column_stack([*hits, (path.centers / size)[:, -1]]).cpu())
    table = torch.cat(rows).double().numpy()
    weights, ends = balance(scenes.labels[: len(table)].numpy()), table[:, 2:]
    own, random = np.average(table[:, :2], axis=0, weights=weights).tolist()
    on_border = float(((ends <= 0) | (ends >= 1)).any(axis=1).mean())
    figures = {"balanced_accuracy": own, "with_random_fixations": random, "ending_on_border": on_border}

    trouble, fix = "", "train for longer, give boxes, or raise warmup.share"
    if on_border > 0.5:
        trouble = f"the policy has collapsed: {on_border:.0%} of its paths end on the border or off the image; {fix}"
    elif own <= random + math.sqrt(own * (1 - own) * (weights**2).sum()) / weights.sum():  # One standard error.
        trouble = f"the policy does no better than random fixations ({own:.1%} against {random:.1%} held out); {fix}"
    return {name: round(value, 4) for name, value in figures.items()}, trouble


@torch.no_grad()
def predicted_start(model: Model, image_size: Tensor) -> Tensor:
    """(2,) or (B, 2), as `image_size` is: where the start token puts the first fixation."""
    count = len(image_size.view(-1, 2))
    return model.clamp_centers(model.opening(count, image_size).next_centers, image_size).view_as(image_size)


def _episodes(
    model: Model, scenes: SceneSet, rule: StopRule, count: int | None = None
) -> Iterator[tuple[Scenes, Trajectory]]:
    for part in chunks(scenes, count):
        part = part.to(next(model.parameters()).device)
        starts = predicted_start(model, part.image_size) if model.config.start_token else part.starts
        yield part, rollout(model, part.images, starts.expand_as(part.starts), rule)
