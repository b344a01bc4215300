"""JPEG. A baseline file is indexed in C++ and read in parts, and libjpeg-turbo decodes both parts and whole files."""

from typing import Any

import imagecodecs
import numpy as np

from fixcore.config import Config
from fixcore.io.imagefile import ImageFile, reading
from fixcore.io.jpeg_decode import decode_jpeg, with_huffman_tables
from fixcore.io.jpeg_segments import APP1, read_header
from fixcore.io.orientation import Orientation
from fixcore.io.pixels import Pixels, block_means, check_pixel_count, full_range, on_black
from fixcore.kernels import ENGINE_ERROR

if not ENGINE_ERROR:
    from fixcore.kernels import _jpeg

_METADATA = {"exif": b"Exif\0\0", "xmp": b"http://ns.adobe.com/xap/1.0/\0"}

# What reading in parts costs, in units of the time that decoding takes for one pixel.
_INDEX_COST = 0.2  # For each pixel of the image.
_WINDOW_COST = 1.5  # For each pixel that is decoded for a window.
_CALL_COST = 25_000  # For each window.
_WINDOW_MARGIN = 24  # The pixels by which whole blocks make a window's side longer, on average.
_USUAL_FIXATIONS, _USUAL_WINDOW = 6, 96  # What is read where no model is given, and its side in pixels.


class JpegFile(ImageFile):
    def __init__(self, data: bytes, name: str) -> None:
        self._data, self._name = data, name
        self._header = read_header(data)
        info: dict[str, bytes] = {}
        for marker, content, _ in self._header.segments:
            for key, start in _METADATA.items():
                if marker == APP1 and content.startswith(start):
                    info.setdefault(key, content)
        self._orientation = Orientation.from_metadata(info)
        self.size = self._orientation.size(self._header.width, self._header.height)

    def in_parts(self, config: Config | None) -> "JpegSource | None":
        fixations, side = _USUAL_FIXATIONS, _USUAL_WINDOW
        if config:
            fixations, side = config.fixations, config.window * 2 ** (config.scales - 1)
        pixels = self.size[0] * self.size[1]
        window_cost = _WINDOW_COST * (side + _WINDOW_MARGIN) ** 2 + _CALL_COST
        if ENGINE_ERROR or _INDEX_COST * pixels + fixations * window_cost > pixels:
            return None
        if config and config.has_overview and config.overview_pool % 8:
            return None
        try:
            return JpegSource(with_huffman_tables(self._data, self._header), self._name, self._orientation, self.size)
        except ValueError:  # It is not baseline, or it is damaged, which decoding it whole will tell.
            return None

    def _decode(self) -> Pixels:
        samples = full_range(decode_jpeg(self._data, self._header), self._header.bits)
        return self._orientation.upright(on_black(samples))  # CMYK is stored inverted, so K darkens as alpha does.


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


def _realigned(eighth: Pixels, first: int) -> Pixels:
    """Blend each row of a flipped thumbnail with the next, since its top row stands for `first` pixels and not 8."""
    wide, blended = eighth.astype(np.uint16), eighth.copy()
    blended[:-1] = (wide[:-1] * first + wide[1:] * (8 - first) + 4) // 8
    return blended
