"""A predictor inside another program: threads, processes, huge arrays, and a disk that fills."""

import errno
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fixcore import FixcoreError, Predictor, training
from fixcore.backends import BACKENDS
from fixcore.export import to_onnx
from fixcore.modelfile import resolve
from fixcore.training import trainer

from helpers import ROOT, SMALL_MNIST, noise, run_python

PROCESSES = """
import multiprocessing, sys, numpy as np, fixcore

def answer(predictor, images, results):
    results.put(predictor.batch(images).probs)

if __name__ == "__main__":
    predictor = fixcore.Predictor(backend=sys.argv[1], threads=2)
    images = np.random.default_rng(0).integers(0, 256, (256, 50, 50), np.uint8)
    expected = predictor.batch(images).probs  # This starts the threads that a fork leaves behind.
    for method in ("fork", "spawn"):
        context = multiprocessing.get_context(method)
        results = context.Queue()
        context.Process(target=answer, args=(predictor, images, results), daemon=True).start()
        print(np.allclose(results.get(timeout=120), expected, atol=1e-4))
"""


def test_many_threads_get_the_answers_of_one(predictor):
    images = [noise(40 + i, 50, seed=i) for i in range(64)]
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_equal(
            [p.beliefs for p in pool.map(predictor, images)], [p.beliefs for p in predictor(images)]
        )


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_pickle_holds_the_model_and_needs_no_file(backend, export_dir, tmp_path):
    folder = shutil.copytree(export_dir, tmp_path / "model")
    file = folder / "model.onnx" if backend == "onnx" else shutil.copy(resolve("mnist-cued-50"), folder)
    predictor, image = Predictor(file, backend), noise(50, 50)
    data, expected = pickle.dumps(predictor), pickle.loads(pickle.dumps(predictor(image)))
    shutil.rmtree(folder)
    copy = pickle.loads(data)
    np.testing.assert_array_equal(copy(image).beliefs, expected.beliefs)
    np.testing.assert_allclose(copy.stream().step(image).probs, expected.beliefs[0], atol=1e-5)
    assert copy.backend == backend


@pytest.mark.parametrize("backend", BACKENDS)
def test_it_survives_fork_and_spawn(backend, export_dir, tmp_path, monkeypatch):
    (tmp_path / "program.py").write_text(PROCESSES)
    monkeypatch.setenv("PYTHONPATH", ".")
    assert run_python(tmp_path / "program.py", backend).split() == ["True", "True"]


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize("dtype", ["u1", ">u2", "f2", ">f4", "?"])
def test_nothing_scans_or_copies_a_terapixel_array(open_predictor, backend, dtype):
    """Its rows all share one buffer, and a copy would not fit in memory."""
    row = (noise(2**20) > 127).astype(dtype)[::-1]
    huge, predictor = np.broadcast_to(row, (2**20, 2**20)), open_predictor(backend)
    expected = predictor(np.array(huge[:200, :200]), start=(90, 90), max_fixations=2).beliefs
    np.testing.assert_allclose(predictor(huge, start=(90, 90), max_fixations=2).beliefs, expected, atol=1e-5)
    assert predictor.stream().step(huge).fixations.tolist() == [[2**19, 2**19]]


def test_a_read_only_mapped_file_is_classified(predictor, tmp_path):
    np.save(tmp_path / "image.npy", image := noise(70, 60, 3))
    np.testing.assert_array_equal(
        predictor(np.load(tmp_path / "image.npy", mmap_mode="r")).beliefs, predictor(image).beliefs
    )


def test_lists_may_be_empty_or_mixed_and_a_bad_item_is_named(predictor):
    assert predictor([]) == [] and len(predictor([noise(9, 70), noise(50, 50, 3)])) == 2
    with pytest.raises(FixcoreError, match=r"NaN.*item 1 of the list"):
        predictor([noise(9, 9), np.full((9, 9), np.nan)])
    with pytest.raises(FixcoreError, match="looks like one HWC image"):
        predictor.batch(noise(50, 50, 3))


def fail_from(monkeypatch, call, error):
    calls, fsync = iter(range(1, 999)), os.fsync

    def failing(descriptor):
        if next(calls) >= call:
            raise error
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", failing)


FAILURES = pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])


@FAILURES
def test_a_failed_export_leaves_the_last_one_whole(export_dir, kind_files, tmp_path, monkeypatch, error):
    out = shutil.copytree(export_dir, tmp_path / "out")
    before = {path: path.read_bytes() for path in out.iterdir()}
    fail_from(monkeypatch, 2, error)
    with pytest.raises((FixcoreError, KeyboardInterrupt)):
        to_onnx(kind_files["rnn"], out)
    assert {path: path.read_bytes() for path in out.iterdir()} == before


@FAILURES
def test_a_failed_checkpoint_leaves_the_last_one_to_resume_from(tmp_path, monkeypatch, error):
    def train(out, **options):
        settings = {"steps": 5, "batch_size": 4, "stop.scenes": 9, "model.width": 16}
        file = training.train("mnist-cued-50", out=tmp_path / out, data=SMALL_MNIST, overrides=settings, **options)
        return Predictor(file)(noise(50, 50)).beliefs

    with monkeypatch.context() as patch, pytest.raises((FixcoreError, KeyboardInterrupt)):
        patch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
        fail_from(patch, 3, error)
        train("broken")
    assert {path.name for path in (tmp_path / "broken").iterdir()} == {"checkpoint.pt", "metrics.jsonl"}
    np.testing.assert_array_equal(train("broken", resume=True), train("unbroken"))


def test_an_unbuilt_checkout_says_why_it_opens_no_model(tmp_path):
    shutil.copytree(ROOT / "fixcore", tmp_path / "fixcore", ignore=shutil.ignore_patterns("*.so"))
    # Without site's hooks, which would find the engine of an editable install.
    code = f"import sys; sys.path += {sys.path!r}; import fixcore; fixcore.Predictor()"
    result = subprocess.run([sys.executable, "-S", "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert "engine is not built" in result.stderr and "pip install -e ." in result.stderr
