from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fixcore.stopping import StopRule

_Floats = NDArray[np.float32]
_Integers = NDArray[np.int64]
_Size = tuple[int, int]

PRESENT: float
NO_EVIDENCE: float
LARGEST_LOG_SIDE: float

class CallbackSource:
    """An image that the core reads by calling back. An exception from a callback reaches the core's caller."""

    def __init__(
        self,
        size: _Size,
        channels: int,
        read: Callable[[int, int, int, int, int], NDArray[Any]],
        sample: Callable[[], NDArray[Any] | None] | None,
        pooled: NDArray[Any] | None,
        /,
    ) -> None: ...

_Frame = NDArray[Any] | CallbackSource  # An array is (H, W, C).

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

def glimpse(frame: _Frame, center: _Floats, size: int, scales: int, pool: int, edge: bool, /) -> _Floats:
    """The same for a frame and one (2,) centre, in less time: (scales, C, size, size)."""

def pool(pixels: NDArray[Any], block: int, padding_mode: str = "zeros", instruction_set: str = "") -> _Floats:
    """(N, H, W, C) pixels to the (N, ⌈H / block⌉, ⌈W / block⌉, C) means of their blocks."""

def block_means(pixels: NDArray[Any], block: int, /) -> _Floats:
    """The same for (H, W, C) pixels and a block of any size. One that the edge cuts is the mean of its own pixels."""

def place(size: _Size, least: _Size, most: _Size, for_photos: bool, forced: bool, /) -> tuple[_Size, _Size]:
    """The sizes to which an image is scaled and padded, for a model that was trained on this range."""

class Resampling:
    """How one region of a scaled image is made from the original's `box`, read in blocks of `block`."""

    box: tuple[int, int, int, int]
    block: int
    is_exact: bool  # Whether what is read is the region already.
    def __init__(self, original: _Size, scaled: _Size, wanted: tuple[int, int, int, int], factor: int, /) -> None: ...
    def apply(self, pixels: NDArray[Any], /) -> NDArray[Any]: ...

def brightness(pixels: NDArray[Any]) -> float:
    """The mean of a sparse grid of (H, W, C) pixels, from 0 to 1."""

def grid_stats_batch(pixels: NDArray[Any], flat: float, /) -> tuple[_Floats, NDArray[np.bool_]]:
    """Of (N, H, W, C) pixels: the brightness, and whether a denser grid is blank, all within `flat` of one value."""

def camera_statistics(pixels: NDArray[Any], block: int, settings: tuple[float, bool], /) -> _Floats:
    """(N, H, W, C) pixels to the (N, 131) statistics of their blocks' means, under `fixcore.camera.settings`."""

def instruction_sets() -> list[str]:
    """What this processor can run, fastest first. The last is always "portable", and "" names the first."""

def stop_reason(rule: StopRule, step: int, confidence: float, stop_odds: float, /) -> int:
    """The rule's verdict on a step, as an index into `STOP_REASONS`."""

def best_class(probs: _Floats, multilabel: bool, background: int, /) -> int:
    """The answer for (classes,) probabilities. With several labels, any that is present beats the background."""

def best_classes(probs: _Floats, multilabel: bool, background: int, /) -> _Integers:
    """The same for (N, classes)."""

def present_classes(probs: _Floats, background: int, /) -> list[int]:
    """Those of `PRESENT` or more but the background, likeliest first."""

class Verdict:
    """What is unfamiliar about an image."""

    size: _Size
    odd_size: bool
    odd_light: bool
    blank: bool
    failed_test: int  # The camera's test that it fails by most, or -1.
    brightness: float

class Checks:
    """csrc/core/checks.h describes them. A familiar image's verdict is None."""

    flat: float
    def __init__(self, plan: bytes, /) -> None: ...
    def ranges(self) -> list[float]: ...
    def is_lit(self, brightness: float, /) -> bool: ...
    def has_detail(self, original: _Size, scaled: _Size, /) -> bool: ...
    def judge(self, frame: _Frame, /) -> Verdict | None: ...
    def judge_batch(self, pixels: NDArray[Any], /) -> list[Verdict | None]: ...
    def judge_camera(self, size: _Size, statistics: _Floats, /) -> list[Verdict | None]: ...
    def judge_grid(self, size: _Size, brightness: float, blank: bool, /) -> Verdict | None: ...

class Engine:
    def __init__(self, plan: bytes, instruction_set: str, /) -> None: ...
    def run(
        self, pixels: NDArray[Any], starts: _Floats, rule: StopRule, threads: int, /
    ) -> tuple[
        tuple[_Floats, _Integers, _Floats, _Floats, _Integers, NDArray[np.bool_], _Floats | None], list[Verdict]
    ]:
        """The fields of `fixcore.backends.base.Episodes`, and the verdicts on the images that failed a check."""
    def run_one(
        self, frame: _Frame, start: _Floats, rule: StopRule, follows: bool = False, /
    ) -> tuple[tuple[_Floats, _Floats, int, bool, _Floats | None], Verdict | None]:
        """A frame's `fixcore.backends.base.Episode`, and the verdict if it failed a check."""
    def places(self, frame: _Frame, /) -> _Floats:
        """The overview's (cells, 3) points and scores."""

class Stepper:
    """One episode, which the caller steps a frame at a time."""

    fault: Verdict | None  # Of the first frame.
    def __init__(self, engine: Engine, first: _Frame, rule: StopRule, /) -> None: ...
    def center(self) -> _Floats:
        """Where the model would look next."""
    def step(self, frame: _Frame, center: _Floats, /) -> tuple[_Floats, _Floats, int, bool, _Floats | None]:
        """A `fixcore.backends.base.Step`."""

_Sides = tuple[float, float]
_Finding = tuple[int, float, float, float, tuple[float, float, float, float]]  # A class, a score, x, y and a box.

class Path:
    """A finished episode. csrc/core/findings.h describes it."""

    def __init__(
        self, beliefs: _Floats, fixations: _Floats, detections: _Floats | None, extent: _Sides, window: _Sides, /
    ) -> None: ...

def findings(path: Path, classes: int, multilabel: bool, background: int, /) -> list[_Finding]:
    """What the path's last belief rests on, strongest first."""

class Tracker:
    """csrc/core/tracker.h describes it."""

    def __init__(self, classes: int, multilabel: bool, background: int, /) -> None: ...
    def begin(self, frame: _Frame, /) -> _Floats:
        """The (x, y) to look at first, or NaN."""
    def finish(self, path: Path, /) -> tuple[_Floats, list[_Finding]]:
        """The probabilities and the findings of the frames so far."""
    def followed(self) -> _Floats: ...
