"""A slide has its own colours in each compression that scanners and libvips write, with tiles laid out as theirs."""

import io
import re
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from fixcore import FixcoreError, load_image
from fixcore.io.jpeg_segments import DHT, SOS, encode_segment, segments
from fixcore.io.loading import open_source
from fixcore.io.pixels import block_means, white_level

from jpegs import jpeg, picture

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

SIDE = 64
SLIDE = picture(2 * SIDE, 3 * SIDE, grain=0)
APERIO = {"description": "Aperio Image Library v12\n192x128 (64x64) J2K/YUV16 Q=70|AppMag = 20"}
DQT = 0xDB


def slide(encode, compression, dtype=np.uint8, photometric=2, **options):
    """A tiled TIFF, each of whose tiles is what `encode` makes of its RGB pixels."""
    corners = np.ndindex(2, 3)
    tiles = (encode(SLIDE[y * SIDE : (y + 1) * SIDE, x * SIDE : (x + 1) * SIDE].copy()) for y, x in corners)
    options = {"software": False, "metadata": None, "photometric": "rgb"} | options
    file = io.BytesIO()
    tifffile.imwrite(file, tiles, shape=SLIDE.shape, dtype=dtype, tile=(SIDE, SIDE), compression=compression, **options)
    file.seek(0)
    with tifffile.TiffFile(file) as written:
        written.pages[0].tags["PhotometricInterpretation"].overwrite(photometric)
    return file.getvalue()


def ycbcr(rgb):
    return np.asarray(Image.fromarray(rgb).convert("YCbCr"))


def codestream(samples, transform=True, **options):
    return imagecodecs.jpeg2k_encode(samples, codecformat="j2k", reversible=True, mct=transform, **options)


def subsampled_codestream(rgb):
    """YCbCr at 4:2:2, which imagecodecs cannot write. With one resolution, a tile is a packet for each component."""
    luma, blue, red = ycbcr(rgb).transpose(2, 0, 1)
    streams = [codestream(plane.copy(), False, resolutions=1) for plane in (luma, blue[:, ::2], red[:, ::2])]
    packets = b"".join(stream[stream.index(b"\xff\x93") + 2 : -2] for stream in streams)
    size = b"\xff\x4f\xff\x51\x00\x2f" + streams[0][6:40] + bytes([0, 3, 7, 1, 1, 7, 2, 1, 7, 2, 1])
    tile = struct.pack(">HHHIBBH", 0xFF90, 10, 0, 14 + len(packets), 0, 1, 0xFF93)
    return size + streams[0][45 : streams[0].index(b"\xff\x90")] + tile + packets + b"\xff\xd9"


def tables_of(data):
    tables = [encode_segment(marker, content) for marker, content, _ in segments(data) if marker in (DQT, DHT)]
    return b"\xff\xd8" + b"".join(tables) + b"\xff\xd9"


def abbreviated(data):
    """With no tables, and nothing that names its colours."""
    for marker, content, _ in list(segments(data)):
        if marker in (DQT, DHT, 0xE0, 0xEE):
            data = data.replace(encode_segment(marker, content), b"", 1)
    return data.replace(b"R\x11\0G\x11\0B\x11\0", b"\0\x11\0\1\x11\0\2\x11\0").replace(b"R\0G\0B\0", b"\0\0\1\0\2\0")


def as_rgb_jpeg(rgb):
    return jpeg(rgb, "444", 95, keep_rgb=True)


def as_ycbcr_jpeg(rgb):
    return jpeg(rgb, "420", 95)


def with_shared_tables(encode, photometric):
    return slide(lambda rgb: abbreviated(encode(rgb)), 7, photometric=photometric, jpegtables=tables_of(encode(SLIDE)))


def by_tifffile(compression, **options):
    tifffile.imwrite(file := io.BytesIO(), SLIDE, tile=(SIDE, SIDE), compression=compression, **options)
    return file.getvalue()


SLIDES = {
    "libvips, 33004": lambda: slide(lambda rgb: codestream(ycbcr(rgb)), 33004),
    "libvips, 16 bits": lambda: slide(lambda rgb: codestream(ycbcr(rgb) * np.uint16(256)), 33004, np.uint16),
    "Aperio, 33003": lambda: slide(lambda rgb: codestream(ycbcr(rgb), False), 33003, **APERIO),
    "Aperio, 33003 at 4:2:2": lambda: slide(subsampled_codestream, 33003, **APERIO),
    "Aperio, 33003 tagged YCbCr": lambda: slide(subsampled_codestream, 33003, photometric=6, **APERIO),
    "Aperio, 33005": lambda: slide(codestream, 33005, **APERIO),
    "34712": lambda: slide(codestream, 34712),
    "34712 tagged YCbCr": lambda: slide(lambda rgb: codestream(ycbcr(rgb), False), 34712, photometric=6),
    "JP2 boxes under 33003": lambda: slide(lambda rgb: imagecodecs.jpeg2k_encode(rgb, codecformat="jp2"), 33003),
    "YCbCr by tifffile": lambda: slide(lambda rgb: codestream(ycbcr(rgb), False), 33003, software="tifffile.py"),
    "Aperio, JPEG as RGB": lambda: with_shared_tables(as_rgb_jpeg, 2),
    "JPEG as YCbCr": lambda: with_shared_tables(as_ycbcr_jpeg, 6),
    "JFIF tagged RGB": lambda: slide(as_ycbcr_jpeg, 7),
}


def assert_is_the_slide(data):
    source = open_source(data)
    whole = load_image(data)
    assert abs(255 * (whole / white_level(whole)) - SLIDE).mean() < 3
    np.testing.assert_array_equal(source.region(50, 40, 140, 100, 1), whole[40:100, 50:140])
    assert abs(source.thumbnail(8) - block_means(SLIDE, 8)).mean() < 3 / 255


@pytest.mark.parametrize("kind", SLIDES)
def test_a_slide_has_its_own_colours(kind):
    assert_is_the_slide(SLIDES[kind]())


@pytest.mark.parametrize("compression", [33003, 33004, 33005, 34712, "jpeg", "webp", "zlib", "lzw", "zstd", "packbits"])
def test_what_tifffile_writes_has_its_own_colours(compression):
    assert_is_the_slide(by_tifffile(compression))


@pytest.mark.parametrize("spoilt", [True, False])
def test_a_libvips_pyramid_is_used_unless_its_colours_were_converted_twice(spoilt):
    full = ycbcr(SLIDE)
    half = ycbcr(np.asarray(Image.fromarray(full if spoilt else SLIDE).reduce(2)))
    options = {"tile": (SIDE, SIDE), "compression": 33004, "software": False, "metadata": None}
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(full.copy(), **options)
        writer.write(half.copy(), subfiletype=1, **options)
    assert_is_the_slide(file.getvalue())
    assert sorted(open_source(file)._levels) == ([1] if spoilt else [1, 2])


@pytest.mark.parametrize("damage", [lambda tile: tile[:700] + tile[900:], lambda tile: tile[:900] + b"\xff\xd9"])
@pytest.mark.parametrize("encode", [as_rgb_jpeg, as_ycbcr_jpeg])
def test_a_damaged_jpeg_tile_is_refused(encode, damage):
    data = slide(lambda rgb: damage(encode(rgb)), 7)
    for read in (load_image, lambda data: open_source(data).region(0, 0, 9, 9, 1)):
        with pytest.raises(FixcoreError, match="truncated or damaged"):
            read(data)


def ndpi(planes):
    """Each page is one JPEG. `planes` has the slide at each distance from the focus, and a macro and a map follow."""
    pages = [(pixels[::step, ::step], 20 / step, z) for step in (1, 4) for z, pixels in planes.items()]
    pages += [(picture(100, 280), -1, 0), (picture(90, 200), -2, 0)]
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        for pixels, magnification, z in pages:
            tags = [(271, "s", 0, "Hamamatsu"), (65420, "I", 1, 1), (65421, "f", 1, magnification), (65424, "i", 1, z)]
            data = jpeg(pixels.copy(), "444", 95, restart=6)
            if magnification == 20:
                scan = next(end for marker, _, end in segments(data) if marker == SOS)
                starts = [scan, *(found.end() for found in re.finditer(b"\xff[\xd0-\xd7]", data))]
                tags.append((65426, "I", len(starts), starts))
            layout = {"shape": pixels.shape, "dtype": np.uint8, "rowsperstrip": len(pixels), "subsampling": (1, 1)}
            writer.write(iter([data]), compression="jpeg", metadata=None, extratags=tags, **layout)
    return file.getvalue()


@pytest.mark.parametrize("planes", [{0: SLIDE}, {-900: ~SLIDE, 0: SLIDE, 900: ~SLIDE}], ids=["one plane", "three"])
def test_an_ndpi_slide_is_read_in_focus_without_its_macro_and_map(planes):
    source = open_source(ndpi(planes))
    assert abs(source.region(50, 40, 140, 100, 1) - SLIDE[40:100, 50:140].astype(int)).mean() < 3
    assert abs(source.thumbnail(4) - SLIDE[::4, ::4].astype(int)).mean() < 4
