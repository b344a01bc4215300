"""Where programs run: in a pre-fork server, in a container with no home, and with no console."""

import os
import pwd
import signal
import subprocess
import sys

import pytest

from fixcore import FixcoreError, Predictor
from fixcore._utils import files
from fixcore.training.papers import mnist

from helpers import ROOT, SAMPLES, SMALL_MNIST, run_python, write_folder

PRE_FORK = """
import gc, os, signal, sys, numpy as np, fixcore

predictor, images = fixcore.Predictor(backend=sys.argv[1], threads=2), np.zeros((64, 50, 50), np.uint8)
expected, stream = predictor.batch(images).probs, predictor.stream()
stream.step(images[0])
for duty in ("answer", "idle", "drop"):
    if not (child := os.fork()):
        signal.alarm(60)
        if duty == "answer":
            assert np.allclose(predictor.batch(images).probs, expected, atol=1e-4) and stream.step(images[0])
        if duty == "drop":
            del predictor, stream
            gc.collect()
        sys.exit()  # As a worker does. multiprocessing would skip the destructors.
    print(os.waitpid(child, 0)[1], flush=True)
"""

NO_CONSOLE = """
import sys, traceback
real, sys.stdin, sys.stdout, sys.stderr = sys.stdout, None, None, None
try:
    import fixcore, huggingface_hub.utils
    from fixcore.cli import main
    from fixcore.training.resnet_weights import find_weights

    folder, mnist, photos, image = sys.argv[1:]
    small = {"steps": 2, "batch_size": 4}
    huggingface_hub.hf_hub_download = lambda *_, **__: list(huggingface_hub.utils.tqdm([image]))[0]  # It draws a bar.
    find_weights("some/teacher")
    fixcore.training.train(photos, out=f"{folder}/photos", overrides=small, teacher="none")
    small |= {"stop.scenes": 9, "model.width": 16}
    model = fixcore.training.train("mnist-cued-50", out=f"{folder}/digits", data=mnist, overrides=small)
    fixcore.Predictor(fixcore.export.to_onnx(model, folder)[0])(image).plot()
    for command in (["predict", image], ["predict", image, "--json"], ["info"]):
        try:
            main(command)
        except SystemExit as end:
            assert not end.code, command
    print(fixcore.Predictor()(image).label, file=real)
except BaseException:
    traceback.print_exc(file=real)
"""

WITHOUT_POSIX = """
import os, pathlib, sys
sys.modules.update(fcntl=None, pwd=None, resource=None)
del os.fork, os.register_at_fork, os.sched_getaffinity
from fixcore._utils.files import write_files
from fixcore.cli import main

write_files({pathlib.Path(sys.argv[2]): pathlib.Path(sys.argv[1]).read_bytes()})
main(["predict", sys.argv[2], "--threads", "2"])
"""


def test_predicting_and_writing_need_nothing_that_windows_lacks(tmp_path):
    copy = tmp_path / "copy.png"
    assert run_python("-c", WITHOUT_POSIX, SAMPLES / "7.png", copy).startswith(f"{copy}: 7 (")
    assert list(tmp_path.iterdir()) == [copy]


@pytest.mark.parametrize("backend", ["native", "onnx", "torch"])
def test_a_forked_worker_exits_normally(backend, export_dir):
    assert run_python("-W", "ignore", "-c", PRE_FORK, backend).split() == ["0", "0", "0"]


def test_everything_works_with_no_console(tmp_path):
    write_folder(tmp_path / "images", {"ant": 4, "bee": 4})
    assert run_python("-c", NO_CONSOLE, tmp_path, SMALL_MNIST, tmp_path / "images", SAMPLES / "7.png") == "7\n"


@pytest.mark.parametrize("home", ["unknown", "unwritable"])
def test_with_no_home_only_the_cache_is_missed_and_the_remedy_is_named(home, export_dir, tmp_path, monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME", "FIXCORE_CACHE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    if home == "unwritable":
        monkeypatch.setenv("HOME", os.devnull)
    for predictor in (Predictor(), Predictor(export_dir / "model.onnx"), Predictor(backend="onnx")):
        assert predictor(SAMPLES / "7.png").label == "7"
    with pytest.raises(FixcoreError, match="set FIXCORE_CACHE"):
        mnist.reporting_digits(None)


def test_a_killed_writers_draft_is_cleared_and_a_living_ones_is_kept(tmp_path):
    code = "import os, pathlib, sys, fixcore._utils.files as files; os.fsync = lambda _: os.kill(os.getpid(), 9)\n"
    code += "files.write_files({pathlib.Path(sys.argv[1]): b'lost'})"
    path, other = tmp_path / "a[1].bin", tmp_path / ".a[1].bin.notes.tmp"
    assert subprocess.run([sys.executable, "-c", code, path], cwd=ROOT).returncode == -signal.SIGKILL
    assert sorted(left.suffix for left in tmp_path.iterdir()) == [".lock", ".tmp"]
    other.touch()
    with files._draft(path, b"under way") as living:
        files.write_files({path: b"new"})
        assert set(tmp_path.iterdir()) == {path, living, living.with_suffix(".lock"), other}
    assert set(tmp_path.iterdir()) == {path, other}
