"""The statistics of a thumbnail that show a failing camera. Training fits tests on them, which the core applies."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fixcore.config import STATISTICS, Config
from fixcore.kernels import _native

Floats = NDArray[np.float32]

# Places among an image's statistics, whose order is that of csrc/core/camera.h.
BRIGHTNESS, CONTRAST, FIRST_COLOUR = 0, 3, 23
THUMBNAIL_SIDE = 128  # The least, for a model that has no overview to share a thumbnail with.
WIDEST_BLOCK = 256  # Pixels: the most that the core averages.
USUAL_STD = 0.2  # Training gives a model a lower `std` only if its images use little of their range.


def block_side(config: Config) -> int:
    """The side of the blocks whose means make the thumbnail."""
    if config.has_overview:
        return config.overview_pool
    longest = max(config.usual_size or (config.seen_widths[0], config.seen_heights[0]))
    halvings = max(math.floor(math.log2(longest / THUMBNAIL_SIDE)), 0)
    return min(2**halvings, WIDEST_BLOCK)


def settings(config: Config) -> tuple[float, bool]:
    """The gain on the pixels, and whether their colour counts."""
    return max(1.0, USUAL_STD / max(config.std)), config.channels == 3


def measure(pixels: Any, config: Config) -> Floats:
    """(N, STATISTICS) for (N, H, W, C) pixels. Of a tensor on a GPU, only the thumbnails come to the host."""
    block = block_side(config)
    if isinstance(pixels, np.ndarray):
        return _native.camera_statistics(pixels, block, settings(config))
    from fixcore.kernels.pooling import pool

    count, height, width, _ = pixels.shape
    columns, rows = width // block, height // block  # Blocks that the edge cuts are left out.
    if not (rows and columns):
        return np.zeros((count, STATISTICS), np.float32)
    thumbnails = pool(pixels.movedim(3, 1), block).movedim(1, 3).cpu().numpy()
    return _native.camera_statistics(thumbnails[:, :rows, :columns], 1, settings(config))
