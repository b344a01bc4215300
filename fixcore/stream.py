"""Streams: one fixation on each frame, with the state and the gaze kept in between."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fixcore.backends import Backend
from fixcore.errors import FixcoreError
from fixcore.input_checks import InputValidator
from fixcore.inputs import check_seen, is_float, points
from fixcore.io.decode import view_image
from fixcore.results import Prediction


class Stream:
    """Made by `Predictor.stream`. A predictor may have many, and each belongs to one thread at a time."""

    def __init__(self, backend: Backend, gate: InputValidator, gpu: Any, start: ArrayLike | None) -> None:
        self._backend, self._gate, self._start = backend, gate, points("start", start, 1)[0]
        self._config = backend.metadata.config
        self.reset()

    def reset(self) -> None:
        """Forget every frame, and look at the start again."""
        self._advance, self._gaze, self._steps = self._backend.stream(), self._start, 0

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

        Its `stop_reason` is "confident" if the model has seen enough, and otherwise "budget". A frame that is
        refused leaves the stream as it was.
        """
        config = self._config
        if config.core == "transformer" and self._steps == config.cache_length:
            raise FixcoreError(f"this stream's cache is full after {self._steps} frames: call reset() to begin again")
        pixels = view_image(frame)
        if is_float(pixels):
            own = np.array(config.start, np.float32) * np.array(pixels.shape[1::-1], np.float32)
            check_seen(config, pixels[None], np.where(np.isnan(self._gaze), own, self._gaze)[None, None])
        usual = self._gate.admit(pixels, depth=1)
        belief, center, self._gaze = self._advance(pixels, self._gaze)
        self._steps += 1
        confident = config.thresholds and belief.max() >= config.thresholds[min(self._steps, config.cache_length) - 1]
        return Prediction(belief[None], center[None], "confident" if confident else "budget", usual, config, pixels)

    def __reduce__(self) -> Any:
        raise FixcoreError("a stream cannot be pickled or copied: pickle its predictor, and begin another")
