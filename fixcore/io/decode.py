"""The one image decoder: files, bytes, PIL images, arrays and tensors, all to (H, W, C) pixels."""

import io
import os
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from fixcore.config import LONGEST_SIDE
from fixcore.errors import FixcoreError, describe

# uint8 (0–255), uint16 (0–65535), bool or float (0–1), in any strides and byte order. The last axis is grey or RGB.
Pixels = NDArray[Any]

MOST_PIXELS = 2**30  # In an image that is decoded or copied. An array that is only fixated may have more.
_TURNS = dict(
    enumerate(
        ("FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE", "ROTATE_270", "TRANSVERSE", "ROTATE_90"), 2
    )
)
_USUAL_TYPES = frozenset(map(np.dtype, (np.uint8, np.uint16, np.float32, np.float64)))


def load_image(source: Any) -> Pixels:
    """Upright (H, W, C) pixels, where C is 1 for grey or 3 for RGB.

    `source` is a path, bytes, a binary file object, a PIL image, an HW or HWC array, or an HW or CHW tensor.
    Arrays and CPU tensors of uint8, uint16, float32 or float64 come back as views. Encoded images are turned as
    their EXIF says, keep 16-bit grey, and have their transparency composited on black.
    """
    return usual_type(view_image(source))


def view_image(source: Any) -> Pixels:
    """As `load_image`, but an array of any type stays as it is."""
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
        with Path(source).open("rb") if isinstance(source, str | os.PathLike) else nullcontext(source) as file:
            return _from_pil(_open(file))
    except UnidentifiedImageError as error:
        raise FixcoreError(f"cannot read image {name}: damaged, or not in a known image format") from error
    except Image.DecompressionBombError as error:
        raise FixcoreError(f"cannot read image {name}: {describe(error)} (see PIL.Image.MAX_IMAGE_PIXELS)") from error
    except Exception as error:  # Pillow's decoders report damage with many kinds of exception.
        raise FixcoreError(f"cannot read image {name}: {describe(error)}") from error


def load_batch(images: Any) -> Pixels:
    """(N, H, W, C) pixels from an NHW or NHWC array, or an NHW or NCHW tensor."""
    if not (isinstance(images, np.ndarray) or _is_tensor(images)):
        raise FixcoreError(f"a batch is one array or tensor, not {type(images).__name__}: call the predictor on a list")
    if isinstance(images, np.ndarray) and images.ndim == 3 and images.shape[2] in (1, 3) and images.shape[1] > 4:
        raise FixcoreError(f"an array of shape {images.shape} looks like one HWC image: a batch of it is array[None]")
    return _from_array(images, batched=True)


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
    if pixels.dtype in _USUAL_TYPES:
        return pixels
    return pixels.astype(np.uint16 if pixels.dtype.kind == "u" else np.float32)


def check_pixel_count(width: int, height: int, reason: str) -> None:
    if width * height > MOST_PIXELS:
        raise FixcoreError(f"{width}×{height} is over the limit of {MOST_PIXELS:,} pixels, and {reason}")


def check_floats(values: Any) -> None:
    """Of an array or a tensor."""
    low, high = float(values.min()), float(values.max())
    if not (low >= -1e-3 and high <= 1 + 1e-3):  # The slack is for rounding in the caller's arithmetic.
        found = "NaN" if np.isnan(low) else f"values from {low:.4g} to {high:.4g}"
        raise FixcoreError(f"float pixels must be from 0 to 1, but this image has {found}: scale it, or pass uint8")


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
    if isinstance(source, np.ndarray):
        view, kind, layout = np.asarray(source), "an array", "HWC"
    else:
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
    if shape[-3] > LONGEST_SIDE or shape[-2] > LONGEST_SIDE:
        raise FixcoreError(f"{kind} of shape {tuple(source.shape)} has a side over the limit of {LONGEST_SIDE:,}")
    return view


def _from_array(source: Any, batched: bool) -> Pixels:
    array = _channels_last(source, batched)
    if not isinstance(array, np.ndarray):
        if array.is_floating_point() and str(array.dtype) not in ("torch.float16", "torch.float32", "torch.float64"):
            array = array.float()  # NumPy has no such type.
        try:
            array = array.numpy(force=True)
        except (TypeError, RuntimeError) as error:
            raise FixcoreError(f"cannot read the pixels of this tensor: {describe(error)}") from error
    if array.dtype.char in "BH?efd":
        return array
    if array.dtype.kind == "f":
        return array.astype(np.float32)
    raise FixcoreError(f"pixels must be uint8 (0–255), uint16 (0–65535) or float (0–1), not {array.dtype}")


def _open(file: Any) -> Image.Image:
    image = Image.open(file)
    if image.format == "PNG" and (seekable := image.fp):  # Decoding alone ignores the checksums of the pixels.
        image.verify()
        image = Image.open(seekable, formats=["PNG"])
    return image


def _load(image: Any) -> None:
    """Decode, around two faults of Pillow's."""
    packing = image.tile[0][3] if getattr(image, "tile", None) else None
    name = getattr(image, "filename", "")
    if image.format == "TIFF":  # Given its name, it maps the file, and mistakes the size of an image that is turned.
        image.filename = ""
    try:
        image.load()
    finally:
        if image.format == "TIFF":
            image.filename = name
    # It stretches grey of 2 or 4 bits to 8, but not the value that is transparent.
    if image.format == "PNG" and image.mode == "L" and 0 < (key := image.info.get("transparency", 0)) < 16:
        for bits, stretch in {"L;2": 85, "L;4": 17}.items():
            # Once an image is loaded, only its pixels show its depth.
            if packing == bits or (not packing and key * stretch < 256 and not (np.asarray(image) % stretch).any()):
                image.info["transparency"] = key * stretch
                break


def _from_pil(image: Image.Image) -> Pixels:
    check_pixel_count(*image.size, "it would have to be decoded")
    if image.format == "EPS":
        raise FixcoreError("it is a PostScript program, and not pixels")
    _load(image)
    # Pillow's exif_transpose also writes the tags anew, and fails on any that a camera got wrong.
    if (turn := _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))) is not None:
        image = image.transpose(Image.Transpose[turn])
    key = image.info.get("transparency")
    if image.mode.startswith("I"):  # Pillow's own conversion would clip these to white.
        deep = np.asarray(image)
        if deep.min() < 0 or deep.max() > 65535:
            raise FixcoreError("its integer pixels do not fit in 16 bits")
        array = (deep if key is None else np.where(deep == key, 0, deep)).astype(np.uint16)
    elif image.mode == "F":
        check_floats(array := np.asarray(image))
    else:
        mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
        if image.has_transparency_data:
            layer = image.convert(f"{mode}A")
            image = Image.composite(layer.convert(mode), Image.new(mode, image.size), layer.getchannel("A"))
        array = np.asarray(image if image.mode == mode else image.convert(mode))
    return _from_array(array, batched=False)
