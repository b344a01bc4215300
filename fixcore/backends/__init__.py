"""The engines behind `Predictor`. Each takes pixels and returns episodes."""

from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fixcore import camera
from fixcore.config import BUDGET
from fixcore.errors import FixcoreError, UsageError, require
from fixcore.frames import Frame
from fixcore.modelfile import Metadata, is_onnx, read_metadata
from fixcore.plan import beyond_native
from fixcore.stopping import StopRule

BACKENDS = ("native", "onnx", "torch")
DEVICES = ("cpu", "cuda")

Floats = NDArray[np.float32]


class Episodes(NamedTuple):
    """The outputs of `model.onnx`, for N images and a budget of T fixations. Rows after a stop are NaN."""

    probs: Floats  # (N, classes)
    steps: NDArray[np.int64]  # (N,)
    fixations: Floats  # (N, T, 2)
    beliefs: Floats  # (N, T, classes)
    stop_reason: NDArray[np.int64]  # (N,) indices into STOP_REASONS
    familiar: NDArray[np.bool_]  # (N,): true unless the model has a familiarity layer, and that says no

    def first(self) -> "Episode":
        steps = self.steps.item(0)
        return self.beliefs[0, :steps], self.fixations[0, :steps], self.stop_reason.item(0), self.familiar.item(0)


# Of one image: the (n, classes) beliefs, the (n, 2) fixations, the stop reason, and whether it is familiar.
Episode = tuple[Floats, Floats, int, bool]

# The (classes,) belief, the (2,) next centre, the stop reason (BUDGET to go on), and whether the image is familiar.
StepResult = tuple[Floats, Floats, int, bool]
# Makes one fixation on a frame, at a (2,) centre.
Step = Callable[[Frame, Floats], StepResult]


class Backend(Protocol):
    """Any number of threads may share one. It is pickled with its model, and works on after a fork."""

    name: str
    metadata: Metadata

    def run(self, pixels: Any, starts: Floats, rule: StopRule) -> Episodes:
        """Play (N, H, W, C) pixels from (N, 2) centres, where NaN means the model's own start.

        The pixels are an array or, for a backend on a GPU, a tensor that is already there.
        """
        ...

    def run_one(self, pixels: Any, start: Floats, rule: StopRule) -> Episode:
        """The same for (H, W, C) pixels and a (1, 2) start."""
        return self.run(pixels[None], start, rule).first()

    def run_measured(self, pixels: Any, starts: Floats, rule: StopRule) -> tuple[Episodes, Floats]:
        """What `run` gives, and the statistics by which `fixcore.camera` judges each image."""
        return self.run(pixels, starts, rule), camera.measure(pixels, self.metadata.config)

    def run_frame(self, frame: Frame, pooled: Any, start: Floats, rule: StopRule) -> Episode:
        """`run_one` for a frame of any kind, of which only the glimpses are read. `pooled` is as for `begin`."""
        own, step = self.begin(frame, pooled, rule)
        center = np.where(np.isnan(start[0]), own, start[0])
        beliefs: list[Floats] = []
        centers: list[Floats] = []
        reason = BUDGET
        while reason == BUDGET and len(centers) != rule.budget:
            centers.append(center)
            belief, center, reason, familiar = step(frame, center)
            beliefs.append(belief)
        return np.array(beliefs), np.array(centers), reason, familiar

    def begin(self, frame: Frame, pooled: Any, rule: StopRule) -> tuple[Floats, Step]:
        """An episode that the caller steps: the model's own first centre, and the function that steps it.

        An overview takes this first frame. `pooled` is the frame's `pool_frame`, or None if that has not been read.
        The caller keeps to the rule's budget, and to the length of a transformer's cache.
        """
        ...

    def cannot_step(self) -> str:
        """What keeps `begin` from working, such as a `model.onnx` that was copied without its `step.onnx`, or ""."""
        return ""


def gather(each: Sequence[Episode], rule: StopRule, classes: int) -> Episodes:
    """Episodes that were played one at a time, as `run` gives them."""
    count, budget = len(each), rule.budget or 0
    fixations = np.full((count, budget, 2), np.nan, np.float32)
    beliefs = np.full((count, budget, classes), np.nan, np.float32)
    steps, reasons, familiar = np.zeros(count, np.int64), np.zeros(count, np.int64), np.zeros(count, bool)
    for i, (believed, visited, reason, known) in enumerate(each):
        beliefs[i, : len(visited)], fixations[i, : len(visited)] = believed, visited
        steps[i], reasons[i], familiar[i] = len(visited), reason, known
    return Episodes(beliefs[np.arange(count), steps - 1], steps, fixations, beliefs, reasons, familiar)


def require_backend(name: str, device: str = "cpu") -> None:
    """Raise, naming the fix, unless this backend is installed."""
    if name == "native" and device != "cpu":
        raise FixcoreError(f"the native backend runs on the CPU: use the torch or onnx backend on {device!r}")
    if name == "onnx":
        require("the onnx backend", onnxruntime="onnx" if device == "cpu" else "gpu")
    if name == "torch":
        require("the torch backend", torch="train" if device == "cpu" else "gpu")


def open_backend(path: Path, name: str, device: str, threads: int) -> Backend:
    if name != "auto" and name not in BACKENDS:
        raise UsageError(f"backend must be auto, {', '.join(BACKENDS)}, not {name!r}")
    if device not in DEVICES:
        raise UsageError(f"device must be {' or '.join(DEVICES)}, not {device!r}")
    if name == "auto":
        name = _fastest(path, device)
    require_backend(name, device)
    return import_module(f"{__name__}.{name}").open_model(path, device, threads)


def _fastest(path: Path, device: str) -> str:
    if is_onnx(path):
        return "onnx"
    if device != "cpu":
        return "torch"
    if not beyond_native(read_metadata(path).config):
        return "native"
    return "onnx" if all(map(find_spec, ("onnxruntime", "onnx"))) else "torch"
