"""The JPEG index is held to Pillow's decoding of the whole file."""

import io
import pickle
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from fixcore import FixcoreError, Predictor, load_image
from fixcore.config import Config
from fixcore.io.jpeg import JpegFile, JpegSource
from fixcore.io.loading import open_source
from fixcore.io.orientation import Orientation
from fixcore.io.pixels import block_means, white_level
from fixcore.io.sources import ArraySource
from fixcore.kernels._jpeg import Index

from helpers import encoded
from jpegs import SAMPLINGS, jpeg, picture

SIDES, ORIENTATIONS = st.integers(1, 90), st.integers(1, 8)


def by_pillow(data):
    return np.atleast_3d(np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data)))))


def indexed(data):
    """However small the file is."""
    file = JpegFile(data, "test")
    return JpegSource(data, "test", file._orientation, file.size)


@settings(max_examples=400)
@given(
    st.builds(
        jpeg,
        st.builds(picture, SIDES, SIDES, st.sampled_from([0, 4, 40, 400])),
        st.sampled_from(SAMPLINGS),
        st.sampled_from([1, 30, 85, 100]),
        st.booleans(),
        st.sampled_from([0, 1, 3, 7]),
        ORIENTATIONS,
    ),
    st.data(),
)
def test_regions_equal_pillows(data, random):
    source, expected = indexed(data), by_pillow(data)
    assert (*source.size[::-1], source.channels) == expected.shape
    np.testing.assert_array_equal(load_image(data), expected)
    for _ in range(3):
        (x0, x1), (y0, y1) = (
            sorted(random.draw(st.sets(st.integers(0, n), min_size=2, max_size=2))) for n in source.size
        )
        np.testing.assert_array_equal(source.region(x0, y0, x1, y1, 1), expected[y0:y1, x0:x1])
    np.testing.assert_array_equal(source.thumbnail(3), block_means(expected, 3))


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_a_last_block_of_any_width_is_upsampled_as_in_the_whole(sampling):
    for side in range(33, 41):
        source = indexed(data := jpeg(picture(side, side), sampling))
        for first in range(28, side):
            np.testing.assert_array_equal(source.region(first, first, side, side, 1), by_pillow(data)[first:, first:])


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_thumbnails_are_close_to_the_true_means(sampling, orientation):
    _, flip_x, flip_y = Orientation.from_tag(orientation)
    for shape in [(96, 128)] if flip_x or flip_y else [(96, 128), (99, 130)]:
        data = jpeg(picture(*shape, grain=4), sampling, orientation=orientation)
        for factor in (8, 16, 24):
            found, expected = indexed(data).thumbnail(factor), block_means(by_pillow(data), factor)
            assert found.shape == expected.shape
            assert abs(found / white_level(found) - expected).mean() < 1.5 / 255


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_flipped_thumbnail_is_not_shifted(orientation):
    ramps = np.add.outer(np.arange(51), np.arange(66)) * 2  # A shift of one pixel would show as two grey levels.
    data = jpeg(ramps.astype(np.uint8), "grey", 100, orientation=orientation)
    errors = indexed(data).thumbnail(8) - 255 * block_means(by_pillow(data), 8)
    assert abs(errors[1:-1, 1:-1]).max() < 1.5


def test_camera_photos(shared_data):
    for path in sorted(shared_data.glob("image-formats/camera/*.jpg")):
        source, expected = open_source(path), by_pillow(path.read_bytes())
        assert isinstance(source, JpegSource)
        np.testing.assert_array_equal(source.region(701, 333, 1399, 1111, 1), expected[333:1111, 701:1399])
        assert abs(source.thumbnail(8) - 255 * block_means(expected, 8)).mean() < 0.5


LARGE = picture(640, 800, grain=2)


@pytest.mark.parametrize(
    "data",
    [
        jpeg(LARGE, progressive=True),
        jpeg(LARGE, "411"),
        jpeg(LARGE, "444", keep_rgb=True),
        encoded(Image.fromarray(LARGE).convert("CMYK"), "JPEG"),
    ],
    ids=["progressive", "411", "RGB", "CMYK"],
)
def test_other_kinds_are_decoded_whole(data):
    np.testing.assert_array_equal(open_source(data).pixels, Image.open(io.BytesIO(data)).convert("RGB"))


def test_a_file_is_decoded_whole_where_that_is_faster():
    data, small = jpeg(LARGE), Config(("a", "b"))
    assert isinstance(open_source(data, small), JpegSource)
    assert isinstance(open_source(jpeg(LARGE[:200, :200]), small), ArraySource)
    assert isinstance(open_source(data, Config(("a", "b"), size=48, scales=4)), ArraySource)
    assert isinstance(open_source(data, Config(("a", "b"), action="overview", overview_pool=4)), ArraySource)


def test_a_file_gives_the_answer_of_its_pixels():
    data, predictor = jpeg(LARGE), Predictor()
    found, expected = (predictor(image, early_stop=False) for image in (data, by_pillow(data)))
    np.testing.assert_allclose(found.beliefs, expected.beliefs, atol=1e-5)


def test_a_source_survives_pickling():
    source = open_source(jpeg(LARGE, orientation=6))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(source)).thumbnail(8), source.thumbnail(8))


KINDS = [{}, {"restart": 2}, {"sampling": "grey"}, {"progressive": True}, {"progressive": True, "restart": 2}]


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_a_file_is_read_if_and_only_if_it_has_all_its_pixels(kind):
    data = jpeg(picture(24, 40), **kind)
    for tail in (b"", b"\xff", b"\xff\xd9 and more", b"\0" * 9, b"junk\xff\xc4\xff\xff", b"\xff\xd8\xff\xd9"):
        np.testing.assert_array_equal(load_image(data[:-2] + tail), by_pillow(data))
        if "progressive" not in kind:
            np.testing.assert_array_equal(load_image(indexed(data[:-2] + tail)), by_pillow(data))
    for length in range(3, len(data) - 2):
        with pytest.raises(FixcoreError, match="truncated"):
            load_image(data[:length])
        with pytest.raises(ValueError):
            Index(data[:length])


def test_a_large_file_that_is_cut_short_is_named(tmp_path):
    (path := tmp_path / "cut.jpg").write_bytes(jpeg(LARGE)[:-200])
    with pytest.raises(FixcoreError, match=r"cut\.jpg: image file is truncated"):
        open_source(path)


@pytest.mark.parametrize("kind", KINDS[:3], ids=str)
def test_what_the_index_accepts_of_a_damaged_scan_is_what_pillow_reads(kind):
    sound, rng, accepted = jpeg(picture(40, 56), **kind), np.random.default_rng(0), 0
    for at in rng.integers(sound.index(b"\xff\xda") + 14, len(sound) - 2, 300):
        data = sound[:at] + rng.bytes(1) + sound[at + 1 :]
        source = None
        with suppress(ValueError):
            source = indexed(data)
        if source:
            np.testing.assert_array_equal(source.region(17, 9, 50, 33, 1), by_pillow(data)[9:33, 17:50])
            accepted += 1
    assert 30 < accepted < 300


@pytest.mark.parametrize(("side", "cause"), [(65000, "65000×65000 is over the limit"), (30000, "too short for 30000")])
def test_a_small_file_that_claims_many_pixels_takes_no_memory(side, cause):
    data = jpeg(picture(8, 8))
    at = data.index(b"\xff\xc0") + 5
    with pytest.raises(FixcoreError, match=cause):
        open_source(data[:at] + side.to_bytes(2) * 2 + data[at + 4 :])


def test_a_region_outside_the_image_is_refused():
    with pytest.raises(FixcoreError, match="inside the image"):
        indexed(jpeg(picture(16, 16))).region(8, 8, 17, 16, 1)
