"""Checks of the keywords that a predictor or a stream takes."""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fixcore._utils.schema import brief, whole_number
from fixcore.config import Config
from fixcore.errors import UsageError
from fixcore.stopping import StopRule

_FARTHEST = 2.0**31  # Pixels: outside any image, and small enough for float32 arithmetic to stay finite.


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


def stop_rule(config: Config, max_fixations: int | None, early_stop: bool, threshold: float | None) -> StopRule:
    budget = config.fixations
    if max_fixations is not None:
        budget = whole_number("max_fixations", max_fixations, 1, config.cache_length)
    if threshold is not None and not (isinstance(threshold, Real) and 0 <= threshold <= 1):
        raise UsageError(f"threshold must be a probability from 0 to 1, not {brief(threshold)}")
    if not early_stop:
        return StopRule(budget)
    return StopRule.of(config, budget) if threshold is None else StopRule(budget, (float(threshold),))


def check_fixes(config: Config, resize: bool | None, invert: bool) -> None:
    if not (resize is None or isinstance(resize, bool | np.bool_)):
        raise UsageError(f"resize must be True or False, or None for the model's choice, not {resize!r}")
    if not isinstance(invert, bool | np.bool_):
        raise UsageError(f"invert must be True or False, not {invert!r}")
    if resize and not config.seen_widths:
        raise UsageError("resize needs a model that records the sizes that it was trained on, and this one does not")
