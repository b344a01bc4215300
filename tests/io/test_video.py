"""Video files as cameras and editors write them, and the one that `predict` writes."""

import json
import signal
import subprocess
import sys
from fractions import Fraction
from functools import partial

import av
import numpy as np
import pytest
from PIL import Image

from fixcore import FixcoreError, errors
from fixcore.io.video import read_frames

from helpers import ROOT, encoded, noise, run_cli

PICTURE = np.uint8([[(200, 30, 40), (20, 180, 60), (0, 0, 0)], [(30, 40, 210), (255, 255, 255), (128, 128, 128)]])
PICTURE = PICTURE.repeat(32, axis=0).repeat(32, axis=1)


def write(
    path, frames, milliseconds=None, codec="libx264", prepare=None, colours=None, options=None, pix_fmt="yuv420p"
):
    with av.open(path, "w", options=options) as container:
        height, width, _ = frames[0].shape
        stream = container.add_stream(codec, 25, width=width, height=height, pix_fmt=pix_fmt)
        if milliseconds:
            stream.codec_context.time_base = Fraction(1, 1000)
        if prepare:
            prepare(stream)
        for i, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb48le" if pixels.itemsize == 2 else "rgb24")
            frame = frame.reformat(format=pix_fmt, **colours or {})
            frame.pts, frame.time_base = (milliseconds[i], Fraction(1, 1000)) if milliseconds else (i, Fraction(1, 25))
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def read_all(path):
    """The frames, and the error that followed them."""
    frames = []
    try:
        frames.extend(read_frames(path, 1))
    except FixcoreError as error:
        return frames, str(error)
    return frames, ""


def assert_shows(frame, expected):
    assert frame.image.shape == expected.shape
    assert abs(frame.image[16::32, 16::32].astype(int) - expected[16::32, 16::32]).max() <= 5


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.ts", "libx264"), ("a.h264", "libx264"), ("a.avi", "mpeg4"),
     ("a.webm", "libvpx"), ("a.mpg", "mpeg2video"), ("a.flv", "flv"), ("a.wmv", "wmv2"), ("é: 100%d.MOV", "libx264")],
)  # fmt: skip
def test_a_whole_file_gives_every_frame_and_no_error(tmp_path, name, codec):
    frames, error = read_all(
        write(tmp_path / f"plain.{name.rpartition('.')[2].lower()}", [PICTURE] * 30, codec=codec).rename(
            tmp_path / name
        )
    )
    assert ([frame.number for frame in frames], error) == (list(range(30)), "")
    assert_shows(frames[-1], PICTURE)
    assert frames[-1].time == pytest.approx(29 / 25) or name == "a.h264"


@pytest.mark.parametrize("turn", [0, 90, 180, -90])
@pytest.mark.parametrize("mirrored", [False, True])
def test_frames_are_turned_upright(tmp_path, turn, mirrored):
    path = write(
        tmp_path / "a.mp4", [PICTURE], prepare=lambda stream: stream.set_display_rotation(turn, hflip=mirrored)
    )
    upright = np.rot90(PICTURE, turn // 90)
    assert_shows(next(read_frames(path, 1)), upright[:, ::-1] if mirrored else upright)


@pytest.mark.parametrize(("matrix", "tag"), [("ITU601", 6), ("ITU709", 1)])
@pytest.mark.parametrize(("levels", "range_tag"), [("MPEG", 1), ("JPEG", 2)])
def test_the_colour_range_and_matrix_are_honoured(tmp_path, matrix, tag, levels, range_tag):
    def prepare(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = tag, range_tag

    colours = {"dst_colorspace": matrix, "dst_color_range": levels}
    assert_shows(next(read_frames(write(tmp_path / "a.mp4", [PICTURE], prepare=prepare, colours=colours), 1)), PICTURE)


def test_deep_frames_keep_their_depth(tmp_path):
    faint = np.uint16(30_000 + noise(16, 16, 1).astype(int)).repeat(3, axis=2)
    [frame] = read_frames(write(tmp_path / "a.mkv", [faint], codec="ffv1", pix_fmt="gbrp16le"), 1)
    assert frame.image.tolist() == faint.tolist()


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_times_are_the_frames_own_and_begin_at_0(tmp_path, name):
    path = write(tmp_path / name, [PICTURE] * 5, milliseconds=[700, 740, 1000, 1010, 3000])
    assert [frame[:2] for frame in read_frames(path, 2)] == [(0, 0), (2, 0.3), (4, 2.3)]


@pytest.mark.parametrize("name", ["a.avi", "joined.ts"])
def test_times_rise_though_the_files_own_do_not(tmp_path, name):
    path = write(tmp_path / name, [np.roll(PICTURE, i, axis=1) for i in range(12)])
    if name == "joined.ts":
        path.write_bytes(2 * path.read_bytes())
    times = [frame.time for frame in read_all(path)[0]]
    assert len(times) >= 12 and times == pytest.approx(np.arange(len(times)) / 25)


def test_sound_that_outlasts_the_pictures_is_no_damage(tmp_path):
    def add_sound(stream):
        sound = stream.container.add_stream("pcm_s16le", 8000, layout="mono")
        samples = av.AudioFrame.from_ndarray(np.zeros((1, 24_000), np.int16), "s16", "mono")
        samples.sample_rate, samples.pts = 8000, 0
        stream.container.mux(sound.encode(samples))

    frames, error = read_all(write(tmp_path / "a.mkv", [PICTURE] * 5, prepare=add_sound))
    assert (len(frames), error) == (5, "")


NOISY = [noise(48, 64, 3, seed=seed) for seed in range(75)]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts"])
@pytest.mark.parametrize("share", [0.5, 0.93])
def test_a_cut_file_gives_its_frames_and_then_an_error(tmp_path, name, share):
    options = {"movflags": "faststart"} if name == "a.mp4" else None
    data = write(path := tmp_path / name, NOISY, options=options).read_bytes()
    path.write_bytes(data[: int(share * len(data))])
    frames, error = read_all(path)
    assert 75 * share - 15 < len(frames) < 75 and "cut short" in error and name in error


def test_a_damaged_file_gives_the_frames_after_the_damage_too(tmp_path):
    data = bytearray(write(path := tmp_path / "a.mp4", NOISY).read_bytes())
    data[len(data) // 3 : len(data) // 3 + 3000] = bytes(3000)
    path.write_bytes(data)
    frames, error = read_all(path)
    assert len(frames) > 65 and frames[-1].time == 74 / 25 and "damaged" in error


def test_what_the_demuxer_passes_over_is_told_every_time(tmp_path):
    data = bytearray(write(path := tmp_path / "a.mkv", NOISY, options={"cluster_time_limit": "500"}).read_bytes())
    cluster = data.index(b"\x1fC\xb6u", len(data) // 10)
    data[cluster : cluster + 20] = bytes(20)
    path.write_bytes(data)
    for frames, error in (read_all(path), read_all(path)):
        assert len(frames) < 75 and "damaged" in error
    assert av.logging.get_level() is None


def test_a_video_in_an_images_place_is_called_one(tmp_path):
    write(tmp_path / "a.mp4", [PICTURE]).rename(tmp_path / "clip")
    assert "it is a video" in run_cli("predict", tmp_path / "clip", code=1).stderr


def test_what_gives_no_frame_says_why(tmp_path):
    whole = write(tmp_path / "whole.mp4", NOISY[:9]).read_bytes()
    playlist = b"ffconcat version 1.0\nfile whole.mp4\n"
    for data, cause in [
        (b"", "it is empty"),
        (b"text" * 99, "not a video"),
        (whole[:5000], "cut short"),
        (playlist, ""),
    ]:
        (tmp_path / "a.mp4").write_bytes(data)
        frames, error = read_all(tmp_path / "a.mp4")
        assert not frames and error.startswith("cannot read video") and cause in error
    assert "No such file" in read_all(tmp_path / "missing.mp4")[1]


def test_without_pyav_it_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    assert "[video] extra" in run_cli("predict", tmp_path / "a.mp4", code=1).stderr


def test_the_command_reports_a_cut_after_the_frames_and_goes_on(tmp_path):
    data = write(path := tmp_path / "a.mkv", NOISY).read_bytes()
    path.write_bytes(data[: len(data) // 2])
    lines = run_cli("predict", path, ROOT / "examples/digits/7.png", "--json", code=1).stdout.splitlines()
    *frames, failure, digit = map(json.loads, lines)
    assert [one["frame"] for one in frames] == list(range(len(frames))) and len(frames) > 20
    assert "cut short" in failure["error"] and digit["label"] == "7"


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv", "out.mov"])
def test_a_saved_video_has_the_findings_at_the_frames_own_times(tmp_path, name):
    street = np.array(Image.open(ROOT / "examples/streets/crosswalk.jpg"))
    path = write(tmp_path / "in.mp4", [street] * 3, milliseconds=[0, 40, 500])
    arguments = "predict", "--model", "crossing-signs", path, "--json", "--save-video", tmp_path / name
    x0, y0, x1, _ = json.loads(run_cli(*arguments).stdout.splitlines()[-1])["findings"][0]["box"]
    frames, error = read_all(tmp_path / name)
    assert ([frame.time for frame in frames], error) == ([0, 0.04, 0.5], "")
    assert np.median(abs(frames[-1].image - street.astype(int))) < 5
    red, green, _ = frames[-1].image[round(y0) - 3, round(x0) : round(x1)].mean(axis=0)
    assert red > green + 60
    assert "is there already" in run_cli(*arguments, code=1).stderr


def test_what_cannot_be_saved_is_refused_before_any_work(tmp_path):
    assert "one video" in run_cli("predict", "a.png", "--save-video", tmp_path / "out.mp4", code=2).stderr
    assert "must end in .mp4" in run_cli("predict", "a.mp4", "--save-video", tmp_path / "out.txt", code=2).stderr
    run_cli("predict", tmp_path / "missing.mp4", "--save-video", tmp_path / "out.mp4", code=1)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("stop", "least"), [(signal.SIGINT, 60), (signal.SIGKILL, 45)])
def test_an_interrupted_command_leaves_a_file_that_plays(tmp_path, stop, least):
    command = [sys.executable, "-m", "fixcore", "predict", "-", "--save-video", tmp_path / "out.mp4"]
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A shell's background job ignores it.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT, preexec_fn=heed) as process:
        for _ in range(60):
            process.stdin.write(encoded(Image.fromarray(noise(51, 49)), "JPEG"))
            process.stdin.flush()
            process.stdout.readline()
        process.send_signal(stop)
        assert process.wait(timeout=60) != 0
    frames, _ = read_all(tmp_path / "out.mp4")
    assert least <= len(frames) <= 60 and frames[0].image.shape == (52, 50, 3) and frames[25].time == 1
