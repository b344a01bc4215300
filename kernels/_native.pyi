from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float32]
_Integers = NDArray[np.int64]

def crop(
    pixels: NDArray[Any],
    centers: _Floats,
    size: int,
    scales: int,
    pool: int = 1,
    padding_mode: str = "zeros",
    instruction_set: str = "",
) -> _Floats:
    """(N, H, W, C) pixels and (N, T, 2) centres to (N, T, scales, C, size, size)."""

def pool(pixels: NDArray[Any], block: int, padding_mode: str = "zeros", instruction_set: str = "") -> _Floats:
    """(N, H, W, C) pixels to the (N, ⌈H / block⌉, ⌈W / block⌉, C) means of their blocks."""

def brightness(pixels: NDArray[Any]) -> float:
    """The mean of a sparse grid of (H, W, C) pixels, from 0 to 1."""

def instruction_sets() -> list[str]:
    """What this processor can run, fastest first. The last is always "portable", and "" names the first."""

class Engine:
    def __init__(self, numbers: Mapping[str, int], tensors: Mapping[str, _Floats], instruction_set: str) -> None: ...
    def run(
        self, pixels: NDArray[Any], starts: _Floats, fixations: int, threshold: float, threads: int
    ) -> tuple[_Floats, _Integers, _Floats, _Floats, _Integers]:
        """The fields of `fixcore.backends.Episodes`."""
    def run_one(
        self, pixels: NDArray[Any], start: _Floats, fixations: int, threshold: float
    ) -> tuple[_Floats, _Floats, int]:
        """(H, W, C) pixels to a `fixcore.backends.Episode`."""

class Stream:
    def __init__(self, engine: Engine) -> None: ...
    def step(self, pixels: NDArray[Any], center: _Floats) -> tuple[_Floats, _Floats, _Floats]:
        """A `fixcore.backends.Stepper`."""
