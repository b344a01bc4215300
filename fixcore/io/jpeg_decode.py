"""Decoding a whole JPEG with libjpeg-turbo, and refusing a damaged one.

libjpeg makes up the pixels that a file lacks, and only warns. Pillow and imagecodecs drop the warning, and simplejpeg
raises it. But libjpeg also warns of things that cameras write and that harm no pixel, so those are told apart here.
"""

import re
from contextlib import suppress
from functools import cache

import imagecodecs
import numpy as np
import simplejpeg

from fixcore.errors import FixcoreError
from fixcore.io import jpeg_segments as jpeg
from fixcore.io.jpeg_segments import END_OF_IMAGE, START_OF_IMAGE, TRUNCATED, Header, encode_segment, segments
from fixcore.io.pixels import Pixels
from fixcore.kernels import ENGINE_ERROR

if not ENGINE_ERROR:
    from fixcore.kernels import _jpeg

_COLOUR_SPACES = {1: "GRAY", 3: "RGB", 4: "CMYK"}  # By the number of components.
_WHOLE_BLOCKS = bytes([0, 63, 0])  # The end of a scan's header: the first and last coefficient, and all their bits.
_MOST_PADDED_SCANS = 64
_MOST_PIXELS_PER_BYTE = 512  # With Huffman coding, a block of 64 pixels takes a bit at least.
_HARMLESS_PIXELS = 2**24  # A file of any length may claim so many, which covers a blank one with arithmetic coding.

# In libjpeg's words.
_DAMAGE = ("Corrupt JPEG data", "Premature end", "Inconsistent progression")
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0x(..)")

_NOISE = bytes(151 * i % 255 for i in range(300))  # Arbitrary, but without the 0xFF that starts a marker.
_RESTARTS = [bytes([0xFF, marker]) for marker in range(0xD0, 0xD8)]


def decode_jpeg(data: bytes, header: Header) -> Pixels:
    """The stored (H, W, C) samples, as grey, RGB or CMYK."""
    if header.width * header.height > _HARMLESS_PIXELS + _MOST_PIXELS_PER_BYTE * len(data):
        raise FixcoreError(f"{TRUNCATED}: it is too short for {header.width}×{header.height} pixels")
    if header.has_one_huffman_scan:
        with suppress(ValueError):  # Such a file is whole if libjpeg has no warning.
            return _decode_strictly(data, header)

    scans, closed = _up_to_last_scan(data, header)
    indexable = with_huffman_tables(scans + END_OF_IMAGE if closed else scans, header)
    try:
        if not ENGINE_ERROR and _jpeg.is_baseline(indexable):
            return _decode_baseline(scans, indexable, header)
        return _decode_other_kinds(scans, closed, header)
    except ValueError as error:
        raise FixcoreError(f"{TRUNCATED} or damaged ({error})") from error


def with_huffman_tables(data: bytes, header: Header) -> bytes:
    """A frame of Motion JPEG leaves out the standard tables. libjpeg assumes them, and the index needs them."""
    if any(segment.marker == jpeg.DHT for segment in header.segments):
        return data
    return START_OF_IMAGE + _standard_tables() + data.removeprefix(START_OF_IMAGE)


@cache
def _standard_tables() -> bytes:
    sample = simplejpeg.encode_jpeg(np.zeros((1, 1, 3), np.uint8))
    return b"".join(encode_segment(marker, content) for marker, content, _ in segments(sample) if marker == jpeg.DHT)


def _up_to_last_scan(data: bytes, header: Header) -> tuple[bytes, bool]:
    """What a decoder needs of the file, without an end marker, and whether one came straight after the last scan.

    Metadata and stray bytes between segments are left out, so that libjpeg has no cause to warn of them.
    """
    parts = [START_OF_IMAGE]
    unfinished = 64 * header.components  # The coefficients of a block that have yet to get their last bit.
    for marker, content, end in segments(data):
        names_colours = marker in (jpeg.APP0, jpeg.APP14)
        if marker == jpeg.SOI or (marker in jpeg.METADATA and not names_colours):
            continue
        if marker != jpeg.SOS or len(content) < 4:
            parts.append(encode_segment(marker, content))
            continue
        if header.process not in jpeg.PROGRESSIVE | jpeg.LOSSLESS:  # Some phones write zeros, as nothing reads these.
            content = content[:-3] + _WHOLE_BLOCKS
        first, last, approximation = content[-3:] if header.process in jpeg.PROGRESSIVE else _WHOLE_BLOCKS
        components, lowest_bit = content[0], approximation & 0x0F
        if lowest_bit == 0:
            unfinished -= components * (last - first + 1)
        following = jpeg.MARKER.search(data, end)
        scan = data[end : following.start() if following else None]
        parts += [encode_segment(marker, content), scan.rstrip(b"\xff")]
        if unfinished <= 0:
            return b"".join(parts), following is not None and following[0] == END_OF_IMAGE
    raise FixcoreError(TRUNCATED)


def _decode_baseline(scans: bytes, indexable: bytes, header: Header) -> Pixels:
    """Decode a file that the index checks. It tells padding from damage, where libjpeg only counts bytes left over."""
    try:
        _jpeg.Index(indexable)
    except ValueError:
        with suppress(ValueError):  # The index also refuses a few files whose tables are only unusual.
            return _decode_strictly(scans + END_OF_IMAGE, header)
        raise
    return _decode_leniently(scans, header)


def _decode_other_kinds(scans: bytes, closed: bool, header: Header) -> Pixels:
    """Decode a file that the index cannot check, removing each scan's padding as libjpeg warns of it."""
    if header.process in jpeg.ARITHMETIC and not closed:  # Its scan may stop anywhere, so libjpeg never finds it short.
        return _decode_with_fillers(scans, header)
    for _ in range(_MOST_PADDED_SCANS):
        try:
            return _decode_strictly(scans + END_OF_IMAGE, header)
        except ValueError as error:
            warning = str(error)
        if not warning.startswith(_DAMAGE):  # simplejpeg takes only 8 bits, and the usual kinds of subsampling.
            return _decode_with_fillers(scans, header)
        if (unpadded := _without_padding(scans, closed, warning)) is None:
            break
        scans = unpadded
    raise ValueError(warning)


def _without_padding(scans: bytes, closed: bool, warning: str) -> bytes | None:
    """The scans without the bytes that libjpeg's warning says are left over, or None unless those are padding.

    Padding is one byte over and over. A file with no end marker, such as a phone's panorama, may have any tail.
    """
    if not (left_over := _LEFT_OVER.search(warning)):
        return None
    count, marker = int(left_over[1]), bytes.fromhex(f"ff{left_over[2]}")
    if marker == END_OF_IMAGE:
        return scans[:-count] if not closed or len(set(scans[-count:])) == 1 else None
    for found in re.finditer(re.escape(marker), scans):
        start = found.start() - count
        if len(set(scans[start : found.start()])) == 1:
            return scans[:start] + scans[found.start() :]
    return None


def _decode_with_fillers(scans: bytes, header: Header) -> Pixels:
    """Decode a file for which libjpeg gives no warnings. Its last scan is whole if noise after it changes no pixel."""
    pixels = _decode_leniently(scans, header)
    for first in (1, 5):  # A decoder accepts one of these two orders, whichever restart marker it expects next.
        filler = b"".join(_NOISE[first:] + marker for marker in _RESTARTS[first:] + _RESTARTS[:first])
        if not np.array_equal(pixels, _decode_leniently(scans + filler, header)):
            raise ValueError("its last scan is cut short")
    return pixels


def _decode_strictly(data: bytes, header: Header) -> Pixels:
    """Raises libjpeg's first warning as a ValueError."""
    return simplejpeg.decode_jpeg(data, _COLOUR_SPACES.get(header.components, "RGB"))


def _decode_leniently(scans: bytes, header: Header) -> Pixels:
    colours = "CMYK" if header.components == 4 else None
    return np.atleast_3d(imagecodecs.jpeg8_decode(scans + END_OF_IMAGE, outcolorspace=colours))
