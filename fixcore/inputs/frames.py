"""A frame is an opened image of any kind. These open one, and cut from it what a model sees."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fixcore.camera import WIDEST_BLOCK
from fixcore.config import Config
from fixcore.inputs.scaling import Placement, adapt, place
from fixcore.io.loading import open_file, open_source
from fixcore.io.pixels import check_floats, check_pixel_count, is_array, on_device, view_array
from fixcore.io.sources import ArraySource, callback_source, is_source, read_glimpse, read_pooled
from fixcore.kernels import _native, crop

# An (H, W, C) array, an `ImageSource`, or an (H, W, C) tensor on a GPU, from which nothing is brought to the host.
Frame = Any

_FLOAT_GRID = 16  # The side of the grid of float pixels that is always checked.
_SCENE_BITS = 5  # csrc/core/tracker.cpp takes a scene as at most 32 blocks a side.


def open_frame(image: Any, config: Config, gpu: str | None, resize: bool | None) -> Frame:
    """An array, a tensor if it is already on the `gpu`, or else a source that is read in parts."""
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


def adapt_frame(frame: Frame, config: Config, resize: bool | None, invert: bool) -> tuple[Frame, Placement | None]:
    """The frame as the model is to get it, and how it was adapted, if it was. That is done on the host."""
    if placement := place(config, frame_size(frame), resize, invert):
        if is_array(frame) and not isinstance(frame, np.ndarray):
            frame = view_array(frame.movedim(2, 0))
        frame = adapt(config, frame, placement)
    return frame, placement


def frame_size(frame: Frame) -> tuple[int, int]:
    return frame.shape[1::-1] if is_array(frame) else frame.size


def cut_glimpse(frame: Frame, center: NDArray[np.float32], config: Config) -> Any:
    """(scales, C, size, size), in the frame's own colours."""
    if not is_array(frame):
        return read_glimpse(frame, center, config)
    return _crop(frame[None], center[None, None], config)[0, 0]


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


def on_host(frame: Frame) -> Any:
    """The frame as the core takes it. Of a tensor on a GPU, that is only a thumbnail."""
    if is_source(frame):
        return callback_source(frame)
    check_pixel_count(*frame_size(frame), "a stream reads all of them")
    if isinstance(frame, np.ndarray):
        return frame
    from fixcore.kernels.pooling import pool

    block = 1 << max((max(frame_size(frame)) - 1).bit_length() - _SCENE_BITS, 0)
    return pool(frame.movedim(2, 0)[None], min(block, WIDEST_BLOCK), "edge")[0].movedim(0, 2).cpu().numpy()


def is_float(frame: Frame) -> bool:
    """Whether it is an array or a tensor of floats. A source's parts are checked as they are read."""
    if isinstance(frame, np.ndarray):
        return frame.dtype.kind == "f"
    return is_array(frame) and frame.is_floating_point()


def check_seen(config: Config, pixels: Any, fixations: NDArray[np.float32]) -> None:
    """Scanning (N, H, W, C) floats would cost more than classifying them: check a sparse grid and what was seen."""
    if config.has_overview:
        check_floats(pixels)
    else:
        check_floats(pixels[:, :: pixels.shape[1] // _FLOAT_GRID + 1, :: pixels.shape[2] // _FLOAT_GRID + 1])
        check_floats(_crop(pixels, fixations, config))


def _crop(pixels: Any, centers: NDArray[np.float32], config: Config) -> Any:
    """The glimpses of an (N, H, W, C) array or tensor at (N, T, 2) centres."""
    size, scales, pool, mode = config.size, config.scales, config.glimpse_pool, config.padding_mode
    if isinstance(pixels, np.ndarray):
        return _native.crop(pixels, centers, size, scales, pool, mode)
    on_its_device = pixels[:0].float().new_tensor(centers)
    return crop(pixels.movedim(3, 1), on_its_device, size, scales, pool=pool, padding_mode=mode)
