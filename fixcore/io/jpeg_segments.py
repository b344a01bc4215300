"""The markers and segments of which a JPEG file is made. See ITU-T T.81, annex B."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from fixcore.errors import FixcoreError

DHT, SOI, EOI, SOS, APP0, APP1, APP2, APP14, COM = 0xC4, 0xD8, 0xD9, 0xDA, 0xE0, 0xE1, 0xE2, 0xEE, 0xFE
FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
METADATA = {*range(APP0, APP0 + 16), COM}
START_OF_IMAGE, END_OF_IMAGE = b"\xff\xd8", b"\xff\xd9"

MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")  # All that can end a scan.
TRUNCATED = "image file is truncated"


class Segment(NamedTuple):
    marker: int
    content: bytes
    end: int  # In the file.


class Frame(NamedTuple):
    """What the segment that starts a frame says of the image."""

    marker: int
    bits: int
    height: int
    width: int
    components: int

    @property
    def progressive(self) -> bool:
        return self.marker in (0xC2, 0xCA)

    @property
    def lossless(self) -> bool:
        return self.marker in (0xC3, 0xCB)

    @property
    def arithmetic(self) -> bool:
        return self.marker > 0xC8


def segments(data: bytes) -> Iterator[Segment]:
    """The whole segments up to the end marker. Scans and stray bytes are passed over."""
    end = len(START_OF_IMAGE)
    while (found := MARKER.search(data, end)) and found[0] != END_OF_IMAGE:
        start = end = found.end()
        if found[0] != START_OF_IMAGE:
            end += int.from_bytes(data[start : start + 2])
        if end > len(data):
            return
        yield Segment(found[0][1], data[start + 2 : end], end)


def read_header(data: bytes) -> tuple[Frame, list[Segment]]:
    """The frame, and all the segments before the first scan."""
    header: list[Segment] = []
    for segment in segments(data):
        if segment.marker == SOS:
            break
        header.append(segment)
    else:
        raise FixcoreError(TRUNCATED)
    for marker, content, _ in header:
        if marker in FRAMES and len(content) >= 6:
            return Frame(marker, *struct.unpack_from(">BHHB", content)), header
    raise FixcoreError("it is a damaged JPEG, which gives no size")


def encode_segment(marker: int, content: bytes) -> bytes:
    return bytes([0xFF, marker]) + (len(content) + 2).to_bytes(2) + content
