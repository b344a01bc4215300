"""The predictor: checks what it is given, runs a backend, and wraps the answer."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fixcore._utils.files import StrPath
from fixcore._utils.parallel import ordered_map
from fixcore._utils.schema import brief, whole_number
from fixcore.adapt import Placement, adapt, check_fixes, place
from fixcore.backends import Episode, Episodes, gather, open_backend
from fixcore.config import STOP_REASONS, Config
from fixcore.errors import FixcoreError, UsageError
from fixcore.frames import Frame, frame_size, pool_frame
from fixcore.input_checks import InputValidator
from fixcore.inputs import adapt_frame, check_seen, is_float, open_frame, points
from fixcore.io.loading import view_image
from fixcore.io.pixels import Pixels, load_batch, on_device
from fixcore.io.sources import is_source
from fixcore.kernels import _native
from fixcore.modelfile import DEFAULT_MODEL, resolve
from fixcore.results import Batch, Prediction, check_beliefs, kept_for_plots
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
        self._backend = open_backend(resolve(model), backend, device, threads)
        self._metadata = self._backend.metadata
        self._gpu = None if device == "cpu" else device  # Tensors that are there already never visit the host.
        self.backend: str = self._backend.name
        self.threads: int = threads
        self.config: Config = self._metadata.config
        self.classes: tuple[str, ...] = self.config.classes
        self._may_scale = self.config.is_for_photos
        self._validator = InputValidator(self.config)
        self._rules: dict[tuple[int | None, bool], StopRule] = {}  # Making one would take a tenth of a short call.

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self,
        image: list[Any] | tuple[Any, ...],
        *,
        start: ArrayLike | None = ...,
        max_fixations: int | None = ...,
        early_stop: bool = ...,
        threshold: float | None = ...,
        resize: bool | None = ...,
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
        resize: bool | None = ...,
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
        resize: bool | None = None,
        invert: bool = False,
    ) -> Prediction | list[Prediction]:
        """Classify a path, bytes, file object, PIL image, array, tensor or `ImageSource`. A list gives a list.

        `start` is the first centre as (x, y), by default the model's own, which is usually the middle. The
        episode ends after `max_fixations` or, with `early_stop`, when the model has seen enough. A `threshold`
        on the top probability takes the place of the model's own stop.

        A model for photos scales an image that has the shape of its training but another size. `resize=True` has any
        model scale any image, and `resize=False` has none. `invert` swaps light and dark.
        """
        rule = self._rule(max_fixations, early_stop, threshold)
        if resize is not None or invert is not False:
            check_fixes(self.config, resize, invert)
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
        resize: bool | None = None,
        invert: bool = False,
    ) -> Batch:
        """Classify an NHW or NHWC array, or an NCHW tensor. `start` is (N, 2), or one (x, y) for all."""
        rule = self._rule(max_fixations, early_stop, threshold)
        check_fixes(self.config, resize, invert)
        if not self._gpu or (pixels := on_device(images, self._gpu, batched=True)) is None:
            images = pixels = load_batch(images)
        starts = points("start", start, len(pixels))
        placement = place(self.config, frame_size(pixels[0]), resize, invert) if len(pixels) else None
        if placement:
            episodes = self._run_adapted(load_batch(images), placement, starts, rule)
        else:
            episodes = self._run(pixels, starts, rule, depth=2)
        probs, steps, fixations, beliefs, reasons, familiar = episodes
        check_beliefs(probs, whole=True)
        index = _native.best_classes(probs, self.config.multilabel, self.config.background_index)
        names = np.array(STOP_REASONS)[reasons]
        return Batch(index, probs, steps, fixations, beliefs, names, familiar, self.config, images, placement)

    def stream(self, *, start: ArrayLike | None = None, resize: bool | None = None) -> Stream:
        """Begin an episode whose image may change: each `step(frame)` makes one fixation."""
        check_fixes(self.config, resize, invert=False)
        return Stream(self._backend, self._validator, self._gpu, start, resize)

    def __repr__(self) -> str:
        return f"Predictor(backend={self.backend!r}, classes={len(self.classes)}, size={self.config.size})"

    def _predict_list(
        self, images: Sequence[Any], starts: NDArray[np.float32], rule: StopRule, resize: bool | None, invert: bool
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
        self, image: Any, start: NDArray[np.float32], rule: StopRule, resize: bool | None, invert: bool, depth: int = 2
    ) -> Prediction:
        """`depth` counts the calls between the user's and a warning."""
        config, placement = self.config, None
        frame = original = open_frame(image, config, self._gpu, resize)
        if resize or invert or self._may_scale:
            frame, placement = adapt_frame(original, config, resize, invert)
        if placement:
            usual = self._validator.check_placement(placement, depth)
            beliefs, fixations, reason, familiar = self._play(frame, placement.inward(start), rule, depth + 1)
            fixations, familiar = placement.outward(fixations), familiar and usual
        else:
            beliefs, fixations, reason, familiar = self._play(frame, start, rule, depth + 1)
        check_beliefs(beliefs, config.multilabel)
        if type(image) is not np.ndarray:
            image = kept_for_plots(image, original, placement)
        return Prediction(beliefs, fixations, STOP_REASONS[reason], familiar, config, image, placement)

    def _play(self, frame: Frame, start: NDArray[np.float32], rule: StopRule, depth: int) -> Episode:
        config = self.config
        in_parts = type(frame) is not np.ndarray and is_source(frame)
        if in_parts and self._backend.cannot_step():
            frame, in_parts = view_image(frame), False
        if in_parts:
            self._validator.check_cost(*frame.size)
            pooled = pool_frame(frame, config)
            usual = self._validator.check_source(frame, pooled, depth)
            beliefs, fixations, reason, familiar = self._backend.run_frame(frame, pooled, start, rule)
        elif config.camera_tests:
            return self._run(frame[None], start, rule, depth + 1).first()
        else:
            usual = self._validator.check(frame, depth)
            beliefs, fixations, reason, familiar = self._backend.run_one(frame, start, rule)
            if is_float(frame):
                check_seen(config, frame[None], fixations[None])
        return beliefs, fixations, reason, usual and familiar

    def _run(self, pixels: Any, starts: NDArray[np.float32], rule: StopRule, depth: int) -> Episodes:
        """The episodes of (N, H, W, C) pixels, which are familiar only if they pass every check."""
        count, height, width, _ = pixels.shape
        if self.config.camera_tests:
            self._validator.check_cost(width, height, in_memory=True)
            episodes, statistics = self._backend.run_measured(pixels, starts, rule)
            usual = self._validator.check_statistics(width, height, statistics, depth)
        else:
            usual = self._validator.check_batch(pixels, depth)
            episodes = self._backend.run(pixels, starts, rule)
        if count and is_float(pixels):
            check_seen(self.config, pixels, episodes.fixations)
        if count == 1 and usual[0]:  # What follows would show in a single call.
            return episodes
        return episodes._replace(familiar=episodes.familiar & np.array(usual, bool))

    def _run_adapted(
        self, pixels: Pixels, placement: Placement, starts: NDArray[np.float32], rule: StopRule
    ) -> Episodes:
        starts, usual = placement.inward(starts), self._validator.check_placement(placement, depth=2)
        frames = [adapt(self.config, image, placement) for image in pixels]
        if isinstance(frames[0], np.ndarray):
            episodes = self._run(np.stack(frames), starts, rule, depth=3)
        else:

            def play_one(i: int) -> Episode:
                return self._play(frames[i], starts[i : i + 1], rule, depth=5)

            episodes = gather(list(ordered_map(play_one, range(len(frames)), self.threads)), rule, len(self.classes))
        return episodes._replace(fixations=placement.outward(episodes.fixations), familiar=episodes.familiar & usual)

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
