"""The made-up images and the options on which every export is checked."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fixcore.config import Config
from fixcore.stopping import StopRule

Arrays = dict[str, NDArray[Any]]


def cases(config: Config, dtype: np.dtype[Any]) -> Iterator[tuple[Arrays, StopRule]]:
    """Batches of 1 and 3, wide and tall, grey and colour, with each optional input given and left out."""
    rng, window = np.random.default_rng(0), min(config.window, 128)
    short, long = 4 * window + 1, 6 * window + 4

    def images(count: int, height: int, width: int, channels: int) -> NDArray[Any]:
        """Noise on patches, since noise alone is flat once it is pooled."""
        patch = window // 4 + 1
        patches = rng.random((count, height // patch + 1, width // patch + 1, channels), np.float32)
        pixels = patches.repeat(patch, axis=1).repeat(patch, axis=2)[:, :height, :width]
        pixels = (pixels + rng.random(pixels.shape, np.float32)) / 2
        return (pixels if dtype.kind == "f" else pixels * np.iinfo(dtype).max).astype(dtype)

    starts = np.array([[1.3, long - 0.6], [np.nan, np.nan], [-40.0, short / 3]], np.float32)
    own = StopRule.of(config, config.fixations)
    everything: Arrays = {"max_fixations": np.array(config.cache_length, np.int64), "early_stop": np.array(False)}
    yield {"image": images(1, short, long, config.channels)}, own
    yield {"image": images(3, short, long, config.channels), "start": starts}, own
    tall = images(3, long, short, config.channels)
    yield {"image": tall, "start": starts, **everything}, StopRule(config.cache_length)
    for threshold in (0.3, 0.6):
        feeds = {"image": images(3, short, long, 4 - config.channels), "start": starts[:, ::-1].copy()}
        yield feeds | {"threshold": np.array(threshold, np.float32)}, StopRule(config.fixations, (threshold,))
