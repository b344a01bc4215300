"""The terms of the loss. Equation numbers are the thesis's. Callers pass only the steps that count."""

import torch
import torch.nn.functional as F
from torch import Tensor


def classification(logits: Tensor, labels: Tensor, counted: Tensor | None = None) -> Tensor:
    """Equations 1 and 10 on (B, T, classes) logits: the mean over the steps, by (B, T) weights or a mask."""
    logits, labels = logits.flatten(0, 1), labels.repeat_interleave(logits.shape[1], dim=0)
    if labels.ndim == 2:  # Several labels: each class is a question of its own.
        each = F.binary_cross_entropy_with_logits(logits, labels, reduction="none").sum(dim=1)
    else:
        each = F.cross_entropy(logits, labels, reduction="none")
    if counted is None or counted.dtype == torch.bool:
        return each.mean() if counted is None else each[counted.flatten()].mean()
    return (each * counted.flatten()).sum() / counted.sum()


def is_correct(beliefs: Tensor, labels: Tensor) -> Tensor:
    """(B, T): whether (B, T, classes) beliefs give the right answer. With several labels, for every class."""
    if labels.ndim == 2:
        return ((beliefs >= 0.5) == labels[:, None].bool()).all(dim=2)
    return beliefs.argmax(dim=2) == labels[:, None]


def true_probability(beliefs: Tensor, labels: Tensor) -> Tensor:
    """(B, T): what (B, T, classes) beliefs give the true class. With several labels, the mean over the classes."""
    if labels.ndim == 2:
        return 1 - (beliefs - labels[:, None]).abs().mean(dim=2)
    return beliefs.take_along_dim(labels[:, None, None], dim=2).squeeze(2)


def entropy(logits: Tensor) -> Tensor:
    """Equation 2."""
    return -(logits.softmax(dim=-1) * logits.log_softmax(dim=-1)).sum(dim=-1).mean()


def guidance(aims: Tensor, targets: Tensor, unit: float) -> Tensor:
    """Pull every aim, (B, T, 2), toward its image's target, (B, 2). Distances count in `unit` pixels."""
    return F.smooth_l1_loss(aims / unit, (targets / unit)[:, None].expand_as(aims))


def out_of_bounds_loss(aims: Tensor, image_size: Tensor) -> Tensor:
    """How far (B, T, 2) aims are off their images, in sides."""
    return ((aims / image_size[..., None, :] - 0.5).abs() - 0.5).relu().mean()


def discounted_returns(rewards: Tensor, discount: float) -> Tensor:
    """The sum inside equation 8, from each step on: (B, T) to (B, T)."""
    returns = rewards.clone()
    for t in reversed(range(rewards.shape[1] - 1)):
        returns[:, t] += discount * returns[:, t + 1]
    return returns


def traced_returns(rewards: Tensor, values: Tensor, discount: float, trace: float) -> Tensor:
    """λ-returns, all (B, T): each step trusts the critic's next value by 1 - `trace`. At 0, equations 4 and 9."""
    ahead = F.pad(values.detach()[:, 1:], (0, 1))
    return discounted_returns(rewards + discount * (1 - trace) * ahead, discount * trace)


def a2c(log_probs: Tensor, advantages: Tensor) -> Tensor:
    """Equations 5 and 6."""
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    return -(log_probs * advantages.detach()).mean()


def reinforce(log_probs: Tensor, advantages: Tensor, episodes: int) -> Tensor:
    """RAM's rule: summed over an episode's steps, with the advantages as they are."""
    return -(log_probs * advantages.detach()).sum() / episodes


def ppo(ratios: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """Equation 7, which does not normalise the advantages."""
    advantages = advantages.detach()
    return -torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages).mean()
