"""Decoding a whole JPEG with libjpeg-turbo, and refusing a damaged one.

libjpeg makes up the pixels that a file lacks, and only warns. Pillow and imagecodecs drop the warning, and simplejpeg
raises it. But libjpeg also warns of things that cameras write and that harm no pixel, so those are told apart here.
"""

import re
from functools import cache

import imagecodecs
import numpy as np
import simplejpeg

from fixcore.errors import FixcoreError
from fixcore.io.jpeg_segments import (
    APP0,
    APP14,
    DHT,
    END_OF_IMAGE,
    MARKER,
    METADATA,
    SOI,
    SOS,
    START_OF_IMAGE,
    TRUNCATED,
    Frame,
    Segment,
    encode_segment,
    read_header,
    segments,
)
from fixcore.io.pixels import Pixels
from fixcore.kernels import _jpeg

_COLOUR_SPACES = {1: "GRAY", 3: "RGB", 4: "CMYK"}  # By the number of components.
_WHOLE_BLOCKS = bytes([0, 63, 0])  # The end of a scan's header: the first and last coefficient, and all their bits.
_MOST_PADDED_SCANS = 64

# In libjpeg's words.
_DAMAGE = ("Corrupt JPEG data", "Premature end", "Inconsistent progression")
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0x(..)")

# Noise that a decoder would take for the data that it lacks. It accepts one of the two, whichever restart is next.
_NOISE = bytes(151 * i % 255 for i in range(300))
_FILLERS = [b"".join(_NOISE[at:] + bytes([0xFF, 0xD0 + (at + i) % 8]) for i in range(8)) for at in (1, 5)]


def decode_jpeg(data: bytes) -> Pixels:
    """The stored (H, W, C) samples, as grey, RGB or CMYK."""
    frame, header = read_header(data)
    if frame.width * frame.height > 2**24 + 512 * len(data):  # A block of 64 pixels takes a bit at least.
        raise FixcoreError(f"{TRUNCATED}: it is too short for {frame.width}×{frame.height} pixels")
    scans, closed = _up_to_last_scan(data, frame)
    if frame.arithmetic and not closed:  # Such a scan may stop anywhere, so libjpeg never finds it short.
        return _decode_with_fillers(scans, frame)

    for _ in range(_MOST_PADDED_SCANS):
        try:
            return simplejpeg.decode_jpeg(scans + END_OF_IMAGE, _COLOUR_SPACES.get(frame.components, "RGB"))
        except ValueError as error:
            complaint = str(error)
        if not complaint.startswith(_DAMAGE):  # simplejpeg takes only 8 bits, and the usual kinds of subsampling.
            return _decode_with_fillers(scans, frame)
        if not (left_over := _LEFT_OVER.search(complaint)):
            break
        with_tables = with_huffman_tables(scans + END_OF_IMAGE if closed else scans, header)
        if _jpeg.is_baseline(with_tables):  # The index sees the bytes that are left over, and libjpeg only counts them.
            if _can_be_indexed(with_tables):
                return _decode_leniently(scans, frame)
            break
        unpadded = _without_padding(scans, int(left_over[1]), bytes.fromhex(f"ff{left_over[2]}"), closed)
        if unpadded is None:
            break
        scans = unpadded
    raise FixcoreError(f"{TRUNCATED} or damaged ({complaint})")


def with_huffman_tables(data: bytes, header: list[Segment]) -> bytes:
    """A frame of Motion JPEG leaves out the standard tables. libjpeg assumes them, and the index needs them."""
    if any(segment.marker == DHT for segment in header):
        return data
    return START_OF_IMAGE + _standard_tables() + data[2:]


@cache
def _standard_tables() -> bytes:
    sample = simplejpeg.encode_jpeg(np.zeros((1, 1, 3), np.uint8))
    return b"".join(encode_segment(DHT, content) for marker, content, _ in segments(sample) if marker == DHT)


def _up_to_last_scan(data: bytes, frame: Frame) -> tuple[bytes, bool]:
    """What a decoder needs of the file, without an end marker, and whether one came straight after the last scan.

    Metadata and stray bytes between segments are left out, so that libjpeg has no cause to warn of them.
    """
    parts = [START_OF_IMAGE]
    due = 64 * frame.components  # The coefficients that have yet to get their last bit.
    for marker, content, end in segments(data):
        if marker == SOI or (marker in METADATA and marker not in (APP0, APP14)):  # These two name the colour space.
            continue
        if marker != SOS or len(content) < 4:
            parts.append(encode_segment(marker, content))
            continue
        if not (frame.progressive or frame.lossless):  # The bytes then mean nothing, and some phones write zeros.
            content = content[:-3] + _WHOLE_BLOCKS
        first, last, bits = content[-3:] if frame.progressive else _WHOLE_BLOCKS
        if bits % 16 == 0:
            due -= content[0] * (last - first + 1)
        following = MARKER.search(data, end)
        parts += [encode_segment(SOS, content), data[end : following.start() if following else None].rstrip(b"\xff")]
        if due <= 0:
            return b"".join(parts), following is not None and following[0] == END_OF_IMAGE
    raise FixcoreError(TRUNCATED)


def _can_be_indexed(data: bytes) -> bool:
    try:
        _jpeg.Index(data)
    except ValueError:
        return False
    return True


def _without_padding(scans: bytes, count: int, marker: bytes, closed: bool) -> bytes | None:
    """The scans without the `count` bytes that libjpeg found before a marker, or None if those may be pixels.

    Padding is one byte over and over. A file with no end marker, such as a phone's panorama, may have any tail.
    """
    if marker == END_OF_IMAGE:
        return scans[:-count] if not closed or len(set(scans[-count:])) == 1 else None
    for found in re.finditer(re.escape(marker), scans):
        start = found.start() - count
        if len(set(scans[start : found.start()])) == 1:
            return scans[:start] + scans[found.start() :]
    return None


def _decode_with_fillers(scans: bytes, frame: Frame) -> Pixels:
    """For a file on which libjpeg's warnings cannot be had. Its last scan is whole if what follows changes nothing."""
    pixels = _decode_leniently(scans, frame)
    for filler in _FILLERS:
        if not np.array_equal(pixels, _decode_leniently(scans + filler, frame)):
            raise FixcoreError(f"{TRUNCATED} or damaged")
    return pixels


def _decode_leniently(scans: bytes, frame: Frame) -> Pixels:
    colours = "CMYK" if frame.components == 4 else None
    return np.atleast_3d(imagecodecs.jpeg8_decode(scans + END_OF_IMAGE, outcolorspace=colours))
