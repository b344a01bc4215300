"""Images that follow one another in a stream come out one by one, and a damaged one takes no other with it."""

import io
import itertools
import tracemalloc

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fixcore.io.jpeg_segments import APP1, encode_segment
from fixcore.io.pipes import split_images

from helpers import encoded, noise
from jpegs import jpeg, picture


class Trickle:
    """A stream that gives a few bytes at a time, and counts them."""

    def __init__(self, data, step=2**16):
        self.file, self.step = io.BytesIO(data), step
        self.read = self.file.read

    def read1(self, size):
        return self.file.read(min(size, self.step))


def split(data, step=2**16):
    return list(split_images(Trickle(data, step)))


def with_thumbnail(data):
    return data[:2] + encode_segment(APP1, b"Exif\0\0" + jpeg(picture(12, 16)) + bytes(9)) + data[2:]


PIXELS = picture(40, 56)
IMAGE = Image.fromarray(PIXELS)
JPEG, SOI = jpeg(PIXELS), b"\xff\xd8"
FRAMES = {
    "JPEG": JPEG,
    "JPEG with a thumbnail": with_thumbnail(jpeg(PIXELS)),
    "progressive JPEG": jpeg(PIXELS, progressive=True, restart=2),
    "markers in a table": jpeg(PIXELS, qtables=[[255, 217, 255, 216] * 15 + [9] * 4] * 2, quality=-1),
    "a preview in two segments": SOI + encode_segment(APP1, JPEG[:900]) + encode_segment(APP1, JPEG[900:]) + JPEG[2:],
    "PNG": encoded(IMAGE),
    "BMP": encoded(IMAGE, "BMP"),
    "WebP": encoded(IMAGE, "WEBP"),
    "PPM": encoded(IMAGE, "PPM"),
    "16-bit PGM": b"P5\n# A comment\n5 4\n65535\n" + noise(40).tobytes(),
}


@given(st.lists(st.sampled_from(list(FRAMES.values())), min_size=1, max_size=6), st.sampled_from([1, 7, 2**16]))
def test_any_images_come_out_as_they_went_in(images, step):
    assert split(b"".join(images), step) == images


@pytest.mark.parametrize("kind", FRAMES)
def test_an_image_comes_out_before_a_byte_of_the_next_is_read(kind):
    stream = Trickle(FRAMES[kind] * 3, step=1)
    assert [stream.file.tell() / len(image) for image in split_images(stream)] == [1, 2, 3]


def test_frames_need_no_end_marker():
    assert split(JPEG[:-2] * 3) == [JPEG[:-2]] * 3


@pytest.mark.parametrize("kind", ["JPEG", "JPEG with a thumbnail", "progressive JPEG", "PNG"])
def test_a_frame_that_is_cut_anywhere_leaves_the_others_whole(kind):
    sound = FRAMES[kind]
    for length in [*range(8, 1500), *range(1500, len(sound), 13)]:
        cut = sound[: min(length, len(sound) - 1)]
        assert split(sound + cut + sound + sound) == [sound, cut, sound, sound], length


@pytest.mark.parametrize("kind", ["JPEG", "progressive JPEG", "PNG"])
def test_a_frame_with_a_gap_leaves_the_others_whole(kind):
    sound, rng = FRAMES[kind], np.random.default_rng(0)
    for length in rng.integers(1, 400, 300):
        start = rng.integers(0, len(sound) - length)
        damaged = sound[:start] + sound[start + length :]
        first, *parts, third, fourth = split(sound + damaged + sound + sound)
        assert first == third == fourth == sound
        assert parts and all(part in damaged for part in parts)


@pytest.mark.parametrize(
    "between",
    [b"\r\n--frame\r\nContent-Type: image/jpeg\r\n\r\n", bytes(100_000), b"video\xff\xd8\xff\xe0\0\x04more video"],
    ids=["multipart", "zeros", "a trailer"],
)
def test_what_lies_between_frames_is_passed_over(between):
    assert split((JPEG + between) * 3, 1000) == [JPEG] * 3


@pytest.mark.parametrize("kind", ["PPM", "BMP", "WebP"])
def test_frames_that_cannot_be_found_after_a_loss_do_not_vanish_without_a_trace(kind):
    sound = FRAMES[kind]
    assert split(sound + b"\n" + sound + b"\n") == [sound] * 2
    assert split(sound[:-99] + sound) == [sound[:-99] + sound[:99], sound[99:]]


def test_a_stream_may_begin_with_a_header_or_in_the_middle_of_a_frame():
    assert split(b"--frame\r\n\r\n" + JPEG) == [JPEG]
    assert split(JPEG[900:] + JPEG) == [JPEG[900:], JPEG]


def test_an_mpo_is_one_image():
    mpo = encoded(IMAGE, "MPO", save_all=True, append_images=[IMAGE.resize((200, 160))] * 2)
    first = mpo[: mpo.index(b"\xff\xd9") + 2]
    assert split(mpo + JPEG + mpo) == [first, JPEG, first]
    assert split(first + JPEG + JPEG) == [first, JPEG, JPEG]  # An editor has dropped its other pictures.


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_mpo_whose_list_is_damaged_still_gives_its_first_picture():
    mpo = encoded(IMAGE, "MPO", save_all=True, append_images=[IMAGE])
    index, end = mpo.index(b"MPF\0") + 4, mpo.index(b"\xff\xd9") + 2
    for at, value in itertools.product(range(index, index + 82), (0, 2, 7, 12, 254)):
        damaged = mpo[:at] + bytes([value]) + mpo[at + 1 :]
        assert split(damaged + JPEG) in ([damaged[:end], JPEG], [damaged[:end], damaged[end:], JPEG])


def test_any_other_stream_is_one_image():
    tifffile.imwrite(tiled := io.BytesIO(), PIXELS, tile=(16, 16), compression="jpeg")
    for data in (tiled.getvalue(), encoded(IMAGE, "GIF"), encoded(IMAGE, "TGA"), b"no image", b""):
        assert split(data, 100) == [data]


def test_memory_does_not_grow_with_the_stream():
    stream = Trickle(JPEG * 3000 + bytes(5_000_000) + JPEG)
    tracemalloc.start()
    count = sum(1 for _ in split_images(stream))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 3001 and peak < 600_000
