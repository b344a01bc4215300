"""HEIC and HEIF, through libheif, which turns the image upright itself."""

import numpy as np

from fixcore.errors import require
from fixcore.io.imagefile import ImageFile
from fixcore.io.pixels import Pixels, without_alpha


class HeifFile(ImageFile):
    def __init__(self, data: bytes) -> None:
        require("HEIC", pillow_heif="heic")
        import pillow_heif

        self._image = pillow_heif.open_heif(data, convert_hdr_to_8bit=False)
        self.size = self._image.size

    def _decode(self) -> Pixels:
        samples = np.atleast_3d(np.array(self._image))[:, : self.size[0]]
        return samples[..., :-1] if self._image.premultiplied_alpha else without_alpha(samples)
