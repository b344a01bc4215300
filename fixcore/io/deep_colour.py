"""Colour of more than 8 bits in PPM and JPEG 2000, whose headers Pillow parses and whose low bits it would drop."""

from typing import IO

import imagecodecs
import numpy as np
from PIL import ImageFile as PillowFile

from fixcore.errors import FixcoreError
from fixcore.io.pillow import PillowImage
from fixcore.io.pixels import Pixels, full_range, without_alpha

CODESTREAM = b"\xff\x4f\xff\x51"  # The start of JPEG 2000, inside any JP2 boxes.
COMPONENTS = 42  # The offset there of each component's depth less one, and its two steps. See ITU-T T.800, A.5.1.


class DeepColourImage(PillowImage):
    def __init__(self, image: PillowFile.ImageFile, file: IO[bytes]) -> None:
        super().__init__(image)
        self._file, self._format, self._tile = file, image.format, image.tile[0]

    def in_parts(self, config: object) -> None:
        return None

    def stored(self) -> Pixels:
        (width, height), (codec, _, offset, arguments) = self._image.size, self._tile
        self._file.seek(offset)
        if self._format == "JPEG2000":
            data = self._file.read()
            bits = data[data.index(CODESTREAM) + COMPONENTS] + 1
            if 8 < bits <= 16:
                return without_alpha(full_range(imagecodecs.jpeg2k_decode(data), bits))
        elif codec == "ppm" and isinstance(arguments, tuple) and (white := arguments[-1]) > 255:
            size = height * width * 3 * 2  # In bytes, of which each sample has two.
            if len(data := self._file.read(size)) < size:
                raise FixcoreError("image file is truncated")
            levels = np.linspace(0, 65535, white + 1).round().astype(np.uint16)
            return levels.take(np.frombuffer(data, ">u2"), mode="clip").reshape(height, width, 3)
        return super().stored()
