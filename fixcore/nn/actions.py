"""What the move head's outputs mean: the next centre (the thesis, section 6.1)."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fixcore.config import Config

# (..., config.head_outputs()["move_head"]) outputs, (..., 2) centres and the image's size, to (..., 2) centres.
Action = Callable[[Config, Tensor, Tensor, Tensor], Tensor]

_HOST = torch.device("cpu")
# Unlike NumPy's newer generators, RandomState promises the same numbers for ever.
RANDOM_PLACES = np.random.RandomState(0).random_sample((4093, 2)).astype(np.float32)
_PLACES = {_HOST: torch.from_numpy(RANDOM_PLACES)}


def polar(config: Config, moves: Tensor, center: Tensor, image_size: Tensor) -> Tensor:
    """A move from this centre. Its angle is given as a direction vector, which has no seam at ±π."""
    direction, distance = moves.split([2, 1], dim=-1)
    length = torch.linalg.vector_norm(direction, dim=-1, keepdim=True) + 1e-3
    return center + in_pixels(config, direction * (distance.sigmoid() * config.max_move / length), image_size)


def xy(config: Config, moves: Tensor, center: Tensor, image_size: Tensor) -> Tensor:
    """An absolute place, as shares of the width and the height."""
    return moves.sigmoid() * image_size


def xy_linear(config: Config, moves: Tensor, center: Tensor, image_size: Tensor) -> Tensor:
    """RAM's absolute place, where the image spans -1 to 1."""
    return (moves + 1) * (image_size / 2)


def stay(config: Config, moves: Tensor, center: Tensor, image_size: Tensor) -> Tensor:
    """For a policy that takes its moves from its state, which a replay of whole episodes does not have."""
    return center


def discrete(config: Config, moves: Tensor, center: Tensor, image_size: Tensor) -> Tensor:
    """The likeliest cell of a grid over the image."""
    return cell_center(config, choice_logits(config, moves).argmax(dim=-1), image_size)


def random(config: Config, moves: Tensor, center: Tensor, image_size: Tensor) -> Tensor:
    """The baseline: a uniform place that owes nothing to the pixels. It hashes the centre, so it is repeatable."""
    x, y = (center * 16).floor().long().unbind(dim=-1)
    if center.device not in _PLACES:  # Copied once, since a CUDA graph cannot wait for the host.
        _PLACES[center.device] = _PLACES[_HOST].to(center.device)
    places = _PLACES[center.device]
    return F.embedding((x + 1571 * y) % len(places), places) * image_size


ACTIONS: dict[str, Action] = {
    "polar": polar,
    "xy": xy,
    "xy_linear": xy_linear,
    "xy_discrete": discrete,
    "grid": discrete,
    "overview": stay,
    "random": random,
}


def in_pixels(config: Config, move: Tensor, image_size: Tensor) -> Tensor:
    return move * image_size if config.move_unit == "image" else move


def choice_logits(config: Config, moves: Tensor) -> Tensor:
    """(..., choices, options): a column and a row, chosen apart, or else one cell."""
    return moves.unflatten(-1, (2, config.bins) if config.action == "xy_discrete" else (1, config.bins**2))


def cell_center(config: Config, choices: Tensor, image_size: Tensor) -> Tensor:
    if config.action == "grid":  # Cells are numbered along the rows.
        choices = torch.cat([choices % config.bins, choices // config.bins], dim=-1)
    return (choices + 0.5) * image_size / config.bins
