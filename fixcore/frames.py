"""A frame is an opened image of any kind. These cut from one what the torch and onnx backends step on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fixcore.config import Config
from fixcore.io.sources import is_source, read_glimpse, read_pooled
from fixcore.kernels import _native, crop

# An (H, W, C) array, an `ImageSource`, or an (H, W, C) tensor on a GPU, from which nothing is brought to the host.
Frame = Any


def frame_size(frame: Frame) -> tuple[int, int]:
    return frame.shape[1::-1] if type(frame) is np.ndarray or not is_source(frame) else frame.size


def cut_glimpse(frame: Frame, center: NDArray[np.float32], config: Config) -> Any:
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
