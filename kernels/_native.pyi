from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fixcore.stopping import StopRule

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

def glimpse(pixels: NDArray[Any], center: _Floats, size: int, scales: int, pool: int, edge: bool, /) -> _Floats:
    """The same for (H, W, C) pixels and one (2,) centre, in less time: (scales, C, size, size)."""

def pool(pixels: NDArray[Any], block: int, padding_mode: str = "zeros", instruction_set: str = "") -> _Floats:
    """(N, H, W, C) pixels to the (N, ⌈H / block⌉, ⌈W / block⌉, C) means of their blocks."""

def brightness(pixels: NDArray[Any]) -> float:
    """The mean of a sparse grid of (H, W, C) pixels, from 0 to 1."""

def grid_stats(pixels: NDArray[Any], flat: float, /) -> tuple[float, bool]:
    """The brightness, and whether a denser grid is blank: each channel within `flat`, from 0 to 1, of one value."""

def grid_stats_batch(pixels: NDArray[Any], flat: float, /) -> tuple[_Floats, NDArray[np.bool_]]:
    """The same for (N, H, W, C) pixels."""

def camera_statistics(pixels: NDArray[Any], block: int, settings: tuple[float, bool], /) -> _Floats:
    """(N, H, W, C) pixels to the (N, 131) statistics of their blocks' means, under `fixcore.camera.settings`."""

def instruction_sets() -> list[str]:
    """What this processor can run, fastest first. The last is always "portable", and "" names the first."""

class Engine:
    def __init__(
        self,
        numbers: Mapping[str, int],
        layers: Sequence[tuple[str, tuple[int, ...], int, int]],
        tensors: Mapping[str, NDArray[Any]],
        instruction_set: str,
        /,
    ) -> None: ...
    def run(
        self, pixels: NDArray[Any], starts: _Floats, rule: StopRule, threads: int, /
    ) -> tuple[_Floats, _Integers, _Floats, _Floats, _Integers, NDArray[np.bool_]]:
        """The fields of `fixcore.backends.Episodes`."""
    def run_measured(
        self, pixels: NDArray[Any], starts: _Floats, rule: StopRule, threads: int, settings: tuple[float, bool], /
    ) -> tuple[tuple[_Floats, _Integers, _Floats, _Floats, _Integers, NDArray[np.bool_]], _Floats]:
        """What `run` gives, and the `camera_statistics` of the thumbnails that the overview took."""
    def run_one(self, pixels: NDArray[Any], start: _Floats, rule: StopRule, /) -> tuple[_Floats, _Floats, int, bool]:
        """(H, W, C) pixels to a `fixcore.backends.Episode`."""

class Stepper:
    """One episode, whose glimpses the caller cuts."""

    def __init__(self, engine: Engine, image_size: _Floats, pooled: NDArray[Any] | None, rule: StopRule, /) -> None: ...
    def center(self) -> _Floats:
        """Where the model would look next."""
    def step(self, glimpse: _Floats, center: _Floats, image_size: _Floats, /) -> tuple[_Floats, _Floats, int, bool]:
        """A `fixcore.backends.Step`."""
