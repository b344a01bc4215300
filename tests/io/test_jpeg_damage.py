"""A JPEG that lost bytes is refused on every route, and what cameras put around sound pixels is passed over."""

import io
import re

import imagecodecs
import numpy as np
import pytest
import simplejpeg
from PIL import Image

from fixcore import FixcoreError, Predictor, load_image
from fixcore.io.jpeg import JpegSource
from fixcore.io.jpeg_segments import APP2, COM, DHT, SOS, encode_segment, segments
from fixcore.io.loading import open_source
from fixcore.kernels._jpeg import Index

from helpers import encoded
from jpegs import jpeg, picture

SOF0, END = 0xC0, b"\xff\xd9"
LARGE = picture(640, 800, grain=8)


def kinds(pixels):
    return {
        "baseline": jpeg(pixels),
        "grey": jpeg(pixels, "grey"),
        "restarts": jpeg(pixels, "422", restart=5),
        "progressive": jpeg(pixels, progressive=True),
        "progressive with restarts": jpeg(pixels, progressive=True, restart=5),
        "RGB": jpeg(pixels, "444", keep_rgb=True),
        "411": jpeg(pixels, "411"),
        "CMYK": encoded(Image.fromarray(pixels).convert("CMYK"), "JPEG"),
    }


SMALL_FILES, LARGE_FILES = kinds(picture(96, 128, grain=20)), kinds(LARGE)


def by_pillow(data):
    image = Image.open(io.BytesIO(data))
    return np.atleast_3d(image.convert("RGB") if image.mode == "CMYK" else image)


def libjpeg_warns(data):
    try:
        simplejpeg.decode_jpeg(data)
    except ValueError:
        return True
    return False


def is_refused(read, data):
    try:
        read(data)
    except (FixcoreError, ValueError):
        return True
    return False


@pytest.mark.parametrize("kind", LARGE_FILES)
@pytest.mark.parametrize("damage", ["gap", "cut and closed", "cut and filled with zeros"])
def test_damage_is_refused_on_every_route(kind, damage, tmp_path):
    sound, predictor = LARGE_FILES[kind], Predictor()
    middle = len(sound) // 2
    rest = {"gap": sound[middle + 4096 :], "cut and closed": END, "cut and filled with zeros": bytes(middle)}[damage]
    if (kind, damage) == ("baseline", "cut and filled with zeros"):
        rest *= 9  # Enough to pass for all the blocks that are missing.
    (path := tmp_path / "photo.jpg").write_bytes(data := sound[:middle] + rest)
    for read in (load_image, open_source, predictor):
        for source in (path, data, io.BytesIO(data), Image.open(path)):
            with pytest.raises(FixcoreError, match=r"^cannot read image .*: image file is truncated[^\n]*$"):
                read(source)


@pytest.mark.parametrize("kind", SMALL_FILES)
def test_gaps_of_which_libjpeg_warns_are_refused(kind):
    """A few bytes that are left over can be a webcam's padding, so those alone may pass."""
    sound, rng, warned = SMALL_FILES[kind], np.random.default_rng(0), 0
    first = sound.index(b"\xff\xda") + 20
    for length in rng.integers(1, 600, 200):
        start = rng.integers(first, len(sound) - length - 2)
        data = sound[:start] + sound[start + length :]
        if not libjpeg_warns(data):
            continue
        warned += 1
        if not (is_refused(load_image, data) and is_refused(Index, data)):
            with pytest.raises(ValueError, match=r": [1-8] extraneous bytes"):
                simplejpeg.decode_jpeg(data)
    assert warned > 100


@pytest.mark.parametrize("kind", SMALL_FILES)
def test_a_file_that_is_cut_anywhere_and_closed_is_refused(kind):
    sound = SMALL_FILES[kind]
    between_scans = [found.start() for found in re.finditer(b"\xff[\xc4\xda]", sound)]
    for length in [*range(3, len(sound) - 3, 37), *between_scans]:
        with pytest.raises(FixcoreError, match="truncated"):
            load_image(sound[:length] + END)


def test_a_file_with_a_scan_for_each_component_needs_them_all():
    """libjpeg gives no warning for the scans that such a file lacks."""
    grey = jpeg(np.full((16, 16), 128, np.uint8), "grey")
    frame = next(content for marker, content, _ in segments(grey) if marker == SOF0)
    three = frame[:5] + bytes([3, 1, 0x11, 0, 2, 0x11, 0, 3, 0x11, 0])
    header, _, scan = grey.replace(encode_segment(SOF0, frame), encode_segment(SOF0, three)).partition(b"\xff\xda")
    scans = [b"\xff\xda" + scan[:3] + bytes([component]) + scan[4:-2] for component in (1, 2, 3)]
    np.testing.assert_array_equal(load_image(header + b"".join(scans) + END), np.full((16, 16, 3), 128))
    with pytest.raises(FixcoreError, match="truncated"):
        load_image(header + scans[0] + END)


def test_a_cut_is_found_in_a_file_that_simplejpeg_does_not_take():
    deep = picture(96, 128).astype(np.uint16) * 16
    sound = imagecodecs.jpeg8_encode(deep, 95, bitspersample=12, subsampling="444")
    assert abs(load_image(sound) / 16 - deep).mean() < 16
    with pytest.raises(FixcoreError, match="truncated or damaged"):
        load_image(sound[: len(sound) // 2] + END)


def before(marker, extra, data):
    at = data.rindex(bytes([0xFF, marker]))
    return data[:at] + extra + data[at:]


HARMLESS = {
    "a trailer": lambda data: data + b"trailer\xff\xd8\xff\xda" * 99,
    "a second picture": lambda data: data + SMALL_FILES["grey"],
    "a thumbnail": lambda data: data[:2] + encode_segment(0xE1, b"Exif\0\0" + SMALL_FILES["grey"]) + data[2:],
    "zeros before the end": lambda data: before(0xD9, bytes(500), data),
    "three zeros before the end": lambda data: before(0xD9, bytes(3), data),
    "fill before the end": lambda data: before(0xD9, b"\xff" * 50, data),
    "zeros before the last scan": lambda data: before(SOS, bytes(20), data),
    "zeros before the last table": lambda data: before(DHT, bytes(20), data),
    "a comment with a wrong length": lambda data: data[:2] + encode_segment(COM, b"no") + b"te" + data[2:],
    "a broken profile": lambda data: data[:2] + encode_segment(APP2, b"ICC_PROFILE\0\x09\x02data") + data[2:],
    "an unknown JFIF version": lambda data: data.replace(b"JFIF\0\x01", b"JFIF\0\x07"),
    "a tail in place of the end": lambda data: data[:-2] + b"a phone's own records" * 9,
}


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("oddity", HARMLESS)
@pytest.mark.parametrize("kind", SMALL_FILES)
def test_what_harms_no_pixel_is_passed_over(kind, oddity):
    sound = SMALL_FILES[kind]
    np.testing.assert_array_equal(load_image(HARMLESS[oddity](sound)), by_pillow(sound))


@pytest.mark.parametrize("padding", [b"\0", b"\0" * 40, b"\x12\x34\x56"])
def test_a_webcams_frame_is_read_whole_and_in_parts(padding):
    """It has padding before each marker, no Huffman tables, and perhaps no end."""
    sound = LARGE_FILES["restarts"]
    frame = re.sub(b"(?=\xff[\xd0-\xd7\xd9])", padding, sound)
    for marker, content, _ in segments(sound):
        if marker == DHT:
            frame = frame.replace(encode_segment(DHT, content), b"")
    for data in (frame, frame[:-2]):
        source = open_source(data)
        assert isinstance(source, JpegSource)
        np.testing.assert_array_equal(load_image(source), by_pillow(sound))
        np.testing.assert_array_equal(load_image(data), by_pillow(sound))
    with pytest.raises(FixcoreError, match="truncated"):
        open_source(frame[: len(frame) // 2])


def test_zeros_in_a_scans_header_neither_stop_a_sound_file_nor_hide_damage():
    sound = SMALL_FILES["restarts"]
    end = next(end for marker, _, end in segments(sound) if marker == SOS)
    odd = sound[: end - 3] + bytes(3) + sound[end:]
    np.testing.assert_array_equal(load_image(odd), by_pillow(sound))
    with pytest.raises(FixcoreError, match="damaged"):
        load_image(odd[:2000] + odd[3000:])


def test_a_pil_image_keeps_its_draft_and_its_frame():
    drafted = Image.open(io.BytesIO(LARGE_FILES["baseline"]))
    drafted.draft("RGB", (200, 160))
    assert load_image(drafted).shape == (160, 200, 3)
    views = [Image.new("L", (16, 16), grey) for grey in (40, 200)]
    pair = Image.open(io.BytesIO(encoded(views[0], "MPO", save_all=True, append_images=views[1:])))
    assert load_image(pair).max() == 40
    pair.seek(1)
    assert load_image(pair).min() == 200
