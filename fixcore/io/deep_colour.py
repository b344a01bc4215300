"""Colour of more than 8 bits in PPM and JPEG 2000, whose headers Pillow parses and whose low bits it would drop."""

from typing import IO

import imagecodecs
import numpy as np
from PIL import ImageFile as PillowFile

from fixcore.errors import FixcoreError
from fixcore.io.pillow import PillowImage
from fixcore.io.pixels import Pixels, full_range, without_alpha


class ColourFile(PillowImage):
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
            bits = data[data.index(b"\xff\x4f\xff\x51") + 42] + 1  # The first component's, in the SIZ segment.
            if 8 < bits <= 16:
                return without_alpha(full_range(imagecodecs.jpeg2k_decode(data), bits))
        elif codec == "ppm" and isinstance(arguments, tuple) and (white := arguments[-1]) > 255:
            if len(data := self._file.read(6 * width * height)) < 6 * width * height:
                raise FixcoreError("image file is truncated")
            levels = np.linspace(0, 65535, white + 1).round().astype(np.uint16)
            return levels.take(np.frombuffer(data, ">u2"), mode="clip").reshape(height, width, 3)
        return super().stored()
