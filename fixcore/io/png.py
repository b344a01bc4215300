"""PNG, through libpng, which keeps every depth and checks every checksum."""

import io
import logging
import struct
from collections.abc import Iterator
from contextlib import suppress

import imagecodecs
import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngStream

from fixcore.errors import FixcoreError
from fixcore.io.imagefile import ImageFile
from fixcore.io.orientation import Orientation
from fixcore.io.pillow import PillowImage
from fixcore.io.pixels import Pixels, without_alpha

_FIRST_CONTENT, _COLOUR_TYPE = 16, 25  # The offsets of the header chunk's content, and of that field in it.
_CHANNELS = {0: 1, 2: 3, 3: 3, 4: 2, 6: 4}  # By colour type, with the palette looked up.
_LONGEST_SIDE = 1_000_000  # That libpng takes. A line-scan camera may pass it.
_MAY_TURN = (b"eXIf", b"tEXt", b"zTXt", b"iTXt")

# It would print libpng's remarks on sound files, such as every interlaced one, in a program that set up no logging.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())


class PngFile(ImageFile):
    def __init__(self, data: bytes) -> None:
        self._data, chunks = data, list(_chunks(data))
        kinds = [kind for kind, _, _ in chunks]
        if kinds[:1] != [b"IHDR"] or b"IDAT" not in kinds or data[_COLOUR_TYPE] not in _CHANNELS:
            raise FixcoreError("it is a damaged PNG, without a valid header or without pixels")
        width, height, bits, colour_type = struct.unpack_from(">IIBB", data, _FIRST_CONTENT)
        self._type = np.uint16 if bits == 16 else np.uint8
        self._shape = (height, width, _CHANNELS[colour_type])
        self._keyed = colour_type <= 3 and b"tRNS" in kinds[: kinds.index(b"IDAT")]
        self._orientation = _orientation(data, [chunk for chunk in chunks if chunk[0] in _MAY_TURN])
        self.size = self._orientation.size(width, height)

    def _decode(self) -> Pixels:
        if max(self.size) > _LONGEST_SIDE:
            return PillowImage(Image.open(io.BytesIO(self._data))).decode()
        # When libpng fails, imagecodecs never lets go of the output. Memory that is ours can be taken back from it.
        # With a transparent colour the channels are not known beforehand, since libpng ignores a key that is invalid.
        samples = None if self._keyed else np.empty(self._shape, self._type)
        try:
            decoded = imagecodecs.png_decode(self._data, out=samples)
        except Exception as error:
            if samples is not None:
                samples.resize(0, refcheck=False)
            cause = f" ({error})" if isinstance(error, imagecodecs.PngError) else ""
            raise FixcoreError(f"it is a damaged or truncated PNG{cause}") from error
        return self._orientation.upright(without_alpha(decoded))


def _chunks(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """The kind of each chunk, and the start and length of its content."""
    start = _FIRST_CONTENT
    while start <= len(data):
        length, kind = struct.unpack_from(">I4s", data, start - 8)
        if kind == b"IEND":
            return
        yield kind, start, length
        start += length + 12  # Its checksum, then the next one's length and kind.


def _orientation(data: bytes, chunks: list[tuple[bytes, int, int]]) -> Orientation:
    """The orientation in these chunks. Given the whole file, Pillow would decode the pixels to reach later chunks."""
    stream = PngStream(file := io.BytesIO(data))
    for kind, start, length in chunks:
        file.seek(start)
        with suppress(Exception):  # Metadata that cannot be parsed takes nothing from the pixels.
            stream.call(kind, start, length)
    return Orientation.from_metadata(stream.im_info)
