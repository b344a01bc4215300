"""Streams: frames that come one by one, with what was seen in them kept in between."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fixcore.backends.base import Backend, Floats, Step, filled
from fixcore.config import STOP_REASONS
from fixcore.errors import FixcoreError
from fixcore.inputs.frames import Frame, adapt_frame, check_seen, frame_size, is_float, on_host, open_frame
from fixcore.inputs.options import points
from fixcore.inputs.scaling import Placement
from fixcore.kernels import _native
from fixcore.results import Prediction, check_beliefs, kept_for_plots
from fixcore.stopping import StopRule

_UNKNOWN = np.full(2, np.nan, np.float32)


class Stream(ABC):
    """Made by `Predictor.stream`. A predictor may have many, and each belongs to one thread at a time."""

    def __init__(self, backend: Backend, start: ArrayLike | None) -> None:
        self._backend, self._config = backend, backend.metadata.config
        self._start = None if start is None else points("start", start, 1)[0]
        self.reset()

    def reset(self) -> None:
        """Forget every frame, and look at the start again."""
        self._steps = 0
        self._wanted: Floats | None = self._start  # The caller's gaze, in their pixels. NaN leaves it to the model.

    @property
    def steps(self) -> int:
        """The frames since the last reset."""
        return self._steps

    @property
    def gaze(self) -> Floats:
        """The (x, y) of the next fixation, which may be set. NaN leaves it to the model."""
        own = self._own_gaze()
        return own.copy() if self._wanted is None else filled(self._wanted, own)

    @gaze.setter
    def gaze(self, center: ArrayLike) -> None:
        wanted = points("gaze", center, 1)[0]
        self._wanted = wanted if self._wanted is None else filled(wanted, self._wanted)

    @abstractmethod
    def step(self, frame: Any) -> Prediction:
        """Take a frame, of any kind that a predictor takes. One that is refused leaves the stream as it was."""

    @abstractmethod
    def _own_gaze(self) -> Floats: ...

    def __reduce__(self) -> Any:
        raise FixcoreError("a stream cannot be pickled or copied: pickle its predictor, and begin another")


class TrackingStream(Stream):
    """For a model of photos. Each frame has a whole episode, and csrc/core/tracker.h makes one answer of them."""

    def __init__(
        self,
        backend: Backend,
        open_image: Callable[[Any], Frame],
        predict: Callable[..., Prediction],
        rule: StopRule,
        start: ArrayLike | None,
    ) -> None:
        super().__init__(backend, start)
        self._open, self._predict, self._rule = open_image, predict, rule
        may_follow = self._config.has_overview and rule.may_follow and not backend.cannot_step()
        self._following = rule.following() if may_follow else None

    def reset(self) -> None:
        super().reset()
        config = self._config
        self._tracker = _native.Tracker(len(config.classes), config.multilabel, config.background_index)

    def step(self, frame: Any) -> Prediction:
        opened = self._open(frame)
        followed = self._tracker.begin(on_host(opened))
        if self._wanted is not None and not np.isnan(self._wanted).all():
            prediction = self._predict(frame, opened, self.gaze[None], self._rule)
        elif self._following and not np.isnan(followed[0]):
            prediction = self._predict(frame, opened, followed[None], self._following, follow=True)
        else:
            prediction = self._predict(frame, opened, _UNKNOWN[None], self._rule)
        prediction._tracked = self._tracker.finish(prediction._path())
        self._steps, self._wanted = self._steps + 1, None
        return prediction

    def _own_gaze(self) -> Floats:
        return self._tracker.followed()


class SteppingStream(Stream):
    """One episode, with a fixation on each frame. On a still image, it gives the probabilities of an ordinary call."""

    def __init__(self, backend: Backend, gpu: str | None, start: ArrayLike | None, resize: bool | None) -> None:
        if reason := backend.cannot_step():
            raise FixcoreError(reason)
        super().__init__(backend, start)
        self._gpu, self._resize, self._rule = gpu, resize, StopRule.of(self._config, None)
        self._capacity = self._config.cache_length if self._config.core == "transformer" else None

    def reset(self) -> None:
        super().reset()
        self._advance: Step | None = None
        self._placement: Placement | None = None  # Of the last frame, if it was scaled.
        self._next = _UNKNOWN  # The model's choice, in the pixels that it gets.

    def step(self, frame: Any) -> Prediction:
        """The result holds this frame's fixation alone. Its `stop_reason` is "budget" until enough is seen."""
        if self._steps == self._capacity:
            raise FixcoreError(f"this stream's cache is full after {self._steps} frames: call reset() to begin again")
        config, validator, advance, placement = self._config, self._backend.validator, self._advance, None
        given = frame
        frame = original = open_frame(given, config, self._gpu, self._resize)
        if self._resize:
            frame, placement = adapt_frame(original, config, self._resize, invert=False)
        has_detail = not placement or validator.check_placement(placement)
        validator.check_cost(frame)
        if advance:
            center, usual = self._next, validator.check(frame)
        else:
            center, advance, usual = self._backend.begin(frame, self._rule)
        if self._wanted is not None:
            center = filled(placement.inward(self._wanted) if placement else self._wanted, center)
        if is_float(frame):
            check_seen(config, frame[None], center[None, None])
        belief, self._next, reason, familiar, detection = advance(frame, center)
        self._advance, self._steps, self._placement, self._wanted = advance, self._steps + 1, placement, None
        check_beliefs(belief, config.multilabel)
        fixation = placement.outward(center) if placement else center
        familiar = familiar and usual and has_detail
        detections = None if detection is None else detection[None]
        context = (
            config,
            kept_for_plots(given, original, placement),
            placement,
            frame_size(original),
            detections,
            self._backend,
        )
        return Prediction(belief[None], fixation[None], STOP_REASONS[reason], familiar, *context)

    def _own_gaze(self) -> Floats:
        return self._placement.outward(self._next) if self._placement else self._next
