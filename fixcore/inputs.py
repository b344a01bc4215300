"""Checking what a predictor or a stream is given."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fixcore.config import Config
from fixcore.errors import UsageError
from fixcore.input_checks import strangeness, tolerated
from fixcore.io.decode import check_floats, check_pixel_count
from fixcore.kernels import _native, crop

_FARTHEST = 2.0**31  # Outside any image, and small enough for float32 arithmetic to stay finite.


def points(name: str, given: ArrayLike | None, count: int) -> NDArray[np.float32]:
    """(count, 2) centres from one (x, y), a row for each image, or None. NaN leaves the choice to the model."""
    result = np.full((count, 2), np.nan, np.float32)
    if given is not None:
        try:
            found = np.asarray(given.detach().cpu().double() if hasattr(given, "detach") else given, np.float64)
        except (TypeError, ValueError, OverflowError) as error:
            raise UsageError(f"{name} must hold numbers, as (x, y) or as a row for each image") from error
        if found.shape not in ((2,), (count, 2)):
            raise UsageError(f"{name} must be (x, y) or have shape ({count}, 2), not shape {found.shape}")
        if np.isinf(found).any():
            raise UsageError(f"{name} must be finite")
        result[:] = np.minimum(np.maximum(found, -_FARTHEST), _FARTHEST)
    return result


def is_float(pixels: Any) -> bool:
    return pixels.dtype.kind == "f" if isinstance(pixels, np.ndarray) else pixels.is_floating_point()


def check_seen(config: Config, pixels: Any, fixations: NDArray[np.float32]) -> None:
    """Scanning (N, H, W, C) floats would cost more than classifying them: check a sparse grid and what was seen."""
    check_floats(
        pixels if config.has_overview else pixels[:, :: pixels.shape[1] // 16 + 1, :: pixels.shape[2] // 16 + 1]
    )
    if isinstance(pixels, np.ndarray):
        check_floats(_native.crop(pixels, fixations, config.size, config.scales))
    else:
        check_floats(crop(pixels.movedim(3, 1), pixels[:0].float().new_tensor(fixations), config.size, config.scales))


class InputValidator:
    """Refuses an image that is too large for an overview, and warns of the first that is unlike the training."""

    def __init__(self, config: Config) -> None:
        self._config, self._overview, self.warned = config, config.has_overview, False
        self._tolerated = tolerated(config)  # Every call pays for the check, so its usual outcome is kept cheap.

    def admit(self, pixels: Any, depth: int) -> None:
        """`depth` counts the calls between the user's and this one. A tensor on a GPU is not sampled."""
        if self._overview:
            check_pixel_count(pixels.shape[1], pixels.shape[0], "an overview reads all of them")
        if self.warned or type(pixels) is not np.ndarray:
            return
        (shortest, longest, dark, light), (height, width, _) = self._tolerated, pixels.shape
        usual = (
            shortest <= (height if height > width else width) <= longest and dark <= _native.brightness(pixels) <= light
        )
        if not usual and (message := strangeness(self._config, pixels)):
            self.warned = True
            warnings.warn(message, stacklevel=depth + 2)


Gate = InputValidator  # Its name in the pickles of format 1.
