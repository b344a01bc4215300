"""Sound pixels are read, at their depth, whatever surrounds them and however they arrive."""

import io
import os
import struct
import tracemalloc
import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from fixcore import FixcoreError, errors, load_image
from fixcore.io.loading import image_size, open_source
from fixcore.io.pillow import PillowSource
from fixcore.io.pixels import block_means

from helpers import encoded, noise, run_python

COLOUR = noise(16, 24, 3)
PNG = encoded(Image.fromarray(COLOUR))
DEEP = np.random.default_rng(0).integers(0, 1024, (16, 24, 3), np.uint16)  # A camera's 10 bits, in the low end.
KINDS = ["PNG", "JPEG", "TIFF", "WEBP", "BMP"]


def chunk(kind, content):
    return struct.pack(">I4s", len(content), kind) + content + struct.pack(">I", zlib.crc32(kind + content))


def quarter_turn():
    (exif := Image.Exif())[0x0112] = 6
    return exif


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (imagecodecs.png_encode(DEEP), DEEP),
        (imagecodecs.png_encode(np.dstack([DEEP, np.full((16, 24), 32768, np.uint16)])), DEEP / 2),
        (imagecodecs.png_encode(np.dstack([DEEP[..., 0], np.full((16, 24), 65535, np.uint16)])), DEEP[..., :1]),
        (b"P6 24 16 65535\n" + DEEP.astype(">u2").tobytes(), DEEP),
        (b"P6 24 16 1023\n" + DEEP.astype(">u2").tobytes(), DEEP / 1023 * 65535),
        (imagecodecs.jpeg2k_encode(DEEP, reversible=True), DEEP),
        (imagecodecs.jpeg2k_encode(DEEP, reversible=True, bitspersample=12), DEEP / 4095 * 65535),
        (imagecodecs.jpeg8_encode(DEEP[..., 0].copy(), lossless=True, bitspersample=12), DEEP[..., :1] / 4095 * 65535),
    ],
    ids=["PNG", "PNG with alpha", "grey PNG with alpha", "PPM", "10-bit PPM", "JP2", "12-bit JP2", "12-bit JPEG"],
)
def test_low_bits_are_kept(data, expected):
    np.testing.assert_allclose(load_image(data), expected, atol=0.51)


def test_an_unread_pil_image_is_read_from_its_file():
    np.testing.assert_array_equal(load_image(Image.open(io.BytesIO(imagecodecs.png_encode(DEEP)))), DEEP)


def test_a_pil_image_gives_the_frame_that_it_is_on(tmp_path):
    pages = [Image.fromarray(noise(16, 24, seed=seed)) for seed in range(2)]
    pages[0].save(tmp_path / "two.tif", save_all=True, append_images=pages[1:], exif=quarter_turn())
    with Image.open(tmp_path / "two.tif") as image:
        for frame, page in enumerate(pages):
            image.seek(frame)
            np.testing.assert_array_equal(load_image(image)[..., 0], np.rot90(page, -1))


@pytest.mark.parametrize("kind", KINDS)
def test_a_pipe_is_read(kind):
    data = encoded(Image.fromarray(COLOUR), kind)
    for by_name in (False, True):
        reader, writer = os.pipe()
        os.write(writer, data), os.close(writer)
        with os.fdopen(reader, "rb") as stream:
            np.testing.assert_array_equal(load_image(f"/dev/fd/{reader}" if by_name else stream), load_image(data))


def test_uploads_and_other_file_objects():
    class Response:
        def read(self):
            return PNG

    class Upload:
        async def read(self): ...

    np.testing.assert_array_equal(load_image(Response()), COLOUR)
    with pytest.raises(FixcoreError, match="await"):
        load_image(upload := Upload())
    upload.file = io.BytesIO(PNG)
    np.testing.assert_array_equal(load_image(upload), COLOUR)
    with pytest.raises(FixcoreError, match="opened as text"):
        load_image(io.StringIO("P1 1 1 0"))


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP"])
@pytest.mark.parametrize("exif", [bytes(range(16)), b"II*\0\xff\xff\xff\x7f", b"MM\0*\0\0\0\x08\xff\xff\x01"])
def test_broken_exif_leaves_the_picture_unturned(kind, exif):
    image = Image.fromarray(COLOUR)
    np.testing.assert_array_equal(
        load_image(encoded(image, kind, exif=b"Exif\0\0" + exif)), load_image(encoded(image, kind))
    )


@pytest.mark.parametrize(
    "data",
    [
        PNG[:-12],
        PNG + b"trailing bytes",
        PNG[:33] + chunk(b"tEXt", b"note\0text")[:-1] + b"?" + PNG[33:],
        PNG[:33] + chunk(b"zTXt", b"note\0\0" + zlib.compress(bytes(2**21))) + PNG[33:],
        PNG[:33] + chunk(b"iCCP", b"profile\0\7nonsense") + chunk(b"pHYs", b"") + PNG[33:],
    ],
    ids=["no end", "a tail", "a note's checksum", "a long note", "a bad profile"],
)
def test_a_png_with_odd_metadata_is_read(data):
    np.testing.assert_array_equal(load_image(data), COLOUR)


def test_a_png_is_turned_by_xmp_and_by_exif_that_follows_its_pixels():
    (info := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", '<x tiff:Orientation="6"/>')
    late = PNG[:-12] + chunk(b"eXIf", quarter_turn().tobytes()[6:]) + PNG[-12:]
    for data in (encoded(Image.fromarray(COLOUR), pnginfo=info), late):
        np.testing.assert_array_equal(load_image(data), np.rot90(COLOUR, -1))


def test_a_very_long_png_is_read():
    np.testing.assert_array_equal(load_image(encoded(Image.fromarray(line := noise(1, 1_000_001))))[..., 0], line)


def test_damaged_pngs_leak_no_pixels():
    data = encoded(Image.new("RGB", (1000, 1000)))[:-99]
    tracemalloc.start()
    for _ in range(5):
        with pytest.raises(FixcoreError, match="truncated"):
            load_image(data)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 3_000_000


def test_the_libraries_print_nothing(tmp_path):
    (tmp_path / "odd.png").write_bytes(PNG[:33] + chunk(b"pHYs", b"") + PNG[33:])
    program = "import os, sys, fixcore; os.dup2(1, 2); fixcore.load_image(sys.argv[1])"
    assert run_python("-c", program, tmp_path / "odd.png") == ""


def test_importing_fixcore_loads_no_codec():
    assert run_python("-c", "import fixcore, sys; print({'imagecodecs', 'tifffile'} & set(sys.modules))") == "set()\n"


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF"])
def test_pillows_limit_does_not_apply(monkeypatch, kind):
    data = encoded(Image.fromarray(COLOUR), kind)
    expected = np.asarray(Image.open(io.BytesIO(data)))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    np.testing.assert_array_equal(load_image(data), expected)


@pytest.mark.parametrize("kind", KINDS[:4])
def test_the_size_is_upright(kind):
    assert image_size(encoded(Image.fromarray(COLOUR), kind, exif=quarter_turn())) == (16, 24)


def test_a_large_pil_image_is_not_copied():
    pixels = noise(2050, 2051, 3)
    source = open_source(Image.fromarray(pixels))
    assert isinstance(source, PillowSource)
    np.testing.assert_array_equal(source.region(5, 9, 2051, 30, 1), pixels[9:30, 5:])
    np.testing.assert_allclose(source.thumbnail(8), 255 * block_means(pixels, 8), atol=0.51)


def test_heic(monkeypatch):
    pillow_heif = pytest.importorskip("pillow_heif")
    image = pillow_heif.from_pillow(Image.fromarray(stored := noise(4, 5, 3).repeat(17, 0).repeat(17, 1)))
    image.save(file := io.BytesIO(), quality=-1, chroma=444, exif=quarter_turn().tobytes())
    assert abs(load_image(file).astype(int) - np.rot90(stored, -1)).max() <= 2
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    with pytest.raises(FixcoreError, match=r"HEIC needs pillow_heif: install fixcore's \[heic\] extra"):
        load_image(file)


@pytest.mark.parametrize(
    ("data", "cause"), [(b"", "it is empty$"), (b"%PDF-1.7", "it is not in a known image format$")]
)
def test_only_a_damaged_file_is_called_damaged(data, cause):
    with pytest.raises(FixcoreError, match=cause):
        load_image(data)
