"""The one image decoder: files, bytes, PIL images, arrays and tensors, all to (H, W, C) pixels."""

import io
import os
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from fixcore.errors import FixcoreError, describe

# uint8 (0–255), uint16 (0–65535), or float32 or float64 (0–1), in any strides. The last axis is grey or RGB.
Pixels = NDArray[Any]

_PIXEL_TYPES = frozenset(map(np.dtype, (np.uint8, np.uint16, np.float32, np.float64)))


def load_image(source: Any) -> Pixels:
    """Upright (H, W, C) pixels, where C is 1 for grey or 3 for RGB.

    `source` is a path, bytes, a binary file object, a PIL image, an HW or HWC array, or an HW or CHW tensor.
    Arrays and CPU tensors come back as views. Encoded images are turned as their EXIF says, keep 16-bit
    grey, and have their transparency composited on black.
    """
    if isinstance(source, np.ndarray) or _is_tensor(source):
        return _from_array(source, batched=False)
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
    elif isinstance(source, bytes | bytearray | memoryview):
        name, source = "from bytes", io.BytesIO(source)
    elif isinstance(source, Image.Image) or hasattr(source, "read"):
        name = getattr(source, "filename", None) or getattr(source, "name", None) or f"from {type(source).__name__}"
    else:
        raise FixcoreError(
            f"an image is a path, bytes, a file object, a PIL image, an array or a tensor, not {type(source).__name__}"
        )
    try:
        if isinstance(source, Image.Image):
            return _from_pil(source)
        with Image.open(source) as image:
            return _from_pil(image)
    except UnidentifiedImageError as error:
        raise FixcoreError(f"cannot read image {name}: damaged, or not in a known image format") from error
    except Exception as error:  # Pillow's decoders report damage with many kinds of exception.
        raise FixcoreError(f"cannot read image {name}: {describe(error)}") from error


def load_batch(images: Any) -> Pixels:
    """(N, H, W, C) pixels from an NHW or NHWC array, or an NHW or NCHW tensor."""
    if not (isinstance(images, np.ndarray) or _is_tensor(images)):
        raise FixcoreError(f"a batch is one array or tensor, not {type(images).__name__}: call the predictor on a list")
    return _from_array(images, batched=True)


def on_device(source: Any, device: str, batched: bool) -> Any:
    """An [N]HWC view of a tensor that is on this kind of device, and has pixels of a usual type. Else None."""
    if not (_is_tensor(source) and source.device.type == device and source.numel()):
        return None
    if not (source.is_floating_point() or str(source.dtype) in ("torch.uint8", "torch.uint16")):
        return None
    return _channels_last(source.detach(), batched)


def white_level(pixels: Pixels) -> int:
    return 1 if pixels.dtype.kind == "f" else 256**pixels.itemsize - 1


def to_uint8(pixels: Pixels) -> NDArray[np.uint8]:
    if pixels.dtype == np.uint8:
        return pixels
    scaled = np.nan_to_num(pixels * np.float32(255 / white_level(pixels)), copy=False)
    return np.rint(scaled.clip(0, 255, out=scaled), out=scaled).astype(np.uint8)


def _is_tensor(source: object) -> bool:
    torch = sys.modules.get("torch")  # Whoever holds a tensor has imported torch.
    return torch is not None and isinstance(source, torch.Tensor)


def _channels_last(source: Any, batched: bool) -> Any:
    """A checked [N]HWC view of an array or a tensor."""
    view, kind, layout = source, "an array", "HWC"
    if not isinstance(source, np.ndarray):
        view, kind, layout = source.movedim(-3, -1) if source.ndim == 3 + batched else source, "a tensor", "CHW"
    if view.ndim == 2 + batched:
        view = view[..., None]
    shape = view.shape
    if len(shape) != 3 + batched or shape[-1] not in (1, 3):
        n = "N" * batched
        hint = "; use Predictor.batch for a batch" if len(shape) == 4 and not batched else ""
        raise FixcoreError(f"{kind} must be {n}HW or {n}{layout} with 1 or 3 channels, not {tuple(source.shape)}{hint}")
    if not (shape[-3] and shape[-2]):
        raise FixcoreError(f"{kind} of shape {tuple(source.shape)} has no pixels")
    return view


def _from_array(source: Any, batched: bool) -> Pixels:
    array = _channels_last(source, batched)
    if not isinstance(array, np.ndarray):
        array = (array.float() if array.is_floating_point() and array.itemsize < 4 else array).numpy(force=True)
    if array.dtype in _PIXEL_TYPES:
        return array
    if array.dtype.kind in "fb":
        return array.astype(np.float32)
    if array.dtype.kind == "u" and array.itemsize == 2:  # The other byte order.
        return array.astype(np.uint16)
    raise FixcoreError(f"pixels must be uint8 (0–255), uint16 (0–65535) or float (0–1), not {array.dtype}")


def _from_pil(image: Image.Image) -> Pixels:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow's own conversion would clip these to white.
        deep = np.asarray(image)
        if deep.min() < 0 or deep.max() > 65535:
            raise FixcoreError("its integer pixels do not fit in 16 bits")
        array = np.where(deep == image.info.get("transparency", -1), 0, deep).astype(np.uint16)
    elif image.mode == "F":
        array = np.asarray(image)
    else:
        mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
        if image.has_transparency_data:
            layer = image.convert(f"{mode}A")
            image = Image.composite(layer.convert(mode), Image.new(mode, image.size), layer.getchannel("A"))
        array = np.asarray(image if image.mode == mode else image.convert(mode))
    return _from_array(array, batched=False)
