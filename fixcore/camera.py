"""Whether an image comes from a failing camera, by statistics of its thumbnail. Training fits the tests."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fixcore.config import STATISTICS, Config
from fixcore.io.sources import ImageSource, read_thumbnail
from fixcore.kernels import _native

Floats = NDArray[np.float32]

# Places among an image's statistics, whose order is that of csrc/camera.h.
BRIGHTNESS, CONTRAST, FIRST_COLOUR = 0, 3, 23
THUMBNAIL_SIDE = 128  # The least, for a model that has no overview to share a thumbnail with.
USUAL_STD = 0.2  # Training gives a model a lower `std` only if its images use little of their range.


def block_side(config: Config) -> int:
    """The side of the blocks whose means make the thumbnail."""
    if config.has_overview:
        return config.overview_pool
    longest = max(config.usual_size or (config.seen_widths[0], config.seen_heights[0]))
    return 2 ** min(max(math.floor(math.log2(longest / THUMBNAIL_SIDE)), 0), 8)


def settings(config: Config) -> tuple[float, bool]:
    """The gain on the pixels, and whether their colour counts."""
    return max(1.0, USUAL_STD / max(config.std)), config.channels == 3


def measure(pixels: Any, config: Config) -> Floats:
    """(N, STATISTICS) for (N, H, W, C) pixels. Of a tensor on a GPU, only the thumbnails come to the host."""
    block = block_side(config)
    if isinstance(pixels, np.ndarray):
        return _native.camera_statistics(pixels, block, settings(config))
    from fixcore.kernels.pooling import pool

    _, height, width, _ = pixels.shape
    thumbnails = pool(pixels.movedim(3, 1), block).movedim(1, 3).cpu().numpy()
    return _measure_thumbnails(thumbnails, (width, height), config)


def measure_source(source: ImageSource, config: Config, pooled: Any = None) -> Floats:
    """The same for one source, as a batch of one. `pooled` is what its overview takes, if that has been read."""
    thumbnail = read_thumbnail(source, block_side(config)) if pooled is None else pooled
    return _measure_thumbnails(thumbnail[None], source.size, config)


def _measure_thumbnails(thumbnails: NDArray[Any], size: tuple[int, int], config: Config) -> Floats:
    columns, rows = (side // block_side(config) for side in size)  # Blocks that the edge cuts are left out.
    if not (rows and columns):
        return np.zeros((len(thumbnails), STATISTICS), np.float32)
    return _native.camera_statistics(thumbnails[:, :rows, :columns], 1, settings(config))


class CameraCheck:
    """A model's `camera_tests`, as one product of matrices."""

    def __init__(self, config: Config) -> None:
        self._tests, self._gain = config.camera_tests, settings(config)[0]
        self._weights = np.zeros((STATISTICS, len(self._tests)), np.float32)
        for i, test in enumerate(self._tests):
            self._weights[: len(test.weights), i] = test.weights
        self._limits = np.array([test.limit for test in self._tests], np.float32)

    def excess(self, statistics: Floats) -> Floats:
        """(..., tests): how far each image is over each limit."""
        return statistics.dot(self._weights) - self._limits

    def symptom(self, statistics: Floats) -> str:
        """That of the test which one image fails by most."""
        return self._tests[self.excess(statistics).argmax()].symptom

    def brightness(self, statistics: Floats) -> float:
        return statistics.item(BRIGHTNESS) / self._gain
