"""The predictor: checks what it is given, runs a backend, and wraps the answer."""

import os
from numbers import Real
from pathlib import Path
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fixcore._utils.files import StrPath
from fixcore._utils.schema import whole_number
from fixcore.backends import open_backend
from fixcore.config import STOP_REASONS, Config
from fixcore.errors import FixcoreError, UsageError
from fixcore.input_checks import adapt
from fixcore.inputs import InputValidator, check_seen, is_float, points
from fixcore.io.decode import load_batch, on_device, view_image
from fixcore.modelfile import DEFAULT_MODEL, resolve
from fixcore.results import Batch, Prediction
from fixcore.stopping import StopRule
from fixcore.stream import Stream

_OWN_START = np.full((1, 2), np.nan, np.float32)


class Predictor:
    """Classifies images from a few fixations.

    `model` is a bundled name, or the path of a .safetensors or .onnx file. `backend` is "native", "onnx",
    "torch", or "auto" for the fastest one that can run this model on this `device` ("cpu" or "cuda").
    Threads may share a predictor, and it may be pickled or forked.
    """

    def __init__(
        self, model: StrPath = DEFAULT_MODEL, backend: str = "auto", device: str = "cpu", threads: int = 1
    ) -> None:
        self._backend = open_backend(resolve(model), backend, device, whole_number("threads", threads, 1, 1024))
        self._metadata = self._backend.metadata
        self._gpu = device if device != "cpu" else None  # Tensors that are there already never visit the host.
        self.backend: str = self._backend.name
        self.config: Config = self._metadata.config
        self.classes: tuple[str, ...] = self.config.classes
        self._gate = InputValidator(self.config)

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self,
        image: list[Any] | tuple[Any, ...],
        *,
        start: ArrayLike | None = ...,
        max_fixations: int | None = ...,
        early_stop: bool = ...,
        threshold: float | None = ...,
        resize: bool = ...,
        invert: bool = ...,
    ) -> list[Prediction]: ...

    @overload
    def __call__(
        self,
        image: object,
        *,
        start: ArrayLike | None = ...,
        max_fixations: int | None = ...,
        early_stop: bool = ...,
        threshold: float | None = ...,
        resize: bool = ...,
        invert: bool = ...,
    ) -> Prediction: ...

    def __call__(
        self,
        image: Any,
        *,
        start: ArrayLike | None = None,
        max_fixations: int | None = None,
        early_stop: bool = True,
        threshold: float | None = None,
        resize: bool = False,
        invert: bool = False,
    ) -> Prediction | list[Prediction]:
        """Classify a path, bytes, file object, PIL image, array or tensor. A list of them gives a list.

        `start` is the first centre as (x, y), by default the model's own, which is usually the middle. The
        episode ends after `max_fixations` or, with `early_stop`, when the model has seen enough. A `threshold`
        on the top probability takes the place of the model's own stop.

        `resize` and `invert` are for images unlike those of the model's training. They read every pixel.
        """
        limits = self._limits(max_fixations, early_stop, threshold)
        if isinstance(image, (list, tuple)):
            starts, results = points("start", start, len(image)), []
            for i, item in enumerate(image):
                try:
                    results.append(self._predict(item, starts[i : i + 1], limits, resize, invert))
                except UsageError:
                    raise
                except FixcoreError as error:
                    raise FixcoreError(f"{error} (item {i} of the list)") from error
            return results
        return self._predict(image, _OWN_START if start is None else points("start", start, 1), limits, resize, invert)

    def batch(
        self,
        images: Any,
        *,
        start: ArrayLike | None = None,
        max_fixations: int | None = None,
        early_stop: bool = True,
        threshold: float | None = None,
        resize: bool = False,
        invert: bool = False,
    ) -> Batch:
        """Classify an NHW or NHWC array, or an NCHW tensor. `start` is (N, 2), or one (x, y) for all."""
        limits = self._limits(max_fixations, early_stop, threshold)
        adapting, placement = resize or invert, None
        if adapting or not self._gpu or (pixels := on_device(images, self._gpu, batched=True)) is None:
            images = pixels = load_batch(images)
        starts = points("start", start, len(pixels))
        if adapting and len(pixels):
            each, (placement, *_) = zip(*(adapt(self.config, one, resize, invert) for one in pixels), strict=True)
            images = pixels = np.stack(each)
            starts = placement.inward(starts)
        for one in pixels[:: len(pixels) // 8 + 1]:
            self._gate.admit(one, depth=1)
        probs, steps, fixations, beliefs, reasons, _ = self._backend.run(pixels, starts, limits)
        if is_float(pixels) and len(pixels):
            check_seen(self.config, pixels, fixations)
        names, fixations = np.array(STOP_REASONS)[reasons], placement.outward(fixations) if placement else fixations
        return Batch(probs.argmax(axis=1), probs, steps, fixations, beliefs, names, self.config, images, placement)

    def stream(self, *, start: ArrayLike | None = None) -> Stream:
        """Begin an episode whose image may change: each `step(frame)` makes one fixation."""
        return Stream(self._backend, self._gate, start)

    def __repr__(self) -> str:
        return f"Predictor(backend={self.backend!r}, classes={len(self.classes)}, size={self.config.size})"

    def _predict(
        self, source: Any, start: NDArray[np.float32], limits: StopRule, resize: bool, invert: bool
    ) -> Prediction:
        placement = None
        if resize or invert:
            pixels, placement = adapt(self.config, view_image(source), resize, invert)
            source, start = pixels, placement.inward(start)
        elif not self._gpu or (pixels := on_device(source, self._gpu, batched=False)) is None:
            pixels = view_image(source)
            if not isinstance(source, (np.ndarray, bytes)):
                source = Path(source).absolute() if isinstance(source, str | os.PathLike) else pixels
        self._gate.admit(pixels, depth=2)
        beliefs, fixations, reason, _ = self._backend.run_one(pixels, start, limits)
        if is_float(pixels):
            check_seen(self.config, pixels[None], fixations[None])
        fixations = placement.outward(fixations) if placement else fixations
        return Prediction(beliefs, fixations, STOP_REASONS[reason], self.config, source, placement)

    def _limits(self, max_fixations: int | None, early_stop: bool, threshold: float | None) -> StopRule:
        """The budget and the threshold, as backends take them."""
        budget = self.config.fixations
        if max_fixations is not None:
            budget = whole_number("max_fixations", max_fixations, 1, self.config.cache_length)
        if not (threshold is None or (isinstance(threshold, Real) and 0 <= threshold <= 1)):
            raise UsageError(f"threshold must be a probability from 0 to 1, not {threshold!r}")
        if not early_stop:
            return StopRule(budget)
        return StopRule.of(self.config, budget) if threshold is None else StopRule(budget, (float(threshold),))
