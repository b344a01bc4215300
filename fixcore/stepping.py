"""The host loop: it cuts each glimpse from an image, of whatever kind, and has a backend step on it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fixcore.config import BUDGET, Config
from fixcore.io.decode import is_source
from fixcore.io.sources import read_glimpse, read_pooled
from fixcore.kernels import _native, crop
from fixcore.stopping import StopRule

if TYPE_CHECKING:
    from fixcore.backends import Backend, Episode, Floats, Step

# An (H, W, C) array, an `ImageSource`, or an (H, W, C) tensor on a GPU, from which nothing is brought to the host.
Frame = Any


def frame_size(frame: Frame) -> tuple[int, int]:
    return frame.shape[1::-1] if type(frame) is np.ndarray or not is_source(frame) else frame.size


def cut_glimpse(frame: Frame, center: Floats, config: Config) -> Any:
    """(scales, C, size, size), in the frame's own colours."""
    size, scales, pool, mode = config.size, config.scales, config.glimpse_pool, config.padding_mode
    if isinstance(frame, np.ndarray):
        return _native.glimpse(frame, center, size, scales, pool, mode == "edge")
    if is_source(frame):
        return read_glimpse(frame, center, config)
    at = frame[:0].float().new_tensor(center[None])
    return crop(frame.movedim(2, 0)[None], at, size, scales, pool=pool, padding_mode=mode)[0]


def pool_frame(frame: Frame, config: Config) -> Any:
    """The (h, w, C) image that the model's overview takes, or None if it has none."""
    if not config.has_overview:
        return None
    if isinstance(frame, np.ndarray):
        return _native.pool(frame[None], config.overview_pool, config.padding_mode)[0]
    if is_source(frame):
        return read_pooled(frame, config)
    from fixcore.kernels.pooling import pool

    return pool(frame.movedim(2, 0)[None], config.overview_pool, config.padding_mode)[0].movedim(0, 2)


def begin(backend: Backend, frame: Frame, pooled: Any, start: Floats, rule: StopRule) -> tuple[Floats, Step]:
    """The first centre, which is the model's own where `start` is NaN, and the function that steps."""
    own, step = backend.begin(np.array(frame_size(frame), np.float32), pooled, rule)
    return np.where(np.isnan(start), own, start), step


def play(backend: Backend, frame: Frame, pooled: Any, start: Floats, rule: StopRule) -> Episode:
    """A whole episode, which reads nothing but its glimpses."""
    config, size = backend.metadata.config, np.array(frame_size(frame), np.float32)
    center, step = begin(backend, frame, pooled, start, rule)
    beliefs: list[Floats] = []
    centers: list[Floats] = []
    reason = BUDGET
    while reason == BUDGET and len(centers) != rule.budget:
        centers.append(center)
        belief, center, reason, familiar = step(cut_glimpse(frame, center, config), center, size)
        beliefs.append(belief)
    return np.array(beliefs), np.array(centers), reason, familiar
