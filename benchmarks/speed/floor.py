"""The floor: for each fixation, the larger of its multiply-adds at the core's peak and its weights at cache speed."""

import ctypes
import math
import os
import subprocess
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np

from fixcore.config import Config
from fixcore.layers import layers

REPEATS = 100  # Of an episode's work in each call, so that the call itself costs nothing.


def work(config: Config) -> tuple[int, int]:
    """The multiply-adds and the bytes of weights of the fixations of an episode that never stops early.

    It counts weight matrices only, and leaves out the critic and the last move, which no engine needs.
    """
    windows = dict(
        zip(layers(config, "encoder.convs"), [shape.side for shape in config.encoder_shapes()[1:]], strict=True)
    )
    multiply_adds, weights = 0, 0
    for name, layer in layers(config).items():
        if layer.kind != "norm" and name.startswith(("encoder", "decoder", "class_head", "move_head")):
            uses = config.fixations - name.startswith("move_head")
            multiply_adds += uses * windows.get(name, 1) ** 2 * math.prod(layer.shape)
            weights += uses * 4 * math.prod(layer.shape)
    return multiply_adds, weights


def overview_work(config: Config, width: int, height: int) -> int:
    """The multiply-adds of the overview's convolutions."""
    block, multiply_adds = config.overview_pool, 0
    for layer in layers(config, "overview").values():
        block *= layer.stride
        multiply_adds += math.ceil(width / block) * math.ceil(height / block) * math.prod(layer.shape)
    return multiply_adds


def arithmetic(multiply_adds: int) -> Callable[[], object]:
    """A call that does this many at the core's peak rate."""
    return partial(_library().multiply_add, multiply_adds)


def floor_calls(config: Config) -> dict[str, Callable[[], object]]:
    """Calls that do REPEATS episodes' worth of arithmetic alone, and of reading alone."""
    multiply_adds, weights = work(config)
    each = weights // config.fixations
    memory = np.ones(each + 64, np.uint8)
    aligned = memory[-memory.ctypes.data % 64 :]
    return {
        "arithmetic": arithmetic(REPEATS * multiply_adds),
        "reading": lambda: _library().read_memory(aligned.ctypes.data, each, REPEATS * config.fixations),
    }


@cache
def _library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC", "-o", f"{folder}/floor.so"]
        subprocess.run([os.environ.get("CXX", "c++"), *flags, Path(__file__).with_suffix(".cpp")], check=True)
        library = ctypes.CDLL(f"{folder}/floor.so")
    library.multiply_add.argtypes = [ctypes.c_int64]
    library.read_memory.argtypes = [ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64]
    return library
