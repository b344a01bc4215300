"""What every backend offers, and the loop over glimpses that the torch and onnx backends share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fixcore.config import BUDGET
from fixcore.inputs.familiarity import InputValidator
from fixcore.inputs.frames import Frame, pool_frame
from fixcore.io.loading import view_image
from fixcore.io.pixels import is_array
from fixcore.modelfile import Metadata
from fixcore.stopping import StopRule

Floats = NDArray[np.float32]
# Of one image: the (n, classes) beliefs, the (n, 2) fixations, the stop reason, and whether it is familiar.
Episode = tuple[Floats, Floats, int, bool]
# The (classes,) belief, the (2,) next centre, the stop reason (BUDGET to go on), and whether the features are familiar.
StepResult = tuple[Floats, Floats, int, bool]
# Makes one fixation on a frame, at a (2,) centre.
Step = Callable[[Frame, Floats], StepResult]


class Episodes(NamedTuple):
    """The outputs of `model.onnx`, for N images and a budget of T fixations. Rows after a stop are NaN."""

    probs: Floats  # (N, classes)
    steps: NDArray[np.int64]  # (N,)
    fixations: Floats  # (N, T, 2)
    beliefs: Floats  # (N, T, classes)
    stop_reason: NDArray[np.int64]  # (N,) indices into STOP_REASONS
    familiar: NDArray[np.bool_]  # (N,)


class Backend:
    """Plays episodes, and judges whether each image is familiar. Threads may share one, and it may be pickled.

    A subclass gives `_run` and `_begin`, which leave the judging of pixels to this class, or else the public methods.
    """

    name: str

    def __init__(self, metadata: Metadata) -> None:
        self.metadata, self.validator = metadata, InputValidator(metadata.config)

    def run(self, pixels: Any, starts: Floats, rule: StopRule) -> Episodes:
        """Play (N, H, W, C) pixels from (N, 2) centres, where NaN means the model's own start.

        The pixels are an array or, for a backend on a GPU, a tensor that is already there.
        """
        usual = np.array(self.validator.check_batch(pixels), bool)
        episodes = self._run(pixels, starts, rule)
        return episodes._replace(familiar=episodes.familiar & usual)

    def run_one(self, frame: Frame, start: Floats, rule: StopRule) -> Episode:
        """The same for a frame of any kind, and a (1, 2) start."""
        if not is_array(frame):
            if not self.cannot_step():
                return self.run_in_steps(frame, start, rule)
            frame = view_image(frame)
        _, steps, fixations, beliefs, reasons, familiar = self.run(frame[None], start, rule)
        return beliefs[0, : steps[0]], fixations[0, : steps[0]], reasons.item(), familiar.item()

    def run_in_steps(self, frame: Frame, start: Floats, rule: StopRule) -> Episode:
        """`run_one` by way of `begin`, which reads only the glimpses and the overview's thumbnail."""
        own, step, usual = self.begin(frame, rule)
        center = filled(start[0], own)
        beliefs: list[Floats] = []
        centers: list[Floats] = []
        reason = BUDGET
        while reason == BUDGET and len(centers) != rule.budget:
            centers.append(center)
            belief, center, reason, familiar = step(frame, center)
            beliefs.append(belief)
        return np.array(beliefs), np.array(centers), reason, usual and familiar

    def begin(self, frame: Frame, rule: StopRule) -> tuple[Floats, Step, bool]:
        """Begin an episode that the caller steps, keeping to the rule's budget and to the length of any cache.

        It returns the model's own first centre, the function that steps, and whether this frame's pixels are familiar.
        """
        pooled = pool_frame(frame, self.metadata.config)
        usual = self.validator.check(frame, pooled)
        return *self._begin(frame, pooled, rule), usual

    def cannot_step(self) -> str:
        """What keeps `begin` from working, such as a `model.onnx` that was copied without its `step.onnx`, or ""."""
        return ""

    def _run(self, pixels: Any, starts: Floats, rule: StopRule) -> Episodes:
        raise NotImplementedError

    def _begin(self, frame: Frame, pooled: Any, rule: StopRule) -> tuple[Floats, Step]:
        raise NotImplementedError


def filled(point: Floats, default: Floats) -> Floats:
    """The point, with the default's coordinate wherever its own is NaN."""
    return np.where(np.isnan(point), default, point)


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
