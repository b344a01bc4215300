"""Pixels in memory: their types and limits, views of arrays and tensors, and the arithmetic that readers share."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fixcore.config import LONGEST_SIDE
from fixcore.errors import FixcoreError, describe
from fixcore.kernels import _native

# uint8 (0–255), uint16 (0–65535), bool or float (0–1), in any strides and byte order. The last axis is grey or RGB.
Pixels = NDArray[Any]

MOST_PIXELS = 2**30  # In an image that is decoded or copied. An array that is only fixated may have more.
LARGE_THUMBNAIL = 2**20  # Pixels. Beyond it, a thumbnail stays in integers, which take a quarter of the memory.
_PIXEL_TYPES = {np.dtype(kind).char for kind in (bool, np.uint8, np.uint16, np.float16, np.float32, np.float64)}
_USUAL_TYPES = frozenset(map(np.dtype, (np.uint8, np.uint16, np.float32, np.float64)))


def view_array(source: Any, batched: bool = False) -> Pixels:
    """Checked [N]HWC pixels of an array or a tensor, in place where NumPy has their type."""
    array = _channels_last(source, batched)
    if not isinstance(array, np.ndarray):
        if array.is_floating_point() and str(array.dtype) not in ("torch.float16", "torch.float32", "torch.float64"):
            array = array.float()  # NumPy has no such type.
        try:
            array = array.numpy(force=True)
        except (TypeError, RuntimeError) as error:
            raise FixcoreError(f"cannot read the pixels of this tensor: {describe(error)}") from error
    if array.dtype.char in _PIXEL_TYPES:
        return array
    if array.dtype.kind == "f":
        return array.astype(np.float32)
    raise FixcoreError(f"pixels must be uint8 (0–255), uint16 (0–65535) or float (0–1), not {array.dtype}")


def load_batch(images: Any) -> Pixels:
    """(N, H, W, C) pixels from an NHW or NHWC array, or an NHW or NCHW tensor."""
    if not is_array(images):
        raise FixcoreError(f"a batch is one array or tensor, not {type(images).__name__}: call the predictor on a list")
    if isinstance(images, np.ndarray) and images.ndim == 3 and images.shape[2] in (1, 3) and images.shape[1] > 4:
        raise FixcoreError(f"an array of shape {images.shape} looks like one HWC image: a batch of it is array[None]")
    return view_array(images, batched=True)


def on_device(source: Any, device: str, batched: bool) -> Any:
    """An [N]HWC view of a tensor that is on this kind of device, and has pixels of a usual type. Else None."""
    if not (_is_tensor(source) and source.device.type == device and source.numel()):
        return None
    if not (source.is_floating_point() or str(source.dtype) in ("torch.uint8", "torch.uint16")):
        return None
    return _channels_last(source.detach(), batched)


def white_level(pixels: Pixels) -> int:
    return 256**pixels.itemsize - 1 if pixels.dtype.kind == "u" else 1


def usual_type(pixels: Pixels) -> Pixels:
    """The pixels as uint8, uint16, float32 or float64, in the machine's byte order."""
    if pixels.dtype in _USUAL_TYPES:
        return pixels
    return pixels.astype(np.uint16 if pixels.dtype.kind == "u" else np.float32)


def check_pixel_count(width: int, height: int, reason: str) -> None:
    if width * height > MOST_PIXELS:
        raise FixcoreError(f"{width}×{height} is over the limit of {MOST_PIXELS:,} pixels, and {reason}")


def check_floats(values: Any) -> None:
    """Raise unless all of an array or a tensor is from 0 to 1."""
    low, high = float(values.min()), float(values.max())
    if not (low >= -1e-3 and high <= 1 + 1e-3):  # The slack is for rounding in the caller's arithmetic.
        found = "NaN" if np.isnan(low) else f"values from {low:.4g} to {high:.4g}"
        raise FixcoreError(f"float pixels must be from 0 to 1, but this image has {found}: scale it, or pass uint8")


def to_uint8(pixels: Pixels) -> NDArray[np.uint8]:
    if pixels.dtype == np.uint8:
        return pixels
    scaled = np.nan_to_num(pixels * np.float32(255 / white_level(pixels)), copy=False)
    return np.rint(scaled.clip(0, 255, out=scaled), out=scaled).astype(np.uint8)


def block_means(pixels: Pixels, factor: int) -> Pixels:
    """The means of square blocks, of which those at the edge may be smaller. A factor over 1 gives float32."""
    return pixels if factor == 1 else _native.block_means(pixels, factor)


def full_range(samples: Pixels, bits: int) -> Pixels:
    """Unsigned samples of 1 to 16 bits, stretched to fill uint8 or uint16."""
    kind = np.uint8 if bits <= 8 else np.uint16
    if bits in (8, 16):
        return samples.astype(kind, copy=False)
    levels = np.linspace(0, np.iinfo(kind).max, 2**bits).round().astype(kind)
    return levels.take(samples, mode="clip")


def to_uint16(samples: NDArray[np.integer]) -> Pixels:
    """Narrow integers of 32 bits or more. No value of theirs is agreed to be white, so they must fit in 16 bits."""
    if (low := samples.min()) < 0 or samples.max() > 65535:
        found = f"values from {low} to {samples.max()}"
        raise FixcoreError(f"{samples.dtype.name} pixels must be from 0 to 65535, but this image has {found}")
    return samples.astype(np.uint16)


def on_black(samples: Pixels) -> Pixels:
    """Composite (H, W) or (H, W, C) samples on black. The last of 2 or 4 channels is alpha."""
    if samples.ndim == 2 or samples.shape[2] in (1, 3):
        return np.atleast_3d(samples)
    colour, alpha, white = samples[..., :-1], samples[..., -1:], white_level(samples)
    if alpha.min() == white:
        return np.dstack([colour[..., c] for c in range(colour.shape[2])])  # Thrice as fast as copying pixel by pixel.
    if samples.dtype.kind == "f":
        return colour * alpha
    product = np.multiply(colour, alpha, dtype=f"u{2 * samples.itemsize}")
    product += white // 2
    return np.floor_divide(product, white, out=product).astype(samples.dtype)


def without_alpha(samples: Pixels) -> Pixels:
    """Composite a whole image on black, or on white if it is drawn in nothing but black ink."""
    pixels = on_black(samples)
    if samples.ndim == 3 and samples.shape[2] in (2, 4) and not pixels.any():
        alpha = samples[..., -1:]
        if alpha.min() < alpha.max():
            return np.repeat(white_level(alpha) - alpha, pixels.shape[2], axis=2)
    return pixels


def is_array(source: object) -> bool:
    return isinstance(source, np.ndarray) or _is_tensor(source)


def _is_tensor(source: object) -> bool:
    torch = sys.modules.get("torch")  # Whoever holds a tensor has imported torch.
    return torch is not None and isinstance(source, torch.Tensor)


def _channels_last(source: Any, batched: bool) -> Any:
    """A checked [N]HWC view of an array or a tensor."""
    axes = 4 if batched else 3
    if isinstance(source, np.ndarray):
        view, kind, layout = np.asarray(source), "an array", "HWC"
    else:
        view, kind, layout = source.movedim(-3, -1) if source.ndim == axes else source, "a tensor", "CHW"
    if view.ndim == axes - 1:
        view = view[..., None]
    shape = view.shape
    if len(shape) != axes or shape[-1] not in (1, 3):
        layouts = f"NHW or N{layout}" if batched else f"HW or {layout}"
        hint = "; use Predictor.batch for a batch" if len(shape) == 4 and not batched else ""
        raise FixcoreError(f"{kind} must be {layouts} with 1 or 3 channels, not {tuple(source.shape)}{hint}")
    if not (shape[-3] and shape[-2]):
        raise FixcoreError(f"{kind} of shape {tuple(source.shape)} has no pixels")
    if shape[-3] > LONGEST_SIDE or shape[-2] > LONGEST_SIDE:
        raise FixcoreError(f"{kind} of shape {tuple(source.shape)} has a side over the limit of {LONGEST_SIDE:,}")
    return view
