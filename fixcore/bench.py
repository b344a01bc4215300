"""Timing the whole `Predictor` call: on each backend, and from files."""

import io
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from fixcore._utils.files import StrPath
from fixcore._utils.timing import machine, time_in_turns
from fixcore.backends import BACKENDS
from fixcore.errors import FixcoreError
from fixcore.export import to_onnx
from fixcore.inputs.frames import pool_frame
from fixcore.io.loading import image_size, load_image, open_source
from fixcore.io.sources import ArraySource, read_glimpse
from fixcore.modelfile import is_onnx
from fixcore.predictor import Predictor

SMALL, LARGE = 50, 4096  # The sides of the images that are timed, in pixels.
BATCH = 1024  # Small images.

BARE_START = "import numpy, PIL.Image"
FIRST_ANSWER = "import fixcore; fixcore.Predictor({model!r}, {backend!r}, {device!r}, {threads})({image!r})"
# Linux's ru_maxrss would include the memory of the process that started this one.
_REPORT = """
import os, sys
try:
    kilobytes = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
except (OSError, IndexError):
    try:
        import resource
        kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1024 if sys.platform == "darwin" else 1)
    except ImportError:  # On Windows it is not measured.
        kilobytes = 0
print(kilobytes, flush=True)
os._exit(0)
"""


class ColdStart(NamedTuple):
    milliseconds: float
    peak_megabytes: float


def bench(model: StrPath, backend: str | None, device: str, threads: int, seconds: float) -> dict[str, Any]:
    """Time one backend, or all that can run. Every call makes the model's full number of fixations.

    The work of a fixation does not depend on what it sees, so the images are noise.
    """
    predictors, skipped = _predictors(model, backend, device, threads)
    first = next(iter(predictors.values()))
    rng, channels = np.random.default_rng(0), first.config.channels
    batch = rng.integers(0, 256, (BATCH, SMALL, SMALL, channels), np.uint8)
    large = rng.integers(0, 256, (LARGE, LARGE, channels), np.uint8)
    Image.fromarray(batch[0].squeeze()).save(png := io.BytesIO(), "PNG")
    calls: dict[str, Callable[[], object]] = {"decode": partial(load_image, png.getvalue())}
    for name, predictor in predictors.items():
        calls[f"{name} small"] = partial(predictor, batch[0], early_stop=False)
        calls[f"{name} large"] = partial(predictor, large, early_stop=False)
        calls[f"{name} batch"] = partial(predictor.batch, batch, early_stop=False)
    timings = time_in_turns(calls, seconds)

    setting = {"model": os.fspath(model), "device": device, "threads": threads}
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "image.png")).write_bytes(png.getvalue())
        models = dict.fromkeys(predictors, os.fspath(model))
        if "onnx" in models and not is_onnx(Path(model)):  # Exporting is no part of a cold start.
            models["onnx"] = str(to_onnx(model, folder)[0])
        programs = {
            name: FIRST_ANSWER.format(model=path, backend=name, device=device, threads=threads, image=str(file))
            for name, path in models.items()
        }
        starts = cold_starts({"bare": BARE_START} | programs, seconds)

    results = {
        name: {
            "p50_us": timings[f"{name} small"].p50 * 1e6,
            "p99_us": timings[f"{name} small"].p99 * 1e6,
            "large_p50_us": timings[f"{name} large"].p50 * 1e6,
            "images_per_second": BATCH / timings[f"{name} batch"].p50,
            "cold_start_ms": starts[name].milliseconds,
            "peak_memory_mb": starts[name].peak_megabytes or None,
        }
        for name in predictors
    }
    sizes = {"fixations": first.config.fixations, "side": SMALL, "large_side": LARGE, "batch": BATCH}
    apart = {"decode_p50_us": timings["decode"].p50 * 1e6, "bare_start_ms": starts["bare"].milliseconds}
    return {"machine": machine(), **setting, **sizes, **apart, "backends": results, "skipped": skipped}


def bench_files(
    model: StrPath, paths: Sequence[Path], backend: str | None, device: str, threads: int, seconds: float
) -> dict[str, Any]:
    """Time one backend from each file to its label, with the model's full number of fixations."""
    predictors, _ = _predictors(model, backend or "auto", device, threads)
    [(name, predictor)] = predictors.items()
    files = [{"path": os.fspath(path)} | time_file(predictor, path, seconds / len(paths)) for path in paths]
    setting = {"model": os.fspath(model), "backend": name, "device": device, "threads": threads}
    return {"machine": machine(), **setting, "fixations": predictor.config.fixations, "files": files}


def time_file(predictor: Predictor, path: Path, seconds: float) -> dict[str, float]:
    """Reading is opening the file and getting the pixels that this episode saw. The rest of the call is the model."""
    config, fixations = predictor.config, predictor(path, early_stop=False).fixations

    def read() -> None:
        if not isinstance(source := open_source(path, config), ArraySource):
            pool_frame(source, config)
            for center in fixations:
                read_glimpse(source, center, config)

    timings = time_in_turns({"total": partial(predictor, path, early_stop=False), "reading": read}, seconds)
    (width, height), total = image_size(path), timings["total"].p50 * 1e3
    reading = min(timings["reading"].p50 * 1e3, total)
    return {"width": width, "height": height, "reading_ms": reading, "model_ms": total - reading, "total_ms": total}


def cold_starts(programs: dict[str, str], seconds: float) -> dict[str, ColdStart]:
    """The medians for each program in a new process, up to its last line. They take turns for `seconds` each."""
    samples: dict[str, list[ColdStart]] = {name: [] for name in programs}
    spent = dict.fromkeys(programs, 0.0)  # Seconds.
    while due := [name for name in programs if spent[name] <= seconds]:
        for name in due:
            began = time.perf_counter()
            done = subprocess.run([sys.executable, "-c", programs[name] + _REPORT], capture_output=True, text=True)
            if done.returncode:
                raise FixcoreError(f"a new process failed ({name}): {done.stderr.strip().rpartition(os.linesep)[2]}")
            elapsed, kilobytes = time.perf_counter() - began, float(done.stdout.split()[-1])
            spent[name] += elapsed
            samples[name].append(ColdStart(1000 * elapsed, kilobytes / 1024))
    return {name: ColdStart(*map(statistics.median, zip(*runs, strict=True))) for name, runs in samples.items()}


def _predictors(
    model: StrPath, backend: str | None, device: str, threads: int
) -> tuple[dict[str, Predictor], dict[str, str]]:
    """A predictor for the named backend, or else for each that can run, and the reason why each other cannot."""
    predictors, skipped = {}, {}
    first = Predictor(model, backend or "auto", device, threads)  # If this fails, no other backend will do.
    for name in [first.backend] if backend else BACKENDS:
        try:
            predictors[name] = first if name == first.backend else Predictor(model, name, device, threads)
        except FixcoreError as error:
            skipped[name] = str(error)
    for predictor in predictors.values():
        predictor._backend.validator.warned = True  # The answers are not wanted, so an unfamiliar image is no matter.
    return predictors, skipped
