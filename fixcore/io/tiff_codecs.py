"""Decoding one tile or strip of a TIFF. tifffile does it, but for JPEG's damage and JPEG 2000's colours."""

import struct
from collections.abc import Callable
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from tifffile import COMPRESSION, PHOTOMETRIC, TiffPage

from fixcore.io.deep_colour import CODESTREAM, COMPONENTS
from fixcore.io.jpeg_decode import decode_jpeg
from fixcore.io.jpeg_segments import APP14, END_OF_IMAGE, START_OF_IMAGE, encode_segment, read_header

JPEG = (COMPRESSION.JPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
JPEG_2000 = (
    COMPRESSION.APERIO_JP2000_YCBC,
    COMPRESSION.JPEG_2000_LOSSY,
    COMPRESSION.APERIO_JP2000_RGB,
    COMPRESSION.JPEG2000,
)

# Adobe's segment, saying that the components are not YCbCr. One in the tile itself overrules it, as JFIF's does.
_UNTRANSFORMED = encode_segment(APP14, b"Adobe\0\x64\0\0\0\0\0")

_COD = b"\xff\x52"  # The marker of JPEG 2000's coding style.
_YCBCR_TO_RGB = np.array([[1, 1, 1], [0, -0.344136, 1.772], [1.402, -0.714136, 0]], np.float32)  # BT.601, full range.

# From a segment's bytes and its index to its (rows, columns, samples).
Decoder = Callable[[bytes, int], NDArray[Any]]


def segment_decoder(page: TiffPage) -> Decoder:
    """A function that decodes the page's tiles or strips, even once the file is closed."""
    if page.compression in JPEG and page.bitspersample == 8 and page.shaped[-1] in (1, 3, 4):
        return _jpeg_decoder(page)
    if page.compression in JPEG_2000 and page.shaped[-1] == 3:
        return _colour_jpeg_2000_decoder(page)
    decode: Any = page.decode
    tables, header = page.jpegtables, page.jpegheader
    return lambda data, index: decode(data, index, jpegtables=tables, jpegheader=header)[0][0]


def _jpeg_decoder(page: TiffPage) -> Decoder:
    """A decoder that makes each segment a JPEG file, with the tables that the page keeps for all of them."""
    opening = START_OF_IMAGE
    if page.photometric == PHOTOMETRIC.RGB:  # Aperio's tiles do not say so themselves.
        opening += _UNTRANSFORMED
    if page.jpegtables:
        opening += page.jpegtables.removeprefix(START_OF_IMAGE).removesuffix(END_OF_IMAGE)
    if page.jpegheader:  # An NDPI page is one large JPEG, whose restart intervals serve as tiles.
        opening += page.jpegheader.removeprefix(START_OF_IMAGE)

    def decode(data: bytes, _: int) -> NDArray[Any]:
        file = opening + data.removeprefix(START_OF_IMAGE)
        return decode_jpeg(file, read_header(file))

    return decode


def _colour_jpeg_2000_decoder(page: TiffPage) -> Decoder:
    """A decoder to RGB, which takes from the TIFF what a bare codestream's three components are.

    Under the codes 33003 and 33004, Aperio and libvips store YCbCr, whatever the page's photometric tag says.
    tifffile stores RGB under any code, and leaves it to the codestream's own colour transform.
    """
    tagged = page.photometric == PHOTOMETRIC.YCBCR and page.compression != COMPRESSION.APERIO_JP2000_RGB
    coded = page.compression in (COMPRESSION.APERIO_JP2000_YCBC, COMPRESSION.JPEG_2000_LOSSY)
    first = page.parent.pages.first
    by_tifffile = first.software.startswith("tifffile") and not first.is_svs
    bits = page.bitspersample

    def decode(data: bytes, _: int) -> NDArray[Any]:
        samples = imagecodecs.jpeg2k_decode(data, planar=False)
        if not data.startswith(CODESTREAM) or _is_subsampled(data):  # imagecodecs has made RGB of these.
            return samples
        if tagged or (coded and not (by_tifffile and _has_colour_transform(data))):
            return _ycbcr_to_rgb(samples, bits)
        return samples

    return decode


def _is_subsampled(codestream: bytes) -> bool:
    """Whether the first two components differ in their steps across and down."""
    return codestream[COMPONENTS + 1 : COMPONENTS + 3] != codestream[COMPONENTS + 4 : COMPONENTS + 6]


def _has_colour_transform(codestream: bytes) -> bool:
    """Whether the COD segment asks for one, in its ninth byte. See ITU-T T.800, A.6.1."""
    at = 2
    while not codestream.startswith(_COD, at):
        at += 2 + struct.unpack_from(">H", codestream, at + 2)[0]
    return codestream[at + 8] != 0


def _ycbcr_to_rgb(samples: NDArray[Any], bits: int) -> NDArray[Any]:
    middle = 2 ** (bits - 1)
    rgb = (samples - np.array([0, middle, middle], np.float32)) @ _YCBCR_TO_RGB
    return np.rint(rgb.clip(0, 2**bits - 1, out=rgb), out=rgb).astype(samples.dtype)
