"""The floor: for each fixation, the larger of its multiply-adds at the core's peak and its weights at cache speed."""

import ctypes
import math
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fixcore.config import Config
from fixcore.modelfile import tensor_shapes

REPEATS = 100  # Of an episode's work in each call, so that the call itself costs nothing.


def work(config: Config) -> tuple[int, int]:
    """The multiply-adds and the bytes of weights of an episode that never stops early.

    It counts weight matrices only, and leaves out the critic and the last move, which no engine needs.
    """
    sides, multiply_adds, weights = config.feature_sides(), 0, 0
    for name, shape in tensor_shapes(config).items():
        if len(shape) > 1 and not name.startswith(("value_head", "stop_head")):
            uses = config.fixations - name.startswith("move_head")
            windows = sides[int(name.split(".")[2]) + 1] ** 2 if len(shape) == 4 else 1
            multiply_adds += uses * windows * math.prod(shape)
            weights += uses * 4 * math.prod(shape)
    return multiply_adds, weights


def floor_calls(config: Config) -> dict[str, Callable[[], object]]:
    """Calls that do REPEATS episodes' worth of arithmetic alone, and of reading alone."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC", "-o", f"{folder}/floor.so"]
        subprocess.run([os.environ.get("CXX", "c++"), *flags, Path(__file__).with_suffix(".cpp")], check=True)
        library = ctypes.CDLL(f"{folder}/floor.so")
    library.multiply_add.argtypes = [ctypes.c_int64]
    library.read_memory.argtypes = [ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64]
    multiply_adds, weights = work(config)
    each = weights // config.fixations
    memory = np.ones(each + 64, np.uint8)
    aligned = memory[-memory.ctypes.data % 64 :]
    return {
        "arithmetic": lambda: library.multiply_add(REPEATS * multiply_adds),
        "reading": lambda: library.read_memory(aligned.ctypes.data, each, REPEATS * config.fixations),
    }
