"""Streams: one fixation on each frame, with the state and the gaze kept in between."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fixcore.backends import Backend, Step
from fixcore.config import STOP_REASONS
from fixcore.errors import FixcoreError
from fixcore.input_checks import InputValidator
from fixcore.inputs import check_seen, is_float, open_frame, points
from fixcore.io.decode import is_source
from fixcore.results import Prediction, check_beliefs
from fixcore.stepping import begin, cut_glimpse, frame_size, pool_frame
from fixcore.stopping import StopRule


class Stream:
    """Made by `Predictor.stream`. A predictor may have many, and each belongs to one thread at a time.

    On a still image, it gives the probabilities of an ordinary call.
    """

    def __init__(self, backend: Backend, validator: InputValidator, gpu: str | None, start: ArrayLike | None) -> None:
        if reason := backend.cannot_step():
            raise FixcoreError(reason)
        self._backend, self._validator, self._gpu, self._start = backend, validator, gpu, points("start", start, 1)[0]
        self._config = config = backend.metadata.config
        self._rule = StopRule.of(config, None)
        self._capacity = config.cache_length if config.core == "transformer" else None
        self._size, self._size_array = (0, 0), np.zeros(2, np.float32)
        self.reset()

    def reset(self) -> None:
        """Forget every frame, and look at the start again."""
        self._advance: Step | None = None
        self._gaze, self._steps = self._start, 0

    @property
    def steps(self) -> int:
        """The frames since the last reset."""
        return self._steps

    @property
    def gaze(self) -> NDArray[np.float32]:
        """The (x, y) of the next fixation, which may be set. Before the first frame, NaN is the model's own start."""
        return self._gaze.copy()

    @gaze.setter
    def gaze(self, center: ArrayLike) -> None:
        wanted = points("gaze", center, 1)[0]
        self._gaze = np.where(np.isnan(wanted), self._gaze, wanted)

    def step(self, frame: Any) -> Prediction:
        """Fixate a frame, of any kind that a predictor takes. The result holds this frame's fixation alone.

        Its `stop_reason` is "confident" or "policy" if the model has seen enough, and otherwise "budget". A frame
        that is refused leaves the stream as it was.
        """
        if self._steps == self._capacity:
            raise FixcoreError(f"this stream's cache is full after {self._steps} frames: call reset() to begin again")
        config, center, advance = self._config, self._gaze, self._advance
        frame = open_frame(frame, config, self._gpu)
        if type(frame) is not np.ndarray and is_source(frame):
            self._validator.check_cost(*frame.size)
            pooled = None if advance else pool_frame(frame, config)
            usual = self._validator.admit_source(frame, pooled, depth=1)
        else:
            usual = self._validator.admit(frame, depth=1)
            pooled = None if advance else pool_frame(frame, config)
        if not advance:
            center, advance = begin(self._backend, frame, pooled, center, self._rule)
        if is_float(frame):
            check_seen(config, frame[None], center[None, None])
        if (size := frame_size(frame)) != self._size:  # Making the array for each frame would show in a native step.
            self._size, self._size_array = size, np.array(size, np.float32)
        belief, self._gaze, reason, familiar = advance(cut_glimpse(frame, center, config), center, self._size_array)
        self._advance, self._steps = advance, self._steps + 1
        check_beliefs(belief, config.multilabel)
        return Prediction(belief[None], center[None], STOP_REASONS[reason], usual and familiar, config, frame)

    def __reduce__(self) -> Any:
        raise FixcoreError("a stream cannot be pickled or copied: pickle its predictor, and begin another")
