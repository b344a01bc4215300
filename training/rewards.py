"""Rewards. Each takes a trajectory of T fixations and its scenes, and pays each of the T - 1 moves."""

from collections.abc import Callable

from torch import Tensor

from fixcore.nn import Trajectory
from fixcore.training.scenes import Scenes


def true_class_gain(path: Trajectory, scenes: Scenes) -> Tensor:
    """How much a move raised the probability of the true class. A misleading one is paid less than nothing."""
    return path.beliefs.take_along_dim(scenes.labels[:, None, None], dim=2).squeeze(2).diff(dim=1)


REWARDS: dict[str, Callable[[Trajectory, Scenes], Tensor]] = {"true_class_gain": true_class_gain}
