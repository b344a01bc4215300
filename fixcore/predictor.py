"""The predictor: checks what it is given, runs a backend, and wraps the answer."""

import os
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fixcore._utils.files import StrPath
from fixcore._utils.parallel import ordered_map
from fixcore._utils.schema import brief, whole_number
from fixcore.adapt import adapt
from fixcore.backends import Backend, open_backend
from fixcore.config import STOP_REASONS, Config
from fixcore.errors import FixcoreError, UsageError
from fixcore.input_checks import InputValidator
from fixcore.inputs import check_seen, is_float, open_frame, points
from fixcore.io.decode import is_source, view_image
from fixcore.io.pixels import load_batch, on_device
from fixcore.modelfile import DEFAULT_MODEL, resolve
from fixcore.results import Batch, Prediction, best_index, check_beliefs
from fixcore.stepping import Frame, play, pool_frame
from fixcore.stopping import StopRule
from fixcore.stream import Stream

_OWN_START = np.full((1, 2), np.nan, np.float32)


class Predictor:
    """Classifies images from a few fixations.

    `model` is a bundled name, or the path of a .safetensors or .onnx file. `backend` is "native", "onnx",
    "torch", or "auto" for the fastest one that can run this model on this `device` ("cpu" or "cuda").
    `threads` divide a batch, or a list of files. Threads may share a predictor, and it may be pickled or forked.
    """

    def __init__(
        self, model: StrPath = DEFAULT_MODEL, backend: str = "auto", device: str = "cpu", threads: int = 1
    ) -> None:
        threads = whole_number("threads", threads, 1, 1024)
        self._attach(
            open_backend(resolve(model), backend, device, threads), None if device == "cpu" else device, threads
        )

    def _attach(self, backend: Backend, gpu: str | None, threads: int) -> None:
        self._backend, self._metadata = backend, backend.metadata
        self._gpu = gpu  # Tensors that are there already never visit the host.
        self.backend: str = backend.name
        self.threads: int = threads
        self.config: Config = backend.metadata.config
        self.classes: tuple[str, ...] = self.config.classes
        self._validator = InputValidator(self.config)
        self._rules: dict[tuple[int | None, bool], StopRule] = {}  # Making one would take a tenth of a short call.

    def __getstate__(self) -> dict[str, Any]:
        """Without the helpers, whose classes a later release may rename."""
        return {name: value for name, value in vars(self).items() if name not in ("_validator", "_rules")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._attach(state["_backend"], state["_gpu"], state.get("threads", 1))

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
        """Classify a path, bytes, file object, PIL image, array, tensor or `ImageSource`. A list gives a list.

        `start` is the first centre as (x, y), by default the model's own, which is usually the middle. The
        episode ends after `max_fixations` or, with `early_stop`, when the model has seen enough. A `threshold`
        on the top probability takes the place of the model's own stop.

        `resize` and `invert` are for images unlike those of the model's training. They read every pixel.
        """
        rule = self._rule(max_fixations, early_stop, threshold)
        if isinstance(image, (list, tuple)):
            return self._predict_list(image, points("start", start, len(image)), rule, resize, invert)
        return self._predict(image, _OWN_START if start is None else points("start", start, 1), rule, resize, invert)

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
        rule = self._rule(max_fixations, early_stop, threshold)
        adapting, placement = resize or invert, None
        if adapting or not self._gpu or (pixels := on_device(images, self._gpu, batched=True)) is None:
            images = pixels = load_batch(images)
        starts = points("start", start, len(pixels))
        if adapting and len(pixels):
            each, (placement, *_) = zip(*(adapt(self.config, one, resize, invert) for one in pixels), strict=True)
            images = pixels = np.stack(each)
            starts = placement.inward(starts)
        usual = self._validator.admit_batch(pixels, depth=1)
        probs, steps, fixations, beliefs, reasons, familiar = self._backend.run(pixels, starts, rule)
        if is_float(pixels) and len(pixels):
            check_seen(self.config, pixels, fixations)
        check_beliefs(probs, whole=True)
        index, names = best_index(self.config, probs), np.array(STOP_REASONS)[reasons]
        fixations = placement.outward(fixations) if placement else fixations
        return Batch(index, probs, steps, fixations, beliefs, names, usual & familiar, self.config, images, placement)

    def stream(self, *, start: ArrayLike | None = None) -> Stream:
        """Begin an episode whose image may change: each `step(frame)` makes one fixation."""
        return Stream(self._backend, self._validator, self._gpu, start)

    def __repr__(self) -> str:
        return f"Predictor(backend={self.backend!r}, classes={len(self.classes)}, size={self.config.size})"

    def _predict_list(
        self, images: Sequence[Any], starts: NDArray[np.float32], rule: StopRule, resize: bool, invert: bool
    ) -> list[Prediction]:
        def predict(i: int) -> Prediction:
            try:
                return self._predict(images[i], starts[i : i + 1], rule, resize, invert, depth=5)
            except UsageError:
                raise
            except FixcoreError as error:
                raise FixcoreError(f"{error} (item {i} of the list)") from error

        # Handing an array to another thread can cost more than classifying it.
        threads = 1 if all(isinstance(image, np.ndarray) for image in images) else min(self.threads, len(images))
        return list(ordered_map(predict, range(len(images)), threads))

    def _predict(
        self, image: Any, start: NDArray[np.float32], rule: StopRule, resize: bool, invert: bool, depth: int = 2
    ) -> Prediction:
        """`depth` counts the calls between the user's and a warning."""
        config, placement = self.config, None
        frame: Frame
        if resize or invert:
            frame, placement = adapt(config, open_frame(image, None, None), resize, invert)
            image, start = frame, placement.inward(start)
        else:
            frame = open_frame(image, config, self._gpu)
            if not isinstance(image, (np.ndarray, bytes)):  # Kept for plot(), so a file's pixels are not.
                image = Path(image).absolute() if isinstance(image, str | os.PathLike) else frame
        in_parts = type(frame) is not np.ndarray and is_source(frame)
        if in_parts and self._backend.cannot_step():
            frame, in_parts = view_image(frame), False
        if in_parts:
            self._validator.check_cost(*frame.size)
            pooled = pool_frame(frame, config)
            usual = self._validator.admit_source(frame, pooled, depth)
            beliefs, fixations, reason, familiar = play(self._backend, frame, pooled, start[0], rule)
        else:
            usual = self._validator.admit(frame, depth)
            beliefs, fixations, reason, familiar = self._backend.run_one(frame, start, rule)
            if is_float(frame):
                check_seen(config, frame[None], fixations[None])
        check_beliefs(beliefs, config.multilabel)
        fixations = placement.outward(fixations) if placement else fixations
        return Prediction(beliefs, fixations, STOP_REASONS[reason], usual and familiar, config, image, placement)

    def _rule(self, max_fixations: int | None, early_stop: bool, threshold: float | None) -> StopRule:
        key = max_fixations, bool(early_stop)
        if threshold is None and (max_fixations is None or type(max_fixations) is int) and key in self._rules:
            return self._rules[key]
        budget = self.config.fixations
        if max_fixations is not None:
            budget = whole_number("max_fixations", max_fixations, 1, self.config.cache_length)
        if threshold is None:
            rule = self._rules[key] = StopRule.of(self.config, budget) if early_stop else StopRule(budget)
            return rule
        if not (isinstance(threshold, Real) and 0 <= threshold <= 1):
            raise UsageError(f"threshold must be a probability from 0 to 1, not {brief(threshold)}")
        return StopRule(budget, (float(threshold) if early_stop else None,))
