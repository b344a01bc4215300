"""Rewards. Equation numbers are the thesis's, and a recipe's weights take the place of its λs.

A reward takes a batch of episodes of T fixations. It pays each move, (B, T - 1), or what the model does on seeing
each fixation, (B, T). Whatever it pays after an episode's stop is ignored.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from fixcore.config import Config
from fixcore.errors import UsageError
from fixcore.kernels import crop
from fixcore.nn import Trajectory
from fixcore.nn.actions import in_pixels
from fixcore.training.data.batch import Batch, cue_surface
from fixcore.training.losses import is_correct, true_probability

R = TypeVar("R", bound=Callable[..., Tensor])

# From a reward's name to its weight, or to a table of "weight" and its keyword arguments.
Terms = dict[str, float | dict[str, float]]

REWARDS: dict[str, Callable[..., Tensor]] = {}


@dataclass(frozen=True)
class Play:
    """Episodes as they were played in training. The path goes on past a stop, so it holds no NaN."""

    config: Config
    scenes: Batch
    path: Trajectory
    stops: Tensor  # (B, T): whether the model chose to stop at each step

    @classmethod
    def to_the_end(cls, config: Config, batch: Batch, path: Trajectory) -> "Play":
        return cls(config, batch, path, torch.zeros_like(path.centers[..., 0], dtype=torch.bool))

    @property
    def seen(self) -> Tensor:
        """(B, T): the fixations that came before the stop."""
        return self.stops.cumsum(dim=1) == self.stops

    @property
    def moved(self) -> Tensor:
        """(B, T): the fixations that were followed by another."""
        return F.pad(self.seen[:, 1:], (0, 1))

    @property
    def answered(self) -> Tensor:
        """(B, T): the one fixation of each episode at which it classifies."""
        return self.seen & ~self.moved

    def metrics(self) -> dict[str, Tensor]:
        path = self.path
        off_image = ((path.actions < 0) | (path.actions > path.image_size[..., None, :])).any(dim=2)
        return {
            "accuracy": is_correct(path.beliefs, self.scenes.labels)[self.answered].float().mean(),
            "fixations": self.seen.sum(dim=1).float().mean(),
            "off_image": (off_image & self.moved).sum() / self.moved.sum().clamp(min=1),
        }


def reward(function: R) -> R:
    """Let recipes weigh this function under its name."""
    REWARDS[function.__name__] = function
    return function


@reward
def classification(play: Play, mistake_penalty: float = 0.0) -> Tensor:
    """Equation 12: the confidence of a right answer, or a penalty for a wrong one."""
    beliefs, labels = play.path.beliefs, play.scenes.labels
    return torch.where(is_correct(beliefs, labels), true_probability(beliefs, labels), -mistake_penalty) * play.answered


@reward
def correct(play: Play) -> Tensor:
    """RAM's: 1 at the end for a right answer, and otherwise 0."""
    return (is_correct(play.path.beliefs, play.scenes.labels) & play.answered).float()


@reward
def surface(play: Play, distance_scale: float = 0.3) -> Tensor:
    """Equation 13: the climb up the cue. A descent is offset by its length, as a share of the longest move."""
    path, config, batch = play.path, play.config, play.scenes
    cue = cue_surface(batch.images.shape[-1], batch.targets, batch.cues[:, :2], batch.cues[:, 2])
    climb = crop(cue[:, None], path.centers, config.size).flatten(2).mean(dim=2).diff(dim=1)
    longest = in_pixels(config, path.image_size.new_tensor(config.max_move), path.image_size)
    length = ((path.actions - path.centers)[:, :-1] / longest).norm(dim=2)
    return torch.where(climb >= 0, climb, climb + distance_scale * length)


@reward
def variance(play: Play) -> Tensor:
    """Equation 14: the rise in the variance of the glimpse's pixels."""
    return play.path.glimpses.flatten(2).var(dim=2, correction=0).diff(dim=1)


@reward
def confidence(play: Play) -> Tensor:
    """Equation 15: the change in the top probability, up or down."""
    return play.path.beliefs.amax(dim=2).diff(dim=1).abs()


@reward
def overlap(play: Play, threshold: float = 0.3) -> Tensor:
    """Equation 16, where the overlap is the share of a window's pixels that any earlier one held."""
    size = play.config.size
    corners = (play.path.centers - (size - 1) / 2).floor()
    # Each column and row of window t, counted from the corner of window s: (B, t, s, 2, size).
    offsets = (corners[:, :, None] - corners[:, None])[..., None] + torch.arange(size, device=corners.device)
    columns, rows = ((offsets >= 0) & (offsets < size)).float().unbind(dim=3)
    earlier = corners.new_ones(corners.shape[1], corners.shape[1]).tril(-1)
    share = ((rows * earlier[..., None]).mT @ columns > 0).float().mean(dim=(2, 3))[:, 1:]
    return -(share - threshold).relu() / max(1 - threshold, 1e-6)


@reward
def step(play: Play) -> Tensor:
    """Equation 17: the cost of each fixation."""
    return -play.seen.float()


@reward
def budget(play: Play) -> Tensor:
    """Equation 18: the cost of not having stopped by the last fixation."""
    return F.pad(-(~play.stops[:, -1:]).float(), (play.stops.shape[1] - 1, 0))


@reward
def true_class_gain(play: Play) -> Tensor:
    """How much a move raised the probability of the true class. A misleading one is paid less than nothing."""
    return true_probability(play.path.beliefs, play.scenes.labels).diff(dim=1)


def compute_rewards(terms: Terms, play: Play) -> Tensor:
    """(B, T): the weighted sum of a recipe's rewards, for what was done at each step."""
    total = torch.zeros_like(play.stops, dtype=torch.float32)
    for name, term in terms.items():
        weight, settings = _split(term)
        paid = weight * REWARDS[name](play, **settings)
        if paid.shape == total.shape:
            total += paid * play.seen
        elif paid.shape == total[:, 1:].shape:
            total += F.pad(paid, (0, 1)) * play.moved
        else:
            shapes = f"{tuple(total[:, 1:].shape)} or {tuple(total.shape)}"
            raise UsageError(f"reward {name} must return a tensor of shape {shapes}, not {tuple(paid.shape)}")
    return total


def are_built_in(terms: Terms) -> bool:
    return all(REWARDS[name].__module__ == __name__ for name in terms)


def check_rewards(terms: Terms) -> None:
    if not terms or terms.keys() - REWARDS.keys():
        raise UsageError(f"rewards must weigh some of {', '.join(REWARDS)}, not {list(terms)}")
    for name, term in terms.items():
        try:
            inspect.signature(REWARDS[name]).bind(None, **_split(term)[1])
        except TypeError as error:
            raise UsageError(f"rewards.{name}: {error}") from error


def _split(term: float | dict[str, float]) -> tuple[float, dict[str, float]]:
    settings = dict(term) if isinstance(term, dict) else {"weight": term}
    return settings.pop("weight", 1.0), settings
