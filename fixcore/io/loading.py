"""Loading an image of any kind. Formats are told apart by content, and each goes to the library that reads it right."""

import inspect
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from PIL import Image, UnidentifiedImageError

from fixcore.config import LONGEST_SIDE, Config
from fixcore.errors import FixcoreError
from fixcore.io.imagefile import ImageFile, reading
from fixcore.io.pillow import PillowImage
from fixcore.io.pixels import Pixels, check_pixel_count, is_array, usual_type, view_array
from fixcore.io.sources import ArraySource, ImageSource, is_source

HEIF = re.compile(rb"....ftyp(he[iv][cxms]|m[is]f1(?!.*avi[fs]))", re.DOTALL)
_VIDEO = re.compile(rb"....ftyp(iso|mp4|qt|M4V|3g|avc1|dash)|\x1aE\xdf\xa3|RIFF....AVI ", re.DOTALL)


def load_image(source: Any) -> Pixels:
    """Upright (H, W, C) pixels, where C is 1 for grey or 3 for RGB.

    `source` is a path, bytes, a binary file object, a PIL image, an HW or HWC array, an HW or CHW tensor, or an
    `ImageSource`. Arrays and CPU tensors of uint8, uint16, float32 or float64 come back as views. Encoded images are
    turned as their EXIF says, keep 16 bits, and have their transparency composited on black, or on white if all
    their ink is black.
    """
    return usual_type(view_image(source))


def view_image(source: Any) -> Pixels:
    """As `load_image`, but an array of any type stays as it is."""
    if is_array(source):
        return view_array(source)
    if is_source(source):
        width, height = source.size
        check_pixel_count(width, height, "it would have to be read whole")
        return view_array(source.region(0, 0, width, height, 1))
    with open_file(source) as file:
        return file.decode()


def open_source(image: Any, config: Config | None = None) -> ImageSource:
    """A source for anything that `load_image` takes.

    A file that must be decoded whole gives an `ArraySource`, as does one for which that is faster with this model.
    """
    if is_array(image):
        return ArraySource(view_array(image))
    if is_source(image):
        if image.channels not in (1, 3) or not all(1 <= side <= LONGEST_SIDE for side in image.size):
            raise FixcoreError(f"an image source must have 1 or 3 channels, and sides from 1 to {LONGEST_SIDE:,}")
        return image
    with open_file(image) as file:
        return file.in_parts(config) or ArraySource(file.decode())


def image_size(image: Any) -> tuple[int, int]:
    """The upright width and height. Of a file, only the header is parsed."""
    if is_array(image) or is_source(image):
        return open_source(image).size
    with open_file(image) as file:
        return file.size


@contextmanager
def open_file(source: Any) -> Iterator[ImageFile]:
    """The reader for a path, bytes, a file object or a PIL image. What fails within is reported under its name."""
    if isinstance(source, str | os.PathLike):
        name = os.fsdecode(source)
        with reading(name), open(name, "rb") as file:  # noqa: PTH123 (making a Path takes as long as opening the file)
            yield _reader(file, name, is_path=True) if file.seekable() else _reader(_rewound(file), name)
    elif isinstance(source, bytes | bytearray | memoryview):
        with reading("from bytes"):
            yield _reader(io.BytesIO(source), "from bytes")
    elif isinstance(source, Image.Image) or hasattr(source, "read"):
        name = getattr(source, "filename", None) or getattr(source, "name", None) or f"from {type(source).__name__}"
        with reading(name):
            stream = _unread_file(source) if isinstance(source, Image.Image) else source
            yield PillowImage(source) if stream is None else _reader(_rewound(stream), name)
    else:
        raise FixcoreError(
            "an image is a path, bytes, a file object, a PIL image, an array, a tensor or an ImageSource,"
            f" not {type(source).__name__}"
        )


def _unread_file(image: Any) -> IO[bytes] | None:
    """The file behind a PIL image that is not loaded yet, if it is in a format of which Pillow misreads some kinds."""
    if image.format not in ("JPEG", "MPO", "PNG", "TIFF") or not image.tile:
        return None
    if image.format in ("PNG", "TIFF"):
        return None if image.is_animated else image.fp
    drafted = bool(image.decoderconfig)  # The caller has asked for another size than the file's.
    return None if drafted or image.tell() > 0 else image.fp


def _rewound(stream: Any) -> IO[bytes]:
    """A file object's bytes: from the start if it can seek, and otherwise from where it stands."""
    if inspect.iscoroutinefunction(stream.read):
        if not hasattr(stream, "file"):
            raise FixcoreError("its read() is async: pass the bytes of `await upload.read()`")
        stream = stream.file  # As in Starlette's and FastAPI's uploads.
    if isinstance(stream, io.TextIOBase):
        raise FixcoreError("it was opened as text: open it with 'rb'")
    with suppress(AttributeError, OSError):
        stream.seek(0)
    return io.BytesIO(stream.read())


def _reader(file: IO[bytes], name: str, is_path: bool = False) -> ImageFile:
    """The reader for the format that the first bytes show. Each format's libraries are imported on first use."""
    start = file.read(40)
    file.seek(0)
    if start.startswith(b"\xff\xd8\xff"):
        from fixcore.io.jpeg import JpegFile

        return JpegFile(file.read(), name)
    if start.startswith(b"\x89PNG\r\n\x1a\n"):
        from fixcore.io.png import PngFile

        return PngFile(file.read())
    if start.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        from fixcore.io.tiff import open_tiff

        return open_tiff(name, Path(name).absolute() if is_path else file.read())
    if HEIF.match(start):
        from fixcore.io.heif import HeifFile

        return HeifFile(file.read())
    try:
        image = Image.open(file)
    except UnidentifiedImageError as error:
        if _VIDEO.match(start):
            raise FixcoreError(
                "it is a video: give its path to Predictor.video, or to predict under a name such as clip.mp4"
            ) from error
        raise FixcoreError("it is not in a known image format" if start else "it is empty") from error
    except Image.DecompressionBombError as error:
        raise FixcoreError("it is over PIL.Image.MAX_IMAGE_PIXELS: save it as JPEG, PNG or TIFF") from error
    if image.format in ("PPM", "JPEG2000") and image.mode in ("RGB", "RGBA"):
        from fixcore.io.deep_colour import DeepColourImage

        return DeepColourImage(image, file)
    return PillowImage(image)
