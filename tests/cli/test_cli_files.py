"""`predict` and `bench` on many files."""

import json
import os
import pty
import select
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner
from PIL import Image

from fixcore.cli import main

from helpers import ROOT, SAMPLES, encoded, noise


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SAMPLES, tmp_path / "digits", ignore=shutil.ignore_patterns("*.md"))


def test_threads_change_neither_the_answers_nor_their_order(folder):
    (folder / "5-broken.png").write_text("no")
    one, three = (run("predict", folder, "--json", "--threads", threads) for threads in (1, 3))
    assert (three.stdout, three.stderr, three.exit_code) == (one.stdout, one.stderr, 1)
    assert [json.loads(line).get("label") for line in three.stdout.splitlines()] == [*"01234", None, *"56789"]


def test_json_names_the_classes_and_says_what_is_unfamiliar(tmp_path):
    Image.new("L", (50, 50)).save(blank := tmp_path / "blank.png")
    seven, nothing = map(json.loads, run("predict", SAMPLES / "7.png", blank, "--json").stdout.splitlines())
    assert dict(zip(seven["classes"], seven["probs"], strict=True))["7"] == seven["score"]
    assert (seven["labels"], seven["familiar"], nothing["familiar"]) == (["7"], True, False)
    assert run("predict", blank).stdout.endswith(", unfamiliar)\n")


def test_links_are_followed_but_not_in_circles(folder, tmp_path):
    (top := tmp_path / "top").mkdir()
    (top / "linked").symlink_to(folder)
    (folder / "back").symlink_to(top)
    paths = [json.loads(line)["path"] for line in run("predict", top, "-r", "--json").stdout.splitlines()]
    assert paths == [str(top / "linked" / f"{digit}.png") for digit in range(10)]


def test_files_that_are_passed_over_are_counted(folder):
    for name in ("a.CR3", "b.cr3", "notes"):
        (folder / name).touch()
    result = run("predict", folder)
    assert result.exit_code == 0 and result.stderr.endswith(": 2 .cr3, 1 without a suffix\n")


def test_only_a_terminal_gets_a_progress_bar(folder):
    assert run("predict", folder).stderr == ""
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "fixcore", "predict", folder]
    done = subprocess.run(
        command,
        stdout=subprocess.PIPE,
        stderr=terminal,
        cwd=ROOT,
        env=os.environ | {"TQDM_NROWS": "24", "TQDM_NCOLS": "80"},
    )
    shown = os.read(screen, 65536)
    os.close(screen), os.close(terminal)
    assert b"0/10" in shown and len(done.stdout.splitlines()) == 10


def digit(number):
    return encoded(Image.open(SAMPLES / f"{number}.png"), "JPEG", quality=95)


PIPED = [sys.executable, "-m", "fixcore", "predict", "/dev/stdin", "--json"]


@pytest.mark.parametrize("threads", ["1", "2"])
def test_each_piped_frame_is_answered_before_the_next_comes(threads):
    frames, answers = [digit(4), digit(7)[:-99] + b"\xff\xd9", digit(0)], []
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*PIPED, "--threads", threads], cwd=ROOT, **streams) as process:
        for frame in frames:
            process.stdin.write(frame)
            process.stdin.flush()
            assert select.select([process.stdout], [], [], 120)[0]
            answers.append(json.loads(process.stdout.readline()))
        rest, errors = process.communicate()
    assert [(one["frame"], one.get("label")) for one in answers] == [(0, "4"), (1, None), (2, "0")]
    assert (process.returncode, rest) == (1, b"")
    assert errors.startswith(b"error: cannot read image /dev/stdin, frame 1: ") and errors.count(b"\n") == 1


def test_frames_in_a_file_are_answered_among_other_files(tmp_path):
    (frames := tmp_path / "camera.mjpeg").write_bytes(digit(4) + digit(7))
    with frames.open("rb") as redirected:
        lines = subprocess.run(PIPED, stdin=redirected, capture_output=True, cwd=ROOT).stdout.splitlines()
    assert [json.loads(line)["label"] for line in lines] == ["4", "7"]
    lines = run("predict", SAMPLES / "0.png", frames, SAMPLES / "3.png", "--plot", tmp_path).stdout.splitlines()
    assert [line.split(": ")[1][0] for line in lines] == list("0473") and lines[2].endswith(", frame 1)")
    assert (tmp_path / "camera-1.plot.png").exists()


def test_bench_splits_a_files_time(folder):
    Image.fromarray(noise(700, 900, 3)).save(photo := folder / "photo.jpg")
    report = json.loads(run("bench", "mnist-megapixel", photo, folder, "--json", "--seconds", 0).stdout)
    first = report["files"][0]
    assert (first["path"], first["width"], first["height"], len(report["files"])) == (str(photo), 900, 700, 12)
    assert first["reading_ms"] > 0 and first["reading_ms"] + first["model_ms"] == pytest.approx(first["total_ms"])
    assert "900×700" in run("bench", photo, "--seconds", 0).stdout
    missing = run("bench", folder / "gone.jpg")
    assert missing.exit_code == 1 and "cannot read image" in missing.stderr
