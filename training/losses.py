"""The terms of the loss. Equation numbers are the thesis's."""

import torch
import torch.nn.functional as F
from torch import Tensor


def classification(logits: Tensor, labels: Tensor) -> Tensor:
    """Equation 10, but at every step, so that the belief is sound wherever an episode stops."""
    return F.cross_entropy(logits.flatten(0, 1), labels.repeat_interleave(logits.shape[1]))


def guidance(aims: Tensor, targets: Tensor, unit: float) -> Tensor:
    """Pull every aim, (B, T, 2), toward its scene's target, (B, 2). Distances count in `unit` pixels."""
    return F.smooth_l1_loss(aims / unit, (targets / unit)[:, None].expand_as(aims))


def discounted_returns(rewards: Tensor, discount: float) -> Tensor:
    """The sum inside equation 8, from each step on: (B, T) to (B, T)."""
    returns = rewards.clone()
    for t in reversed(range(rewards.shape[1] - 1)):
        returns[:, t] += discount * returns[:, t + 1]
    return returns


def actor(aims: Tensor, actions: Tensor, noise: float, advantages: Tensor) -> Tensor:
    """Equations 5 and 6, for a Gaussian about the aim. `actions` are the raw samples, before any clamp."""
    advantages = advantages.detach()
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    log_probs = torch.distributions.Normal(aims, noise, validate_args=False).log_prob(actions.detach()).sum(dim=-1)
    return -(log_probs * advantages).mean()
