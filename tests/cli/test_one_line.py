"""Failures of the machine, and hostile arguments, end in one inert line."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import ROOT, SAMPLES, run_cli

HUGE = "9" * 400


def fixcore(*arguments, **options):
    command = [sys.executable, "-m", "fixcore", *map(str, arguments)]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, cwd=ROOT, **options)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
@pytest.mark.parametrize("arguments", [["--help"], ["predict", SAMPLES]])
def test_a_full_disk_on_stdout(arguments):
    with Path("/dev/full").open("w") as full:
        done = fixcore(*arguments, stdout=full)
    assert (done.returncode, done.stderr) == (1, "error: No space left on device\n")


def test_a_closed_pipe_is_no_news():
    reader, writer = os.pipe()
    os.close(reader)
    done = fixcore("info", "mnist-28", stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, "")


def test_a_name_that_the_console_cannot_show_is_spelled_out(tmp_path):
    (tmp_path / "кот.png").write_bytes((SAMPLES / "4.png").read_bytes())
    done = fixcore("predict", tmp_path, stdout=subprocess.PIPE, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert done.returncode == 0 and r"\u043a\u043e\u0442.png: 4" in done.stdout


def test_a_folder_without_permission(tmp_path, monkeypatch):
    def refuse(path, scandir=os.scandir):
        if Path(path) == tmp_path:
            raise PermissionError(13, "Permission denied", str(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refuse)  # chmod would not stop root.
    result = run_cli("evaluate", "mnist-28", "--data", tmp_path, "--annotations", tmp_path, code=1)
    assert result.stderr == f"error: cannot read folder {tmp_path}: Permission denied\n"


@pytest.mark.parametrize(
    "arguments",
    [
        ["info", "a", "\x1b[2Jb\n.png"],
        ["predict", "--\x1b[2J"],
        ["\x1b[2J"],
        ["predict", SAMPLES, "--threads", HUGE],
        ["predict", SAMPLES, "--max-fixations", HUGE],
        ["predict", SAMPLES, "--threshold", HUGE],
        ["predict", SAMPLES, "--start", HUGE, 1],
        ["bench", "--seconds", "nan"],
    ],
)
def test_wrong_usage_gets_one_inert_line(arguments):
    said = run_cli(*arguments, code=2).stderr
    assert said.startswith("error: ") and said[:-1].isprintable()
