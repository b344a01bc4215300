"""Opening and checking what a predictor or a stream is given."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fixcore.adapt import Placement, adapt, place
from fixcore.config import Config
from fixcore.errors import UsageError
from fixcore.frames import frame_size
from fixcore.io.loading import open_file, open_source
from fixcore.io.pixels import check_floats, is_array, on_device, view_array
from fixcore.io.sources import ArraySource, is_source
from fixcore.kernels import _native, crop

_FARTHEST = 2.0**31  # Outside any image, and small enough for float32 arithmetic to stay finite.


def open_frame(image: Any, config: Config, gpu: str | None, resize: bool | None) -> Any:
    """An (H, W, C) array, such a tensor if it is already on the `gpu`, or else a source that is read in parts."""
    if type(image) is np.ndarray:
        return view_array(image)
    if gpu and (tensor := on_device(image, gpu, batched=False)) is not None:
        return tensor
    if is_array(image) or is_source(image):
        source = open_source(image)
        return source.pixels if type(source) is ArraySource else source
    with open_file(image) as file:
        # The model's own retina says nothing of what is read from an image that is scaled down.
        placement = place(config, file.size, resize)
        shrinks = placement and max(placement.scaled) < max(file.size)
        return file.in_parts(None if shrinks else config) or file.decode()


def adapt_frame(frame: Any, config: Config, resize: bool | None, invert: bool) -> tuple[Any, Placement | None]:
    """The frame as the model is to get it, and how it was adapted, if it was. That is done on the host."""
    if placement := place(config, frame_size(frame), resize, invert):
        if is_array(frame) and not isinstance(frame, np.ndarray):
            frame = view_array(frame.movedim(2, 0))
        frame = adapt(config, frame, placement)
    return frame, placement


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


def is_float(frame: Any) -> bool:
    """Of an array or a tensor. A source's parts are checked as they are read."""
    if isinstance(frame, np.ndarray):
        return frame.dtype.kind == "f"
    return not is_source(frame) and frame.is_floating_point()


def check_seen(config: Config, pixels: Any, fixations: NDArray[np.float32]) -> None:
    """Scanning (N, H, W, C) floats would cost more than classifying them: check a sparse grid and what was seen."""
    if config.has_overview:
        return check_floats(pixels)
    check_floats(pixels[:, :: pixels.shape[1] // 16 + 1, :: pixels.shape[2] // 16 + 1])
    size, scales, pool, mode = config.size, config.scales, config.glimpse_pool, config.padding_mode
    if isinstance(pixels, np.ndarray):
        return check_floats(_native.crop(pixels, fixations, size, scales, pool, mode))
    centers = pixels[:0].float().new_tensor(fixations)
    return check_floats(crop(pixels.movedim(3, 1), centers, size, scales, pool=pool, padding_mode=mode))
