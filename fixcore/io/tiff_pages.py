"""The pages of a TIFF: where their samples lie, and what the samples mean."""

import math
from collections.abc import Callable
from itertools import product
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffPage

from fixcore.errors import FixcoreError
from fixcore.io.orientation import Box
from fixcore.io.pixels import MOST_PIXELS, Pixels, check_floats, full_range, on_black, to_uint16, white_level
from fixcore.io.tiff_codecs import segment_decoder

_USUAL_BANDS = 4  # The limit on pixels allows for so many samples in each.


class AmbiguousTiffError(FixcoreError):
    """The file is sound, but holds more than one picture."""

    def __init__(self, contents: str) -> None:
        super().__init__(f"{contents}: save what is to be classified as one grey or RGB image, or pass it as an array")


class Level:
    """An image at one resolution, in segments: tiles or strips, of one page or of a page for each channel."""

    def __init__(self, pages: list[Any]) -> None:
        page: TiffPage = pages[0].keyframe
        planes, depth, height, width, self._interleaved = page.shaped
        self.size, self.tiled, self._dtype = (width, height), page.is_tiled, page.dtype
        self._decode = segment_decoder(page)
        self.segment_size = (page.tilewidth, page.tilelength) if self.tiled else (width, min(page.rowsperstrip, height))
        self._raw = None  # The type of samples that lie in the file row after row, and so need no decoding.
        if page.is_final and not self.tiled and all(one.is_contiguous for one in pages):
            self._raw, self.segment_size = np.dtype(page.parent.byteorder + np.dtype(page.dtype).char), (width, 1)
        segment_pixels = math.prod(self.segment_size) * page.tiledepth
        if not 0 < segment_pixels * math.ceil(self._interleaved / _USUAL_BANDS) <= MOST_PIXELS:
            raise FixcoreError(f"a tile or a strip of it is empty, or over the limit of {MOST_PIXELS:,} pixels")
        self._columns = math.ceil(width / self.segment_size[0])
        per_plane = self._columns * math.ceil(height / self.segment_size[1]) * math.ceil(depth / page.tiledepth)
        # The page of each plane, and the index there of its first segment.
        self._planes = [(one, plane * per_plane) for one in pages for plane in range(planes)]
        for one in pages:
            offsets, counts = one.dataoffsets, one.databytecounts
            if min(len(offsets), len(counts)) < planes * per_plane and not self._raw:
                raise FixcoreError("it is a damaged TIFF, which does not list all its tiles or strips")
            last = offsets.index(max(offsets))
            end = offsets[0] + page.nbytes if self._raw else offsets[last] + counts[last]
            if end > page.parent.filehandle.size:
                raise FixcoreError("image file is truncated")

    def chunk(self, pixels: int) -> tuple[int, int]:
        """The width and height of a box of whole segments that has about so many pixels."""
        width, height = self.segment_size
        across = width * max(1, math.isqrt(pixels) // width)
        return across, height * max(1, pixels // (across * height))

    def read(self, file: IO[bytes], box: Box) -> NDArray[Any]:
        """The (H, W, samples) of a box of the stored image. A segment that the file leaves out is zeros."""
        x0, y0, x1, y1 = box
        bands = self._interleaved * len(self._planes)
        if (x1 - x0) * (y1 - y0) * bands > _USUAL_BANDS * MOST_PIXELS:
            raise FixcoreError(f"its {bands} bands are too many to decode at this size")
        samples = np.zeros((y1 - y0, x1 - x0, bands), self._dtype)
        width, height = self.segment_size
        for i, (page, first) in enumerate(self._planes):
            plane = samples[..., i * self._interleaved : (i + 1) * self._interleaved]
            if self._raw:  # Each segment is a row.
                row_bytes = width * self._interleaved * self._raw.itemsize
                file.seek(page.dataoffsets[0] + (first + y0) * row_bytes)
                rows = np.frombuffer(file.read((y1 - y0) * row_bytes), self._raw)
                plane[:] = rows.reshape(-1, width, self._interleaved)[:, x0:x1]
                continue
            for top, left in product(range(y0 - y0 % height, y1, height), range(x0 - x0 % width, x1, width)):
                index = first + top // height * self._columns + left // width
                if page.databytecounts[index]:
                    segment = self._segment(file, page, index)
                    part = segment[max(y0 - top, 0) : y1 - top, max(x0 - left, 0) : x1 - left]
                    plane[max(top - y0, 0) : top + height - y0, max(left - x0, 0) : left + width - x0] = part
        return samples

    def _segment(self, file: IO[bytes], page: Any, index: int) -> NDArray[Any]:
        file.seek(page.dataoffsets[index])
        return self._decode(file.read(page.databytecounts[index]), index)


class Samples:
    """How a page's samples become grey or RGB pixels. `pages` is how many of them make up the image."""

    def __init__(self, page: TiffPage, pages: int) -> None:
        if page.dtype is None or page.dtype.kind not in "buif" or not isinstance(page.bitspersample, int):
            raise FixcoreError(f"TIFF samples of format {page.sampleformat} and {page.bitspersample} bits are not read")
        self._photometric, self._bits, count = page.photometric, page.bitspersample, page.samplesperpixel * pages
        if "PhotometricInterpretation" not in page.tags and self._bits > 1:  # tifffile would take zero for white.
            self._photometric = PHOTOMETRIC.MINISBLACK
        self._palette = None
        if self._photometric == PHOTOMETRIC.PALETTE and pages == 1:
            colours = np.asarray(page.colormap).T  # Of 16 bits, though some programs write 8.
            self._palette = (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)

        extras = list(page.extrasamples)
        if self._photometric == PHOTOMETRIC.RGB and count == 4 and not extras:
            extras = [EXTRASAMPLE.UNASSALPHA]
        # Associated alpha is already multiplied into the colours.
        self._alpha = extras.index(EXTRASAMPLE.UNASSALPHA) - len(extras) if EXTRASAMPLE.UNASSALPHA in extras else None
        bands = count - sum(extra != EXTRASAMPLE.UNSPECIFIED for extra in extras)
        self.colours = 3 if bands >= 3 else 1
        if self._photometric == PHOTOMETRIC.SEPARATED:  # CMYK.
            self.colours = 4
        if self._photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE) and bands > self.colours:
            raise AmbiguousTiffError(f"it holds {bands} bands and does not say which are its colours")
        blank = self.to_pixels(np.zeros((1, 1, count), page.dtype))
        self.channels, self.dtype = blank.shape[2], blank.dtype

    def to_pixels(self, samples: NDArray[Any], flatten: Callable[[Pixels], Pixels] = on_black) -> Pixels:
        """Convert (H, W, samples) to grey or RGB, with `flatten` to take away an alpha channel."""
        if self._palette is not None:
            pixels = self._palette.take(samples[..., 0], axis=0, mode="clip")
        else:
            pixels = self._levels(samples[..., : self.colours])
        if self._photometric in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.SEPARATED):
            pixels = white_level(pixels) - pixels
        pixels = on_black(pixels)  # The K of inverted CMYK darkens the other three as alpha does.
        if self._alpha is not None:
            pixels = flatten(np.dstack([pixels, self._levels(samples[..., self._alpha])]))
        return np.ascontiguousarray(pixels)

    def _levels(self, samples: NDArray[Any]) -> Pixels:
        if samples.dtype.kind == "f":
            check_floats(samples)
            return samples.astype(np.float32, copy=False)
        if samples.itemsize > 2:
            return to_uint16(samples)
        unsigned = samples.view(f"u{samples.itemsize}")
        # The least signed value is black, so that one value is one grey in every file and every tile.
        return full_range(unsigned ^ 2 ** (self._bits - 1) if samples.dtype.kind == "i" else unsigned, self._bits)
