"""Every kind of TIFF gives its picture, and a tiled one is read only where it is looked at."""

import io
import pickle

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from fixcore import FixcoreError, Predictor, load_image
from fixcore.config import Config
from fixcore.io import tiff as reader
from fixcore.io.loading import open_file, open_source
from fixcore.io.pixels import block_means, white_level
from fixcore.io.sources import ArraySource, read_pooled
from fixcore.io.tiff_pages import Level
from fixcore.kernels import _native

from helpers import encoded, noise

GREY, COLOUR, ALPHA = noise(37, 50, 1), noise(37, 50, 3), noise(37, 50, 1, seed=1)
DEEP, PLANES = COLOUR * np.uint16(257), COLOUR.transpose(2, 0, 1)
PALETTE = noise(3, 256)


def tiff(*images, file=None, **shared):
    """Each image is an array, or an array and its own options."""
    with tifffile.TiffWriter(buffer := io.BytesIO(), **file or {}) as writer:
        for image in images:
            pixels, options = image if isinstance(image, tuple) else (image, {})
            writer.write(pixels[..., 0] if pixels.shape[-1] == 1 else pixels, **shared | options)
    return buffer.getvalue()


def levels(pixels):
    return pixels / white_level(pixels)


KINDS = {
    "white is zero": (255 - GREY, {"photometric": "miniswhite"}, GREY),
    "16 bits, white is zero": (65535 - DEEP[..., :1], {"photometric": "miniswhite"}, COLOUR[..., :1]),
    "float, white is zero": (1 - GREY / 255, {"photometric": "miniswhite"}, GREY),
    "1 bit, white is zero": (GREY < 99, {"photometric": "miniswhite"}, 255 * (GREY >= 99)),
    "16-bit colour": (DEEP, {"photometric": "rgb"}, COLOUR),
    "big-endian": (DEEP, {"photometric": "rgb", "file": {"byteorder": ">"}}, COLOUR),
    "BigTIFF": (COLOUR, {"file": {"bigtiff": True}}, COLOUR),
    "LZW with a predictor": (DEEP, {"photometric": "rgb", "compression": "lzw", "predictor": True}, COLOUR),
    "signed 8 bits": ((GREY.astype(int) - 128).astype(np.int8), {}, GREY),
    "signed 16 bits": ((GREY.astype(int) * 257 - 32768).astype(np.int16), {}, GREY),
    "32 bits": (GREY.astype(np.int32) * 257, {}, GREY),
    "half floats": ((GREY / 255).astype(np.float16), {}, GREY),
    "float colour": (COLOUR / np.float32(255), {"photometric": "rgb"}, COLOUR),
    "planar": (PLANES, {"photometric": "rgb", "planarconfig": "separate"}, COLOUR),
    "three bands": (DEEP, {"photometric": "minisblack", "planarconfig": "contig"}, COLOUR),
    "three planar bands": (PLANES, {"photometric": "minisblack", "planarconfig": "separate"}, COLOUR),
    "OME channels": (PLANES, {"file": {"ome": True}, "photometric": "minisblack", "metadata": {"axes": "CYX"}}, COLOUR),
    "palette": (GREY, {"photometric": "palette", "colormap": PALETTE * np.uint16(257)}, PALETTE.T[GREY[..., 0]]),
    "alpha": (np.dstack([COLOUR, ALPHA]), {"extrasamples": ["unassalpha"]}, COLOUR * (ALPHA / 255)),
    "associated alpha": (np.dstack([COLOUR, ALPHA]), {"extrasamples": ["assocalpha"]}, COLOUR),
    "CMYK": (np.dstack([COLOUR, ALPHA]), {"photometric": "separated"}, (255 - COLOUR) * (1 - ALPHA / 255)),
}


@pytest.mark.parametrize("layout", [{}, {"rowsperstrip": 5}, {"tile": (16, 32)}], ids=["one strip", "strips", "tiles"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_gives_its_picture(kind, layout):
    samples, options, expected = KINDS[kind]
    data = tiff(samples, **options, **layout)
    np.testing.assert_allclose(255 * levels(load_image(data)), expected, atol=0.501)
    with open_file(data) as file:
        np.testing.assert_allclose(255 * levels(file.region(9, 7, 41, 33, 1)), expected[7:33, 9:41], atol=0.501)
        assert file.channels == expected.shape[2]


@pytest.mark.parametrize("bits", [2, 4, 10, 12, 14])
def test_the_largest_value_of_any_depth_is_white(bits):
    values = np.array([[0, 1, 2**bits - 2, 2**bits - 1]])
    packed = np.packbits((values[..., None] >> np.arange(bits)[::-1] & 1).astype(np.uint8)).tobytes()
    file = io.BytesIO(tiff(np.frombuffer(packed.ljust(8), "<u2")[None], metadata=None))
    with tifffile.TiffFile(file) as written:
        written.pages[0].tags["BitsPerSample"].overwrite(bits)
    np.testing.assert_allclose(levels(load_image(file))[..., 0], values / (2**bits - 1), atol=1e-5)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        *(("RGB", kind) for kind in ("raw", "jpeg", "tiff_lzw", "packbits", "tiff_adobe_deflate")),
        *(("1", kind) for kind in ("group3", "group4", "tiff_ccitt")),
        *((mode, "jpeg") for mode in ("L", "YCbCr", "CMYK")),
        *((mode, "tiff_lzw") for mode in ("YCbCr", "LAB", "P", "CMYK")),
    ],
)
def test_what_pillow_reads_right_is_read_alike(mode, compression):
    data = encoded(Image.fromarray(COLOUR).convert(mode), "TIFF", compression=compression)
    expected = np.asarray(Image.open(io.BytesIO(data)).convert("RGB"), int)
    assert abs(load_image(data) - expected).max() <= 1


def test_zero_is_black_where_no_tag_says():
    tag = b"\x06\x01\x03\0\x01\0\0\0"  # PhotometricInterpretation, which becomes the next tag, Thresholding.
    data = tiff(GREY)
    assert data.count(tag) == 1
    np.testing.assert_array_equal(load_image(data.replace(tag, b"\x07" + tag[1:])), GREY)


@pytest.mark.parametrize(
    "description", ['{"shape": [37, ?]}', '{"shape": [9, 9]}', "ImageJ=1\nchannels=x\n", "<?xml OME>"]
)
def test_a_wrong_description_is_ignored(description):
    np.testing.assert_array_equal(load_image(tiff(COLOUR, description=description, metadata=None)), COLOUR)


def test_only_the_file_that_is_given_is_read(tmp_path):
    """OME may keep each channel in a file of its own."""
    places = "".join(
        f'<TiffData FirstC="{c}" IFD="0" PlaneCount="1"><UUID FileName="{c}.tif">urn:uuid:{c}</UUID></TiffData>'
        for c in range(3)
    )
    sizes = 'DimensionOrder="XYCZT" Type="uint8" SizeX="50" SizeY="37" SizeC="3" SizeZ="1" SizeT="1"'
    for c, plane in enumerate(PLANES):
        xml = f'<?xml version="1.0"?><OME UUID="urn:uuid:{c}"><Image><Pixels {sizes}>{places}</Pixels></Image></OME>'
        (tmp_path / f"{c}.tif").write_bytes(tiff(plane, description=xml, metadata=None))
    for c, plane in enumerate(PLANES):
        np.testing.assert_array_equal(load_image(tmp_path / f"{c}.tif")[..., 0], plane)


def test_imagej_channels_are_colours():
    np.testing.assert_array_equal(load_image(tiff(PLANES, file={"imagej": True}, photometric="minisblack")), COLOUR)


@pytest.mark.parametrize(
    ("data", "holds"),
    [
        (tiff(GREY, ALPHA, metadata=None), "2 pages"),
        (tiff(COLOUR, noise(40, 60)), "2 pages"),
        (tiff(PLANES[:2], file={"imagej": True}), "2 pages"),
        (tiff(noise(5, 37, 50), file={"imagej": True}, truncate=True, metadata={"axes": "ZYX"}), "5 pages"),
        (tiff(np.stack([PLANES, ~PLANES]), file={"imagej": True}, photometric=1), "6 pages"),
        (tiff(np.dstack([COLOUR, GREY, ALPHA]), photometric=1, planarconfig=1), "5 bands"),
        (tiff(COLOUR[..., :2], photometric=1, planarconfig=1, extrasamples=[0]), "2 bands"),
    ],
    ids=range(7),
)
def test_no_page_or_band_is_chosen_for_the_user(data, holds):
    with pytest.raises(FixcoreError, match=f"it holds {holds}.*pass it as an array$"):
        load_image(data)


def test_bands_beside_declared_colours_are_passed_over():
    np.testing.assert_array_equal(load_image(tiff(np.dstack([COLOUR, GREY]), photometric=2, extrasamples=[0])), COLOUR)


@pytest.mark.parametrize("preview", [{"subfiletype": 1}, {"subfiletype": 1, "subifds": 1}, {}], ids=str)
@pytest.mark.parametrize("step", [2, 5])
def test_a_leading_preview_is_passed_over(preview, step):
    np.testing.assert_array_equal(load_image(tiff((COLOUR[::step, ::step], preview), COLOUR, metadata=None)), COLOUR)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (tiff((COLOUR[::5, ::5], {"subfiletype": 1}), (GREY, {"photometric": "cfa"})), "camera's raw file"),
        (tiff(GREY.astype(np.int32) - 9), "from 0 to 65535, but this image has values from -9"),
        (tiff(GREY.astype(np.complex64)), "are not read"),
        (tiff(COLOUR)[:-9], "truncated"),
        (tiff(COLOUR, tile=(16, 16), compression="jpeg")[:-9], "truncated"),
        (tiff(COLOUR)[:8], "truncated"),
    ],
    ids=range(6),
)
def test_what_cannot_be_read_is_named(data, cause):
    with pytest.raises(FixcoreError, match=cause):
        open_source(data)


@settings(max_examples=60)
@given(
    st.integers(1, 8), st.sampled_from([1, 2, 3, 8, 300]), st.sampled_from([{"tile": (16, 32)}, {"rowsperstrip": 3}])
)
def test_a_thumbnail_made_in_chunks_is_exact(orientation, factor, layout):
    data = tiff(COLOUR, extratags=[(274, "H", 1, orientation)], compression="zlib", **layout)
    expected = np.asarray(Image.open(io.BytesIO(data)))  # Pillow turns a TIFF as it loads it.
    with pytest.MonkeyPatch.context() as patch, open_file(data) as source:
        patch.setattr(reader, "_CHUNK", 256)
        np.testing.assert_allclose(source.thumbnail(factor), block_means(expected, factor), atol=1e-6)
        np.testing.assert_allclose(
            source.region(3, 5, 30, 36, factor), block_means(expected[5:36, 3:30], factor), atol=1e-6
        )


@pytest.fixture
def decoded(monkeypatch):
    """The width of the level of each tile that is decoded."""
    widths, segment = [], Level._segment
    monkeypatch.setattr(Level, "_segment", lambda level, *rest: widths.append(level.size[0]) or segment(level, *rest))
    return widths


@pytest.mark.parametrize("first", [{"subifds": 2}, {"metadata": None}], ids=["in SubIFDs", "in pages"])
def test_a_pyramid_is_read_from_its_best_level(decoded, first):
    """Each level has a grey of its own, and a size that was rounded down."""
    full, *small = (np.full((515 // scale, 770 // scale), scale, np.uint8) for scale in (1, 2, 4))
    data = tiff((full, first), *((one, {"subfiletype": 1, "metadata": None}) for one in small), tile=(64, 64))
    source = open_source(data)
    for factor, scale in {1: 1, 2: 2, 3: 1, 4: 4, 6: 2, 16: 4}.items():
        decoded.clear()
        thumbnail = source.thumbnail(factor)
        assert thumbnail.shape == (-(-515 // factor), -(-770 // factor), 1) and set(decoded) == {770 // scale}
        np.testing.assert_allclose(255 * levels(thumbnail), scale, atol=1e-4)


def test_only_the_tiles_under_the_fixations_are_decoded(decoded):
    pixels, predictor = noise(1024, 1024), Predictor()
    found = predictor(tiff(pixels, tile=(64, 64)), early_stop=False)
    np.testing.assert_allclose(found.beliefs, predictor(pixels, early_stop=False).beliefs, atol=1e-5)
    assert 0 < len(decoded) <= 4 * len(found.fixations)


def test_the_limit_on_decoded_pixels_spares_a_tiled_file(tmp_path):
    tiles = (
        np.full((1024, 1024), 7, np.uint8) if i in (0, 65) else None for i in range(64 * 64)
    )  # The rest is left out.
    tifffile.imwrite(path := tmp_path / "vast.tif", tiles, shape=(65536, 65536), dtype=np.uint8, tile=(1024, 1024))
    source = pickle.loads(pickle.dumps(open_source(path)))
    assert source.region(1023, 1024, 1025, 1025, 1).ravel().tolist() == [0, 7]
    with pytest.raises(FixcoreError, match=r"vast\.tif: 65536×65536 is over the limit"):
        load_image(path)


def test_only_a_large_image_of_strips_is_read_in_parts(tmp_path):
    assert isinstance(open_source(tiff(COLOUR)), ArraySource)
    mapped = tifffile.memmap(tmp_path / "vast.tif", shape=(33000, 33000), dtype=np.uint8)  # One strip, left sparse.
    mapped[32999, 5] = 7
    mapped.flush()
    assert open_source(tmp_path / "vast.tif").region(4, 32999, 6, 33000, 1).ravel().tolist() == [0, 7]


def test_a_large_thumbnail_stays_in_integers():
    pixels = noise(2101, 2100)
    config = Config(("a", "b"), overview_pool=2)
    pooled = read_pooled(open_source(tiff(pixels, tile=(512, 512))), config)
    assert pooled.dtype == np.uint8
    np.testing.assert_allclose(pooled, 255 * _native.pool(pixels[None, ..., None], 2)[0], atol=1)


def test_a_slide(shared_data):
    source = open_source(path := shared_data / "image-formats" / "slide.svs")
    expected = tifffile.imread(path)
    np.testing.assert_array_equal(source.region(1000, 2700, 2220, 2967, 1), expected[2700:, 1000:])
    np.testing.assert_allclose(source.thumbnail(32), block_means(expected, 32), atol=1e-6)
