"""The stages of training. Each one plays a batch of scenes and says what to learn from it."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from fixcore.nn import Model, Trajectory, rollout
from fixcore.training import losses
from fixcore.training.recipe import Recipe
from fixcore.training.rewards import REWARDS
from fixcore.training.scenes import Scenes


class Round(NamedTuple):
    """What a stage is given for one optimiser step."""

    scenes: Scenes
    fixations: int
    progress: float  # Through the stage, from 0 to 1.
    generator: Generator


# Returns the episodes that it played, and named terms that add up to the loss.
Stage = Callable[[Model, Recipe, Round], tuple[Trajectory, dict[str, Tensor]]]


def stage_at(recipe: Recipe, progress: float) -> tuple[Stage, float]:
    """The stage at this share of the run, and the share of that stage that is done."""
    share = recipe.warmup.share
    if progress < share:
        return warmup, progress / share
    return actor_critic, (progress - share) / (1 - share)


def warmup(model: Model, recipe: Recipe, turn: Round) -> tuple[Trajectory, dict[str, Tensor]]:
    """Learn to aim at the digit, and to read it. A falling share of the fixations is placed on it."""
    scenes, generator = turn.scenes, turn.generator

    def steer(aim: Tensor) -> Tensor:
        placed = torch.rand(len(aim), 1, generator=generator, device=aim.device) >= turn.progress
        return _jitter(torch.where(placed, scenes.targets, aim), recipe.warmup.scatter, generator)

    path = rollout(model, scenes.images, scenes.starts, turn.fixations, steer=steer)
    logits, aims, _ = model(path.glimpses, path.centers, path.image_size)
    return path, {
        "classification": losses.classification(logits, scenes.labels),
        "guidance": losses.guidance(aims, scenes.targets, unit=recipe.model.size),
    }


def actor_critic(model: Model, recipe: Recipe, turn: Round) -> tuple[Trajectory, dict[str, Tensor]]:
    """Learn where to look from the rewards alone: equation 11, with whole returns in place of one-step targets."""
    scenes, policy = turn.scenes, recipe.policy
    noise = policy.noise[0] + turn.progress * (policy.noise[1] - policy.noise[0])
    path = rollout(
        model, scenes.images, scenes.starts, turn.fixations, steer=lambda aim: _jitter(aim, noise, turn.generator)
    )
    rewards = torch.stack([weight * REWARDS[name](path, scenes) for name, weight in recipe.rewards.items()]).sum(0)
    returns = losses.discounted_returns(rewards, policy.discount)

    logits, aims, values = model(path.glimpses, path.centers, path.image_size)
    aims, actions, values = aims[:, :-1], path.actions[:, :-1], values[:, :-1]  # The last move is never made.
    return path, {
        "classification": losses.classification(logits, scenes.labels),
        "actor": policy.weight * losses.actor(aims, actions, noise, returns - values),
        "critic": F.mse_loss(values, returns),
    }


def _jitter(centers: Tensor, deviation: float, generator: Generator) -> Tensor:
    return centers + deviation * torch.randn(centers.shape, generator=generator, device=centers.device)
