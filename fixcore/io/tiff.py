"""TIFF, with BigTIFF, SVS and GeoTIFF, through tifffile: which image a file holds, and reading it in parts."""

import io
import logging
import math
from pathlib import Path
from typing import IO, Any

import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC, TiffPage, TiffPageSeries

from fixcore.config import LONGEST_SIDE, Config
from fixcore.errors import FixcoreError, describe
from fixcore.io.imagefile import ImageFile, reading
from fixcore.io.orientation import Box, Orientation
from fixcore.io.pillow import PillowImage
from fixcore.io.pixels import (
    LARGE_THUMBNAIL,
    Pixels,
    block_means,
    check_pixel_count,
    on_black,
    white_level,
    without_alpha,
)
from fixcore.io.tiff_codecs import JPEG, JPEG_2000
from fixcore.io.tiff_pages import AmbiguousTiffError, Level, Samples

_CHUNK = 2**21  # About the most pixels that are decoded at a time for a thumbnail.
_LARGE = 2**24  # The most pixels in an image of strips that is decoded whole, and in a strip that is decoded often.
_MOST_SAMPLED = 2**19  # The most pixels in a level that is decoded only to see whether the image is familiar.
_PATCH = 32  # The side of the patches in which two levels of a pyramid are compared, in pixels of the smaller.
_MOST_LEVEL_ERROR = 6 / 255  # The mean difference between them that compression may account for.

# What scanners put beside a slide, as tifffile and Bio-Formats name it.
_ATTACHMENTS = ("label", "macro", "map", "thumbnail", "overview", "label image", "macro image")
_NDPI_FOCAL_PLANE = 65424  # The tag with a page's distance from the focus.

# It would print its remarks on odd tags, in a program that set up no logging.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def open_tiff(name: str, origin: Path | bytes) -> ImageFile:
    try:
        return _open(name, origin)
    except AmbiguousTiffError:
        raise
    except Exception:  # A description may be garbled or stale, or tell of other files. The pages themselves remain.
        pass
    try:
        return _open(name, origin, is_shaped=False, is_imagej=False, is_ome=False)
    except FixcoreError:
        raise
    except Exception as error:
        raise FixcoreError(f"it is a damaged TIFF, or of an unknown kind ({describe(error)})") from error


def _open(name: str, origin: Path | bytes, **flags: Any) -> ImageFile:
    with _file(origin) as file, tifffile.TiffFile(file, name="image", offset=0, _multifile=False, **flags) as tiff:
        series, *others = _images(tiff)
        if series.keyframe.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW):
            raise FixcoreError("it is a camera's raw file: develop it into a JPEG or an ordinary TIFF first")
        if (pages := sum(map(_page_count, [series, *others]))) > len(_channel_pages(series)):
            raise AmbiguousTiffError(f"it holds {pages} pages")
        if _needs_libtiff(series.keyframe):
            file.seek(0)
            return PillowImage(Image.open(io.BytesIO(file.read())))
        return TiffSource(series, name, origin)


class TiffSource(ImageFile):
    """One image and its pyramid. It keeps no file open, so threads and forked processes may share it."""

    keeps_pixels = False  # So `read_pooled` need not copy a thumbnail, which may take hundreds of megabytes.

    def __init__(self, series: TiffPageSeries, name: str, origin: Path | bytes) -> None:
        page = series.keyframe
        self._name, self._origin = name, origin
        self._orientation = Orientation.from_tag(page.tags.valueof("Orientation"))
        self.size = self._orientation.size(page.imagewidth, page.imagelength)
        if not all(1 <= side <= LONGEST_SIDE for side in self.size):
            raise FixcoreError(f"it is {self.size[0]}×{self.size[1]}, and a side must be from 1 to {LONGEST_SIDE:,}")
        self.samples = Samples(page, len(_channel_pages(series)))
        self.channels, self.nbytes = self.samples.channels, 0 if isinstance(origin, Path) else len(origin)
        self._levels = {
            scale: Level(_channel_pages(level))
            for level in series.levels[::-1]
            if (scale := _scale(level.keyframe, page))
        }
        # libvips makes each level from the YCbCr of the one before, which it takes for RGB and converts again.
        if page.compression == COMPRESSION.JPEG_2000_LOSSY and len(self._levels) > 1 and not self._pyramid_agrees():
            self._levels = {1: self._levels[1]}

    def in_parts(self, config: Config | None) -> "TiffSource | None":
        full = self._levels[1]
        large = math.prod(self.size) > _LARGE and math.prod(full.segment_size) <= _LARGE
        return self if full.tiled or large else None

    def thumbnail(self, factor: int) -> Pixels:
        return self.region(0, 0, *self.size, factor)

    def region(self, x0: int, y0: int, x1: int, y1: int, factor: int) -> Pixels:
        """Read a region from the coarsest level whose pixels make up whole blocks."""
        scale = max(scale for scale in self._levels if math.gcd(x0, y0, factor) % scale == 0)
        box = x0 // scale, y0 // scale, math.ceil(x1 / scale), math.ceil(y1 / scale)
        with reading(self._name), _file(self._origin) as file:
            return self._reduced(file, self._levels[scale], box, factor // scale)

    def sparse_sample(self) -> Pixels | None:
        scale = max(self._levels)
        return self.thumbnail(scale) if math.prod(self._levels[scale].size) <= _MOST_SAMPLED else None

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self._name, self._origin)

    def _decode(self) -> Pixels:
        with _file(self._origin) as file:
            stored = self._levels[1].read(file, (0, 0, *self._levels[1].size))
        flatten = on_black if self.in_parts(None) else without_alpha  # The whole must agree with its parts.
        return self._orientation.upright(self.samples.to_pixels(stored, flatten))

    def _pyramid_agrees(self) -> bool:
        """Whether the second level shows what the first does, in three patches along the diagonal."""
        scale = sorted(self._levels)[1]
        width, height = (side // scale for side in self.size)
        with _file(self._origin) as file:
            for quarter in (1, 2, 3):
                x0, y0 = width * quarter // 4, height * quarter // 4
                x1, y1 = min(x0 + _PATCH, width), min(y0 + _PATCH, height)
                small = self._crop(file, self._levels[scale], (x0, y0, x1, y1))
                full = self._crop(file, self._levels[1], (x0 * scale, y0 * scale, x1 * scale, y1 * scale))
                if abs(small / white_level(small) - block_means(full, scale)).mean() > _MOST_LEVEL_ERROR:
                    return False
        return True

    def _reduced(self, file: IO[bytes], level: Level, box: Box, factor: int) -> Pixels:
        """The means of a box's blocks, a chunk at a time."""
        x0, y0, x1, y1 = box
        if factor == 1 and (x1 - x0) * (y1 - y0) <= _CHUNK:
            return self._crop(file, level, box)
        # A chunk is whole blocks, and as nearly as they allow whole tiles or strips.
        across, down = (math.ceil(side / factor) * factor for side in self._orientation.size(*level.chunk(_CHUNK)))
        rows, columns = math.ceil((y1 - y0) / factor), math.ceil((x1 - x0) / factor)
        check_pixel_count(columns, rows, "it would have to be decoded")
        exact = factor > 1 and rows * columns <= LARGE_THUMBNAIL
        reduced = np.empty((rows, columns, self.channels), np.float32 if exact else self.samples.dtype)
        for top in range(y0, y1, down):
            for left in range(x0, x1, across):
                pixels = self._crop(file, level, (left, top, min(left + across, x1), min(top + down, y1)))
                means = block_means(pixels, factor)
                if means.dtype != reduced.dtype:
                    means = np.rint(means * white_level(reduced))
                row, column = (top - y0) // factor, (left - x0) // factor
                reduced[row : row + means.shape[0], column : column + means.shape[1]] = means
        return reduced

    def _crop(self, file: IO[bytes], level: Level, box: Box) -> Pixels:
        """The upright pixels of a box. Where a level's size was rounded down, its last row or column is repeated."""
        (x0, y0, x1, y1), (width, height) = box, self._orientation.size(*level.size)
        inside = min(x0, width - 1), min(y0, height - 1), min(x1, width), min(y1, height)
        stored = level.read(file, self._orientation.stored_box(inside, (width, height)))
        pixels = self._orientation.upright(self.samples.to_pixels(stored))
        lacking = (0, y1 - y0 - pixels.shape[0]), (0, x1 - x0 - pixels.shape[1]), (0, 0)
        return pixels if inside == box else np.pad(pixels, lacking, "edge")


def _images(tiff: tifffile.TiffFile) -> list[TiffPageSeries]:
    """One image or more, without previews, masks, and a slide's label and map.

    A preview need not be marked as one, so any page with half the sides of the largest, or less, counts as one too.
    """
    if not tiff.series:
        raise FixcoreError("it is a damaged or truncated TIFF, which lists no image")
    found = [series for series in tiff.series if series.name.lower() not in _ATTACHMENTS] or tiff.series
    sizes = [(series.keyframe.imagewidth, series.keyframe.imagelength) for series in found]
    largest = max(map(math.prod, sizes))
    large = []
    for series, (width, height) in zip(found, sizes, strict=True):
        if width * height == largest or (width - 1) * (height - 1) > largest / 4:  # Half of an odd side is rounded up.
            large.append(series)
    return [series for series in large if not (series.keyframe.is_reduced or series.keyframe.is_mask)] or large[:1]


def _page_count(series: TiffPageSeries) -> int:
    """How many of its pages are in this file. The focal planes of an NDPI slide count as one, if one is in focus."""
    if _in_focus(series) is not None:
        return 1
    if series.is_truncated:  # One page stands for a stack that follows it.
        return series.size // series.keyframe.size
    return sum(page is not None for page in series) * series.keyframe.imagedepth


def _in_focus(series: TiffPageSeries) -> TiffPage | None:
    if series.keyframe.is_ndpi:
        for frame in filter(None, series):
            if (page := frame.aspage()).tags.valueof(_NDPI_FOCAL_PLANE) == 0:
                return page
    return None


def _needs_libtiff(page: TiffPage) -> bool:
    """Whether the page has colours that tifffile leaves unconverted, or an old compression that it lacks."""
    if page.compression == COMPRESSION.OJPEG or page.compression not in tifffile.TIFF.DECOMPRESSORS:
        return True
    if page.photometric == PHOTOMETRIC.YCBCR:
        return page.compression not in JPEG + JPEG_2000 or page.planarconfig != 1
    return page.photometric > PHOTOMETRIC.YCBCR


def _channel_pages(series: TiffPageSeries) -> list[Any]:
    """The pages of the first frame: one, or three where ImageJ or OME gave each channel its own."""
    if series.keyframe.samplesperpixel == 1 and series.sizes.get("channel", 1) >= 3 and len(series) >= 3:
        step = math.prod(series.shape[series.axes.index("C") + 1 :]) // series.keyframe.size
        return [series[channel * step] for channel in range(3)]
    return [_in_focus(series) or series[0]]


def _scale(level: TiffPage, full: TiffPage) -> int | None:
    """The whole number by which a level is smaller, if there is one."""
    scale = round(max(full.imagewidth, full.imagelength) / max(level.imagewidth, level.imagelength))
    sides = (level.imagewidth, full.imagewidth), (level.imagelength, full.imagelength)
    alike = (level.dtype, level.samplesperpixel) == (full.dtype, full.samplesperpixel) and not _needs_libtiff(level)
    return scale if alike and all(abs(small - large / scale) <= 1 for small, large in sides) else None


def _reopen(name: str, origin: Path | bytes) -> ImageFile:
    with reading(name):
        return open_tiff(name, origin)


def _file(origin: Path | bytes) -> IO[bytes]:
    return origin.open("rb") if isinstance(origin, Path) else io.BytesIO(origin)
