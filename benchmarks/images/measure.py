"""Each measurement takes a file from the operating system's cache, and makes the model's full number of fixations."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import tifffile
from PIL import Image

from benchmarks.pages import Results
from fixcore import Predictor
from fixcore._utils.timing import time_in_turns
from fixcore.bench import FIRST_ANSWER, cold_starts


def against_pillow(models: Sequence[str], path: Path, seconds: float) -> Results:
    return _milliseconds(models, path, lambda: Image.open(path).load(), seconds)


def against_tifffile(models: Sequence[str], path: Path, seconds: float) -> Results:
    return _milliseconds(models, path, partial(tifffile.imread, path, maxworkers=1), seconds)


def in_a_new_process(models: Sequence[str], path: Path) -> Results:
    setting = {"backend": "native", "device": "cpu", "threads": 1, "image": str(path)}
    runs = cold_starts({model: FIRST_ANSWER.format(model=model, **setting) for model in models}, seconds=0)
    return {model: run._asdict() for model, run in runs.items()}


def by_threads(model: str, paths: list[Path], seconds: float) -> Results:
    """Milliseconds a file."""
    calls = {str(count): partial(Predictor(model, threads=count), paths, early_stop=False) for count in (1, 2)}
    return {count: 1e3 * timing.p50 / len(paths) for count, timing in time_in_turns(calls, seconds).items()}


def _milliseconds(models: Sequence[str], path: Path, decode: Callable[[], object], seconds: float) -> Results:
    calls = {"decode": decode} | {model: partial(Predictor(model), path, early_stop=False) for model in models}
    return {name: 1e3 * timing.p50 for name, timing in time_in_turns(calls, seconds).items()}
