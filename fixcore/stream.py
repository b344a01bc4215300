"""Streams: one fixation on each frame, with the state and the gaze kept in between."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fixcore.backends.base import Backend, Floats, Step, filled
from fixcore.config import STOP_REASONS
from fixcore.errors import FixcoreError
from fixcore.inputs.frames import adapt_frame, check_seen, is_float, open_frame
from fixcore.inputs.options import points
from fixcore.inputs.scaling import Placement
from fixcore.results import Prediction, check_beliefs
from fixcore.stopping import StopRule

_UNKNOWN = np.full(2, np.nan, np.float32)


class Stream:
    """Made by `Predictor.stream`. A predictor may have many, and each belongs to one thread at a time.

    On a still image, it gives the probabilities of an ordinary call.
    """

    def __init__(self, backend: Backend, gpu: str | None, start: ArrayLike | None, resize: bool | None) -> None:
        if reason := backend.cannot_step():
            raise FixcoreError(reason)
        self._backend, self._gpu = backend, gpu
        self._start = None if start is None else points("start", start, 1)[0]
        self._config = config = backend.metadata.config
        self._resize, self._may_scale = resize, bool(resize) or (resize is None and config.is_for_photos)
        self._rule = StopRule.of(config, None)
        self._capacity = config.cache_length if config.core == "transformer" else None
        self.reset()

    def reset(self) -> None:
        """Forget every frame, and look at the start again."""
        self._advance: Step | None = None
        self._steps = 0
        self._placement: Placement | None = None  # Of the last frame, if it was scaled.
        self._next = _UNKNOWN  # The model's choice, in the pixels that it gets.
        self._wanted: Floats | None = self._start  # The caller's, in theirs. NaN leaves it to the model.

    @property
    def steps(self) -> int:
        """The frames since the last reset."""
        return self._steps

    @property
    def gaze(self) -> Floats:
        """The (x, y) of the next fixation, which may be set. Before the first frame, NaN is the model's own start."""
        own = self._placement.outward(self._next) if self._placement else self._next
        return own.copy() if self._wanted is None else filled(self._wanted, own)

    @gaze.setter
    def gaze(self, center: ArrayLike) -> None:
        wanted = points("gaze", center, 1)[0]
        self._wanted = wanted if self._wanted is None else filled(wanted, self._wanted)

    def step(self, frame: Any) -> Prediction:
        """Fixate a frame, of any kind that a predictor takes. The result holds this frame's fixation alone.

        Its `stop_reason` is "confident" or "policy" if the model has seen enough, and otherwise "budget". A frame
        that is refused leaves the stream as it was.
        """
        if self._steps == self._capacity:
            raise FixcoreError(f"this stream's cache is full after {self._steps} frames: call reset() to begin again")
        config, validator, advance, placement = self._config, self._backend.validator, self._advance, None
        frame = original = open_frame(frame, config, self._gpu, self._resize)
        if self._may_scale:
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
        belief, self._next, reason, familiar = advance(frame, center)
        self._advance, self._steps, self._placement, self._wanted = advance, self._steps + 1, placement, None
        check_beliefs(belief, config.multilabel)
        fixation = placement.outward(center) if placement else center
        familiar = familiar and usual and has_detail
        return Prediction(belief[None], fixation[None], STOP_REASONS[reason], familiar, config, original, placement)

    def __reduce__(self) -> Any:
        raise FixcoreError("a stream cannot be pickled or copied: pickle its predictor, and begin another")
