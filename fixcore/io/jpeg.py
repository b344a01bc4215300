"""JPEG. A baseline file is indexed in C++ and read in parts, and libjpeg-turbo decodes both parts and whole files."""

import io
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import imagecodecs
import numpy as np
from PIL import Image

from fixcore.config import Config
from fixcore.errors import FixcoreError
from fixcore.io.imagefile import ImageFile, reading
from fixcore.io.orientation import Orientation
from fixcore.io.pillow import PillowImage
from fixcore.io.pixels import Pixels, block_means, check_pixel_count, full_range
from fixcore.kernels import _jpeg

_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")  # All that can end a scan.
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_PROGRESSIVE, _END, _SCAN, _APP1 = {0xC2, 0xCA}, 0xD9, 0xDA, 0xE1
_END_MARKER = b"\xff\xd9"
_METADATA = {"exif": b"Exif\0\0", "xmp": b"http://ns.adobe.com/xap/1.0/\0"}
_TRUNCATED = "image file is truncated"

# Noise that a decoder would take for the data that it lacks. It accepts one of the two, whichever restart is next.
_NOISE = bytes(151 * i % 255 for i in range(300))
_FILLERS = [b"".join(_NOISE[at:] + bytes([0xFF, 0xD0 + (at + i) % 8]) for i in range(8)) for at in (1, 5)]


class JpegFile(ImageFile):
    def __init__(self, data: bytes, name: str) -> None:
        self._data, self._name = data, name
        frame, info = None, dict[str, bytes]()
        for marker, content, _ in _segments(data):
            if marker == _SCAN:
                break
            if marker in _FRAMES and len(content) >= 6:
                frame, self._progressive = content, marker in _PROGRESSIVE
            elif marker == _APP1:
                info = {key: content for key, start in _METADATA.items() if content.startswith(start)} | info
        else:
            raise FixcoreError(_TRUNCATED)
        if frame is None:
            raise FixcoreError("it is a damaged JPEG, which gives no size")
        self._bits, height, width, self._components = struct.unpack_from(">BHHB", frame)
        self._orientation = Orientation.from_metadata(info)
        self.size = self._orientation.size(width, height)

    def in_parts(self, config: Config | None) -> "JpegSource | None":
        # In the time that decoding takes for a pixel: the index costs a fifth of that for each pixel, and a window
        # half as much again as its own MCUs, with 25,000 for the calls around it.
        fixations, side = (config.fixations, config.window << (config.scales - 1)) if config else (6, 96)
        if fixations * (1.5 * (side + 24) ** 2 + 25_000) > 0.8 * self.size[0] * self.size[1]:
            return None
        if config and config.has_overview and config.overview_pool % 8:
            return None
        try:
            return JpegSource(self._data, self._name, self._orientation, self.size)
        except ValueError:  # It is not baseline, or it is damaged, which decoding it whole will tell.
            return None

    def _decode(self) -> Pixels:
        """libjpeg makes up the pixels that a file lacks, so this sees to it that the last scan is there, and whole."""
        if self.size[0] * self.size[1] > 2**24 + 512 * len(self._data):  # A block of 64 pixels takes a bit at least.
            raise FixcoreError(f"{_TRUNCATED}: it is too short for {self.size[0]}×{self.size[1]} pixels")
        data, due = self._data, 64 * self._components  # The coefficients that have yet to get their last bit.
        for marker, content, end in _segments(data):
            if marker == _SCAN and len(content) >= 4:
                first, last, bits = content[-3:] if self._progressive else (0, 63, 0)
                due -= 0 if bits % 16 else content[0] * (last - first + 1)
            after = _MARKER.search(data, end) if due <= 0 else None
            if marker == _END or (after and after[0] == _END_MARKER):
                return self._upright(data)
            if due <= 0:
                return self._unclosed(data[: after.start()] if after else data.rstrip(b"\xff"))
        raise FixcoreError(_TRUNCATED)

    def _unclosed(self, scans: bytes) -> Pixels:
        """Of a file that has no end marker, such as a phone's panorama, up to where its last scan ends."""
        if _jpeg.is_baseline(scans):
            with suppress(ValueError):
                _jpeg.Index(scans)
                return self._upright(scans + _END_MARKER)
        else:  # The scan is whole if what follows it makes no difference.
            pixels = self._upright(scans + _END_MARKER)
            if all(np.array_equal(pixels, self._upright(scans + filler + _END_MARKER)) for filler in _FILLERS):
                return pixels
        raise FixcoreError(_TRUNCATED if len(scans) + 1 >= len(self._data) else f"{_TRUNCATED}, or damaged")

    def _upright(self, data: bytes) -> Pixels:
        if self._components == 4:  # Pillow knows Adobe's inverted CMYK.
            return PillowImage(Image.open(io.BytesIO(data))).decode()
        return self._orientation.upright(full_range(np.atleast_3d(imagecodecs.jpeg8_decode(data)), self._bits))


class JpegSource:
    """A baseline JPEG whose regions equal those of the whole decoded image. Threads may share it."""

    def __init__(self, data: bytes, name: str, orientation: Orientation, size: tuple[int, int]) -> None:
        self._data, self._name, self._orientation, self.size = data, name, orientation, size
        self._index = _jpeg.Index(data)
        self.channels, self.nbytes = self._index.channels, len(data) + self._index.nbytes

    def thumbnail(self, factor: int) -> Pixels:
        """At a multiple of 8 it comes from the index alone, and is within about half a grey level of the true means."""
        if factor % 8:
            return self.region(0, 0, *self.size, factor)
        eighth = self._orientation.upright(self._index.thumbnail())
        (width, height), (_, flip_x, flip_y) = self.size, self._orientation
        if flip_x and width % 8:
            eighth = _realigned(eighth.swapaxes(0, 1), width % 8).swapaxes(0, 1)
        if flip_y and height % 8:
            eighth = _realigned(eighth, height % 8)
        return block_means(eighth, factor // 8)

    def sparse_sample(self) -> Pixels:
        return self._index.thumbnail()

    def region(self, x0: int, y0: int, x1: int, y1: int, factor: int) -> Pixels:
        x0, y0, x1, y1 = self._orientation.stored_box((x0, y0, x1, y1), self.size)
        with reading(self._name):
            check_pixel_count(x1 - x0, y1 - y0, "it would have to be decoded")
            part, left, top = self._index.splice(x0, y0, x1, y1)
            stored = np.atleast_3d(imagecodecs.jpeg8_decode(part))[y0 - top : y1 - top, x0 - left : x1 - left]
        return block_means(self._orientation.upright(stored), factor)

    def __reduce__(self) -> tuple[Any, ...]:
        return JpegSource, (self._data, self._name, self._orientation, self.size)


def _segments(data: bytes) -> Iterator[tuple[int, bytes, int]]:
    """Each marker, with its segment's content and end. Scans and stray bytes are passed over."""
    end = 2
    while found := _MARKER.search(data, end):
        start = found.end()
        end = start if found[0] == _END_MARKER else start + int.from_bytes(data[start : start + 2])
        if end > len(data):
            return
        yield found[0][1], data[start + 2 : end], end


def _realigned(eighth: Pixels, first: int) -> Pixels:
    """A flip brings the short row of blocks, of `first` pixels, to the top. This moves the grid back to the corner."""
    wide, blended = eighth.astype(np.uint16), eighth.copy()
    blended[:-1] = (wide[:-1] * first + wide[1:] * (8 - first) + 4) // 8
    return blended
