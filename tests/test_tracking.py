"""A video's frames, and a photo model's stream: what they tell together."""

import itertools
import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from fixcore import FixcoreError, Predictor, load_image
from fixcore.backends import BACKENDS
from fixcore.export import to_onnx
from fixcore.kernels import _native

from helpers import ROOT, SAMPLES, noise, run_cli

CLIP = ROOT / "examples" / "drones" / "clip.mp4"
LEAVES = sorted((ROOT / "examples" / "leaves").glob("*.jpg"))
BELIEFS = {"a": (0.9, 0.05, 0.05), "b": (0.05, 0.9, 0.05), ".": (0.05, 0.05, 0.9), "w": (0.55, 0.05, 0.4)}


def tracked(frames):
    """Each letter is what one frame says alone, and its place is the x of its glimpse. A bar is a cut."""
    tracker, scene, answers = _native.Tracker(3, False, 2), 0, []
    for x, letter in enumerate(frames):
        if letter == "|":
            scene += 1
            continue
        looked = tracker.begin(noise(8, 8, 1, seed=scene))
        path = _native.Path(np.float32([BELIEFS[letter]]), np.float32([[x, 0]]), None, (999, 999), (4, 4))
        answers.append((*tracker.finish(path), looked))
    return answers


@pytest.mark.parametrize(
    ("alone", "together"),
    [
        ("aaabaabbaa..a.a", "aaaaaaaaaaaaaaa"),
        ("....a...aa....b", "..............."),
        ("......aaaaa", "........aaa"),
        ("....a.a.a.a.", "........aaaa"),
        ("....a..a..a..", "............."),
        ("......wwwww", "........aaa"),
        ("aaaaaa......", "aaaaaaaaaa.."),
        ("aaaaaabbbbbb", "aaaaaaaaaabb"),
        ("aaaa|b|.|a", "aaaab.a"),
    ],
)
def test_an_odd_frame_changes_nothing_and_a_run_of_them_does(alone, together):
    assert "".join("ab."[probs.argmax()] for probs, _, _ in tracked(alone)) == together


def test_the_same_frame_again_and_again_is_no_surer_than_once():
    np.testing.assert_allclose(tracked("w" * 200)[-1][0], BELIEFS["w"], atol=1e-5)


def test_a_finding_stands_while_it_is_missed_and_is_looked_at_first():
    answers = tracked("aa..a......")
    assert [found[0][2] if found else None for _, found, _ in answers] == [0, 1, 1, 1, 4, 4, 4, 4, 4, None, None]
    np.testing.assert_equal([looked[0] for *_, looked in answers], [np.nan, 0, 1, 1, 1, 4, 4, 4, 4, 4, np.nan])


@pytest.fixture(scope="module")
def sky():
    """The sample frame without its drone, the patch that holds the drone, and the drone's x and y."""
    frame, x, y = load_image(CLIP.with_name("drone.jpg")).copy(), 358, 132
    patch = frame[y - 24 : y + 24, x - 32 : x + 32].copy()
    frame[y - 24 : y + 24, x - 32 : x + 32] = frame[y - 24 : y + 24, x - 96 : x - 32]
    return frame, patch, x, y


def with_drone(sky, shift):
    frame, patch, x, y = sky[0].copy(), *sky[1:]
    frame[y - 24 : y + 24, x + shift - 32 : x + shift + 32] = patch
    return frame


@pytest.mark.parametrize("backend", BACKENDS)
def test_what_arrives_late_is_found_and_followed_and_then_let_go(open_predictor, sky, backend):
    empty, shifts = 20 if backend == "native" else 2, range(-50, 50, 15)
    frames = [sky[0]] * empty + [with_drone(sky, shift) for shift in shifts] + [sky[0]] * 6
    answers = list(open_predictor(backend, "drones").video(frames))
    assert [p.label for p in answers] == ["background"] * (empty + 2) + ["drone"] * 9 + ["background"] * 2
    assert [p.frame for p in answers] == list(range(len(frames))) and answers[-1].findings == []
    for p, shift in zip(answers[empty + 2 :], shifts[2:], strict=False):
        assert abs(p.findings[0].x - sky[2] - shift) < 8 and abs(p.fixations[0, 0] - sky[2] - shift) < 16
        assert len(p.findings) == 1 and len(p.fixations) >= 3


def test_a_stream_of_a_photo_model_is_a_video_that_never_ends(sky):
    predictor, frames = Predictor("drones"), [sky[0]] * 20 + [with_drone(sky, 0)] * 4
    stream = predictor.stream()
    answers = [stream.step(frame) for frame in frames]
    assert [p.probs.tolist() for p in answers] == [p.probs.tolist() for p in predictor.video(frames)]
    assert (answers[-1].label, stream.steps) == ("drone", 24)
    assert stream.gaze.tolist() == [answers[-1].findings[0].x, answers[-1].findings[0].y]
    for bad in (b"no image", np.full((512, 640), np.nan)):
        with pytest.raises(FixcoreError):
            stream.step(bad)
    assert stream.step(sky[0]).label == "drone"
    stream.reset()
    assert stream.step(sky[0]).label == "background"


def test_a_model_onnx_that_was_copied_alone_watches_without_following(tmp_path):
    graph, step = to_onnx("coffee-leaves", tmp_path)
    step.unlink()
    assert [p.label for p in Predictor(graph).video(LEAVES[:1] * 2)] == ["healthy"] * 2


def test_unrelated_photos_get_the_answers_of_ordinary_calls(native):
    for predictor, paths in ((Predictor("coffee-leaves"), LEAVES), (native, sorted(SAMPLES.glob("*.png")))):
        assert [p.probs.tolist() for p in predictor.video(paths)] == [p.probs.tolist() for p in predictor(paths)]


def test_frames_are_taken_lazily_from_an_endless_source(native):
    taken = []
    frames = (taken.append(i) or noise(50, 50) for i in itertools.count())
    answers = native.video(frames, every=3, max_fixations=2, early_stop=False)
    assert not taken
    assert [(p.frame, p.time, len(p.fixations)) for p in itertools.islice(answers, 2)] == [(0, None, 2), (3, None, 2)]
    assert taken == [0, 1, 2, 3]


@pytest.mark.parametrize("video", [noise(50, 50), noise(50, 50, 3), b"bytes", 5, Image.new("L", (9, 9))])
def test_what_is_no_video_is_refused_at_once(native, video):
    with pytest.raises(FixcoreError, match="a video is a path"):
        native.video(video)


@pytest.mark.parametrize("options", [{"every": 0}, {"every": 1.5}, {"threshold": 2}])
def test_bad_options_are_refused_at_once(native, options):
    with pytest.raises(FixcoreError, match=next(iter(options))):
        native.video([], **options)


def test_a_stream_of_jpegs_outlasts_a_damaged_one(tmp_path):
    data = [path.read_bytes() for path in LEAVES[:3]]
    (path := tmp_path / "camera.mjpeg").write_bytes(data[0] + data[1][:9000] + data[2])
    answers = []
    with (
        path.open("rb") as file,
        pytest.warns(UserWarning, match="damaged"),
        pytest.raises(FixcoreError, match="frame 1"),
    ):
        for p in Predictor("coffee-leaves").video(file):
            answers.append((p.frame, p.label))
    assert answers == [(0, "healthy"), (2, "phoma")]


def test_the_command_follows_mjpeg_on_standard_input(sky, tmp_path):
    for i, frame in enumerate([with_drone(sky, 0), sky[0]]):
        Image.fromarray(frame).save(tmp_path / f"{i}.jpg", quality=95)
    drone, empty = (path.read_bytes() for path in sorted(tmp_path.iterdir()))
    command = [sys.executable, "-m", "fixcore", "predict", "--model", "drones", "--json", "-"]
    done = subprocess.run(command, input=drone + empty + drone, capture_output=True, check=True, cwd=ROOT)
    records = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(one["frame"], one["label"]) for one in records] == [(0, "drone"), (1, "drone"), (2, "drone")]
    assert 0 == records[0]["time"] < records[2]["time"]
    assert Predictor("drones")(load_image(empty)).label == "background"


def test_the_command_reads_the_clip():
    lines = run_cli("predict", "--model", "drones", CLIP, "--every", 60, "--json").stdout.splitlines()
    records = [json.loads(line) for line in lines]
    assert [(one["frame"], one["time"], one["label"]) for one in records] == [
        (60 * i, 2 * i, "drone") for i in range(6)
    ]
