"""PIL images, and through them BMP, WebP, GIF, AVIF, PNM and the other formats that Pillow reads."""

from typing import Any

import numpy as np
from PIL import Image

from fixcore.config import Config
from fixcore.errors import FixcoreError
from fixcore.io.imagefile import ImageFile
from fixcore.io.orientation import Orientation
from fixcore.io.pixels import MOST_PIXELS, Pixels, check_floats, to_uint16, view_array, without_alpha

_LARGE = 2**22  # Pixels. Copying more into an array takes longer than the model does.
_SAMPLE_SIZE = (63, 63)  # The grid of pixels that shows whether an image is familiar.


class PillowImage(ImageFile):
    def __init__(self, image: Image.Image) -> None:
        if image.format == "EPS":
            raise FixcoreError("it is a PostScript program, and not pixels")
        self._image = image
        # Pillow turns a TIFF itself. Its exif_transpose writes the tags anew, and fails on any that a camera got wrong.
        self._orientation = Orientation() if image.format == "TIFF" else Orientation.of(image)
        self.size = self._orientation.size(*image.size)

    def in_parts(self, config: Config | None) -> "PillowSource | None":
        image = self._image
        if image.mode != "RGB" or image.has_transparency_data or any(self._orientation):
            return None
        if not _LARGE < image.width * image.height <= MOST_PIXELS:
            return None
        _load(image)
        return PillowSource(image)

    def stored(self) -> Pixels:
        """The pixels before any turn."""
        image = self._image
        _load(image)
        key = image.info.get("transparency")
        if image.mode.startswith("I"):  # Pillow's own conversion would clip these to white.
            deep = np.asarray(image)
            return view_array(to_uint16(deep if key is None else np.where(deep == key, 0, deep)))
        if image.mode == "F":
            check_floats(floats := np.asarray(image))
            return view_array(floats)
        mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
        if image.has_transparency_data:
            return without_alpha(np.asarray(_with_true_key(image).convert(f"{mode}A")))
        return view_array(np.asarray(image if image.mode == mode else image.convert(mode)))

    def _decode(self) -> Pixels:
        return self._orientation.upright(self.stored())


class PillowSource:
    """A decoded RGB image that stays in Pillow's memory. Its means are rounded to 8 bits."""

    channels = 3

    def __init__(self, image: Image.Image) -> None:
        self._image, self.size, self.nbytes = image, image.size, 4 * image.width * image.height

    def thumbnail(self, factor: int) -> Pixels:
        return np.asarray(self._image.reduce(factor))

    def sparse_sample(self) -> Pixels:
        return np.asarray(self._image.resize(_SAMPLE_SIZE, Image.Resampling.NEAREST))

    def region(self, x0: int, y0: int, x1: int, y1: int, factor: int) -> Pixels:
        return np.asarray(self._image.reduce(factor, (x0, y0, x1, y1)))


def _load(image: Any) -> None:
    """Load a PIL image. A TIFF's name is hidden meanwhile, or Pillow would map the file and garble a turned page."""
    if image.format != "TIFF":
        return image.load()
    name, image.filename = image.filename, ""
    try:
        image.load()
    finally:
        image.filename = name


def _with_true_key(image: Image.Image) -> Image.Image:
    """Stretch a PNG's transparent grey from 2 or 4 bits to 8, as Pillow has stretched its pixels."""
    if image.format == "PNG" and image.mode == "L" and 0 < (key := image.info["transparency"]) < 16:
        for stretch in (255 // 3, 255 // 15):
            if key * stretch < 256 and not (np.asarray(image) % stretch).any():
                image = image.copy()
                image.info["transparency"] = key * stretch
                break
    return image
