"""Location policies: where to look first, and next. Most only read the move head (the thesis, section 6.1)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fixcore.config import Config
from fixcore.nn.glimpse import Images, Thumbnail, image_sizes, overview_map
from fixcore.nn.overview import best_place, pad_places, visit

if TYPE_CHECKING:
    from fixcore.nn.model import Model, Outputs

# What a policy carries from step to step, by name: tensors with a row for each episode, which keep their shapes.
PolicyState = dict[str, Tensor]

# (..., config.head_outputs()["move_head"]) outputs, (..., 2) centres and the image's size, to (..., 2) centres.
Action = Callable[[Config, Tensor, Tensor, Tensor], Tensor]

_HOST = torch.device("cpu")
# Unlike NumPy's newer generators, RandomState promises the same numbers for ever.
RANDOM_PLACES = np.random.RandomState(0).random_sample((4093, 2)).astype(np.float32)
_PLACES = {_HOST: torch.from_numpy(RANDOM_PLACES)}


@dataclass(frozen=True)
class LocationPolicy:
    """A policy without state: it begins at the config's `start`, and goes where its action says."""

    action: Action

    def init(self, model: Model, images: Images | Thumbnail) -> tuple[Tensor, PolicyState]:
        """The first centres, (2,) or (B, 2), and the first state."""
        sizes = image_sizes(images)
        return sizes * sizes.new_tensor(model.config.start), {}

    def next(self, config: Config, outputs: Outputs, state: PolicyState) -> tuple[Tensor, PolicyState]:
        """The (B, 2) centres after the step that gave these outputs, and the next state."""
        return outputs.next_centers, state

    def pad(self, state: PolicyState) -> PolicyState:
        """An equivalent state in one of a few shapes, since each shape needs a CUDA graph of its own."""
        return state


class OverviewPolicy(LocationPolicy):
    """Goes to the best of the overview's `places` among those visited least. `features` describe the whole image."""

    def init(self, model: Model, images: Images | Thumbnail) -> tuple[Tensor, PolicyState]:
        places, _, features = overview_map(model, images)
        return best_place(places), {"places": places, "features": features}

    def next(self, config: Config, outputs: Outputs, state: PolicyState) -> tuple[Tensor, PolicyState]:
        places = visit(state["places"], outputs.centers, config.window)
        return best_place(places), state | {"places": places}

    def pad(self, state: PolicyState) -> PolicyState:
        return state | {"places": pad_places(state["places"], 1 << (state["places"].shape[1] - 1).bit_length())}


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


POLICIES: dict[str, LocationPolicy] = {
    "polar": LocationPolicy(polar),
    "xy": LocationPolicy(xy),
    "xy_linear": LocationPolicy(xy_linear),
    "xy_discrete": LocationPolicy(discrete),
    "grid": LocationPolicy(discrete),
    "overview": OverviewPolicy(stay),
    "random": LocationPolicy(random),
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
