"""What every backend offers, and the loop over glimpses that the torch and onnx backends share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fixcore.config import BUDGET, VISIT_COST, Config
from fixcore.errors import FixcoreError
from fixcore.inputs.familiarity import InputValidator
from fixcore.inputs.frames import Frame, pool_frame
from fixcore.io.loading import view_image
from fixcore.io.pixels import is_array
from fixcore.modelfile import Metadata
from fixcore.stopping import StopRule

Floats = NDArray[np.float32]
# Of one image: the (n, classes) beliefs, the (n, 2) fixations, the stop reason, whether it is familiar, and the
# (n, classes + 4) detections of a model that has them.
Episode = tuple[Floats, Floats, int, bool, Floats | None]
# The (classes,) belief, the (2,) next centre, the stop reason (BUDGET to go on), whether the features are familiar, and
# any detection.
StepResult = tuple[Floats, Floats, int, bool, Floats | None]
# Makes one fixation on a frame, at a (2,) centre.
Step = Callable[[Frame, Floats], StepResult]

NO_PLACES = np.empty((0, 3), np.float32)


class Episodes(NamedTuple):
    """The outputs of `model.onnx`, for N images and a budget of T fixations. Rows after a stop are NaN."""

    probs: Floats  # (N, classes)
    steps: NDArray[np.int64]  # (N,)
    fixations: Floats  # (N, T, 2)
    beliefs: Floats  # (N, T, classes)
    stop_reason: NDArray[np.int64]  # (N,) indices into STOP_REASONS
    familiar: NDArray[np.bool_]  # (N,)
    detections: Floats | None = None  # (N, T, classes + 4)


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
        _, steps, fixations, beliefs, reasons, familiar, detections = self.run(frame[None], start, rule)
        made = np.s_[0, : steps[0]]
        detections = None if detections is None else detections[made]
        return beliefs[made], fixations[made], reasons.item(), familiar.item(), detections

    def run_in_steps(self, frame: Frame, start: Floats, rule: StopRule) -> Episode:
        """`run_one` by way of `begin`, which reads only the glimpses and the overview's thumbnail."""
        own, step, usual = self.begin(frame, rule)
        return _play(step, frame, filled(start[0], own), rule, usual)

    def follow(self, frame: Frame, point: Floats, rule: StopRule) -> Episode:
        """As `run_one`, from the overview's best place in the window at a (1, 2) point, or else from that point.

        It revisits no window, since its few fixations must find what is new, and later frames will look again.
        """
        pooled = pool_frame(frame, self.metadata.config)
        usual, (_, step, places) = self.validator.check(frame, pooled), self._begin(frame, pooled, rule)
        points, scores = places[:, :2], places[:, 2].copy()

        def in_window(center: Floats) -> NDArray[np.bool_]:
            return abs(points - center).max(axis=1) < self.metadata.config.window / 2

        def step_away(frame: Frame, center: Floats) -> StepResult:
            belief, _, reason, familiar, detection = step(frame, center)
            scores[in_window(center)] -= VISIT_COST
            return belief, points[scores.argmax()], reason, familiar, detection

        near = in_window(point)
        return _play(step_away, frame, points[near][scores[near].argmax()] if near.any() else point[0], rule, usual)

    def places(self, frame: Frame) -> Floats:
        """(cells, 3): the x, the y and the score of each cell of the overview's map, row by row."""
        if reason := self.cannot_step():
            raise FixcoreError(reason)
        return self._begin(frame, pool_frame(frame, self.metadata.config), StopRule(None))[2]

    def begin(self, frame: Frame, rule: StopRule) -> tuple[Floats, Step, bool]:
        """Begin an episode that the caller steps, keeping to the rule's budget and to the length of any cache.

        It returns the model's own first centre, the function that steps, and whether this frame's pixels are familiar.
        """
        pooled = pool_frame(frame, self.metadata.config)
        usual = self.validator.check(frame, pooled)
        start, step, _ = self._begin(frame, pooled, rule)
        return start, step, usual

    def cannot_step(self) -> str:
        """What keeps `begin` from working, such as a `model.onnx` that was copied without its `step.onnx`, or ""."""
        return ""

    def _run(self, pixels: Any, starts: Floats, rule: StopRule) -> Episodes:
        raise NotImplementedError

    def _begin(self, frame: Frame, pooled: Any, rule: StopRule) -> tuple[Floats, Step, Floats]:
        """The first centre, the function that steps, and the `places`, which are `NO_PLACES` without an overview."""
        raise NotImplementedError


def _play(step: Step, frame: Frame, center: Floats, rule: StopRule, usual: bool) -> Episode:
    beliefs, centers, detections = list[Floats](), list[Floats](), list[Floats | None]()
    reason = BUDGET
    while reason == BUDGET and len(centers) != rule.budget:
        centers.append(center)
        belief, center, reason, familiar, detection = step(frame, center)
        beliefs.append(belief)
        detections.append(detection)
    detected = None if detections[0] is None else np.array(detections)
    return np.array(beliefs), np.array(centers), reason, usual and familiar, detected


def filled(point: Floats, default: Floats) -> Floats:
    """The point, with the default's coordinate wherever its own is NaN."""
    return np.where(np.isnan(point), default, point)


def gather(each: Sequence[Episode], rule: StopRule, config: Config) -> Episodes:
    """Episodes that were played one at a time, as `run` gives them."""
    count, sizes = len(each), (2, len(config.classes), config.detection_size)
    fixations, beliefs, detections = (np.full((count, rule.budget or 0, size), np.nan, np.float32) for size in sizes)
    steps, reasons, familiar = np.zeros(count, np.int64), np.zeros(count, np.int64), np.zeros(count, bool)
    for i, (believed, visited, reason, known, detected) in enumerate(each):
        beliefs[i, : len(visited)], fixations[i, : len(visited)] = believed, visited
        steps[i], reasons[i], familiar[i] = len(visited), reason, known
        if detected is not None:
            detections[i, : len(visited)] = detected
    probs = beliefs[np.arange(count), steps - 1]
    return Episodes(probs, steps, fixations, beliefs, reasons, familiar, detections if config.detection_head else None)
