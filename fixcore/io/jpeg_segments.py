"""The markers and segments of which a JPEG file is made. See ITU-T T.81, annex B."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from fixcore.errors import FixcoreError

DHT, SOI, EOI, SOS, APP0, APP1, APP2, APP14, COM = 0xC4, 0xD8, 0xD9, 0xDA, 0xE0, 0xE1, 0xE2, 0xEE, 0xFE
SEQUENTIAL_HUFFMAN, PROGRESSIVE, LOSSLESS = {0xC0, 0xC1}, {0xC2, 0xCA}, {0xC3, 0xCB}  # Markers that start a frame.
ARITHMETIC = {0xC9, 0xCA, 0xCB, 0xCD, 0xCE, 0xCF}
FRAMES = {0xC0, 0xC1, 0xC2, 0xC3, 0xC5, 0xC6, 0xC7} | ARITHMETIC
METADATA = {*range(APP0, APP0 + 16), COM}
START_OF_IMAGE, END_OF_IMAGE = b"\xff\xd8", b"\xff\xd9"

MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")  # Any marker that can end a scan, which a restart cannot.
TRUNCATED = "image file is truncated"
_FRAME = struct.Struct(">BHHB")


class Segment(NamedTuple):
    marker: int
    content: bytes
    end: int  # In the file.


class Header(NamedTuple):
    """What a JPEG says before its first scan."""

    process: int  # The marker of its frame, which names the way in which it is coded.
    bits: int
    height: int
    width: int
    components: int
    segments: list[Segment]  # The last is the first scan's.

    @property
    def has_one_huffman_scan(self) -> bool:
        """Whether the first scan holds the whole image, as in nearly every file from a camera."""
        return self.process in SEQUENTIAL_HUFFMAN and self.segments[-1].content.startswith(bytes([self.components]))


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


def read_header(data: bytes) -> Header:
    frame, found = None, []
    for segment in segments(data):
        found.append(segment)
        if frame is None and segment.marker in FRAMES and len(segment.content) >= _FRAME.size:
            frame = segment
        elif segment.marker == SOS:
            if frame is None:
                raise FixcoreError("it is a damaged JPEG, which gives no size")
            bits, height, width, components = _FRAME.unpack_from(frame.content)
            return Header(frame.marker, bits, height, width, components, found)
    raise FixcoreError(TRUNCATED)


def encode_segment(marker: int, content: bytes) -> bytes:
    return bytes([0xFF, marker]) + (len(content) + 2).to_bytes(2) + content
