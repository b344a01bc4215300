"""The predictor: checks what it is given, runs a backend, and wraps the answer."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from fixcore._utils.files import StrPath
from fixcore._utils.parallel import ordered_map
from fixcore._utils.schema import whole_number
from fixcore.backends import open_backend
from fixcore.backends.base import Episode, Episodes, Floats, gather
from fixcore.config import STOP_REASONS, Config
from fixcore.errors import FixcoreError, attempt
from fixcore.inputs.frames import Frame, adapt_frame, check_seen, frame_size, is_float, open_frame
from fixcore.inputs.options import check_fixes, points, stop_rule
from fixcore.inputs.scaling import Placement, adapt, place
from fixcore.io.pixels import Pixels, load_batch, on_device
from fixcore.io.video import read_frames
from fixcore.kernels import _native
from fixcore.modelfile import DEFAULT_MODEL, resolve
from fixcore.results import Batch, Prediction, check_beliefs, kept_for_plots
from fixcore.stopping import StopRule
from fixcore.stream import SteppingStream, Stream, TrackingStream

_OWN_START = points("start", None, 1)


class Options(TypedDict, total=False):
    """The keywords of a call, for type checkers."""

    start: ArrayLike | None
    max_fixations: int | None
    early_stop: bool
    threshold: float | None
    resize: bool | None
    invert: bool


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
        self._rules: dict[tuple[int | None, bool], StopRule] = {}

    @overload
    def __call__(self, image: list[Any] | tuple[Any, ...], **options: Unpack[Options]) -> list[Prediction]: ...  # type: ignore[overload-overlap]

    @overload
    def __call__(self, image: object, **options: Unpack[Options]) -> Prediction: ...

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
        size = pixels.shape[2], pixels.shape[1]
        placement = place(self.config, size, resize, invert) if len(pixels) else None
        if placement:
            episodes = self._run_adapted(load_batch(images), placement, starts, rule)
        else:
            episodes = self._run(pixels, starts, rule)
        probs, steps, fixations, beliefs, reasons, familiar, detections = episodes
        check_beliefs(probs, whole=True)
        index = _native.best_classes(probs, self.config.multilabel, self.config.background_index)
        names = np.array(STOP_REASONS)[reasons]
        context = self.config, images, placement, size, detections, self._backend
        return Batch(index, probs, steps, fixations, beliefs, names, familiar, *context)

    def stream(self, *, start: ArrayLike | None = None, resize: bool | None = None) -> Stream:
        """Begin to watch frames that come one by one, through `step(frame)`.

        A model for photos classifies each, as in `video`. Any other makes one fixation on each.
        """
        check_fixes(self.config, resize, invert=False)
        if self.config.is_for_photos:
            return self._tracking_stream(start, self._rule(None, True, None), resize, invert=False)
        return SteppingStream(self._backend, self._gpu, start, resize)

    def video(self, path_or_frames: Any, every: int = 1, **options: Unpack[Options]) -> Iterator[Prediction]:
        """Classify a video's frames as they are asked for: the first, and then each `every`-th.

        It takes the path of a video file, which needs the [video] extra, a binary stream of JPEGs, or any iterable of
        images. A model for photos answers for the recent frames together. The `options` are those of a call.
        """
        every, classify = whole_number("every", every, 1, 2**31), self._frame_classifier(**options)
        frames = read_frames(path_or_frames, every)

        def predictions() -> Iterator[Prediction]:
            for frame in frames:
                prediction = classify(frame.image)
                prediction.frame, prediction.time = frame.number, frame.time
                yield prediction

        return predictions()

    def _frame_classifier(
        self,
        *,
        start: ArrayLike | None = None,
        max_fixations: int | None = None,
        early_stop: bool = True,
        threshold: float | None = None,
        resize: bool | None = None,
        invert: bool = False,
    ) -> Callable[[Any], Prediction]:
        """A function for each frame of one video, in turn."""
        rule = self._rule(max_fixations, early_stop, threshold)
        check_fixes(self.config, resize, invert)
        if self.config.is_for_photos:
            return self._tracking_stream(start, rule, resize, invert).step
        return partial(self._predict, start=points("start", start, 1), rule=rule, resize=resize, invert=invert)

    def _tracking_stream(self, start: ArrayLike | None, rule: StopRule, resize: bool | None, invert: bool) -> Stream:
        open_image = partial(open_frame, config=self.config, gpu=self._gpu, resize=resize)
        return TrackingStream(
            self._backend, open_image, partial(self._predict_opened, resize=resize, invert=invert), rule, start
        )

    def __repr__(self) -> str:
        return f"Predictor(backend={self.backend!r}, classes={len(self.classes)}, size={self.config.size})"

    def _predict_list(
        self, images: Sequence[Any], starts: Floats, rule: StopRule, resize: bool | None, invert: bool
    ) -> list[Prediction]:
        def predict(i: int) -> Prediction:
            answer = attempt(self._predict, images[i], starts[i : i + 1], rule, resize, invert)
            if isinstance(answer, FixcoreError):
                raise FixcoreError(f"{answer} (item {i} of the list)") from answer
            return answer

        # Handing an array to another thread can cost more than classifying it.
        threads = 1 if all(isinstance(image, np.ndarray) for image in images) else min(self.threads, len(images))
        return list(ordered_map(predict, range(len(images)), threads))

    def _predict(self, image: Any, start: Floats, rule: StopRule, resize: bool | None, invert: bool) -> Prediction:
        return self._predict_opened(
            image, open_frame(image, self.config, self._gpu, resize), start, rule, resize, invert
        )

    def _predict_opened(
        self,
        image: Any,
        original: Frame,
        start: Floats,
        rule: StopRule,
        resize: bool | None,
        invert: bool,
        follow: bool = False,
    ) -> Prediction:
        config, frame, placement = self.config, original, None
        if resize or invert or self._may_scale:
            frame, placement = adapt_frame(original, config, resize, invert)
        if placement:
            has_detail = self._backend.validator.check_placement(placement)
            beliefs, fixations, reason, familiar, detections = self._run_one(
                frame, placement.inward(start), rule, follow
            )
            fixations, familiar = placement.outward(fixations), familiar and has_detail
        else:
            beliefs, fixations, reason, familiar, detections = self._run_one(frame, start, rule, follow)
        check_beliefs(beliefs, config.multilabel)
        if type(image) is not np.ndarray:
            image = kept_for_plots(image, original, placement)
        size, why = frame_size(original), STOP_REASONS[reason]
        return Prediction(beliefs, fixations, why, familiar, config, image, placement, size, detections, self._backend)

    def _run_one(self, frame: Frame, start: Floats, rule: StopRule, follow: bool = False) -> Episode:
        self._backend.validator.check_cost(frame)
        episode = self._backend.follow(frame, start, rule) if follow else self._backend.run_one(frame, start, rule)
        if is_float(frame):
            check_seen(self.config, frame[None], episode[1][None])
        return episode

    def _run(self, pixels: Any, starts: Floats, rule: StopRule) -> Episodes:
        if len(pixels):
            self._backend.validator.check_cost(pixels[0])
        episodes = self._backend.run(pixels, starts, rule)
        if len(pixels) and is_float(pixels):
            check_seen(self.config, pixels, episodes.fixations)
        return episodes

    def _run_adapted(self, pixels: Pixels, placement: Placement, starts: Floats, rule: StopRule) -> Episodes:
        starts, has_detail = placement.inward(starts), self._backend.validator.check_placement(placement)
        frames = [adapt(self.config, image, placement) for image in pixels]
        if isinstance(frames[0], np.ndarray):
            episodes = self._run(np.stack(frames), starts, rule)
        else:
            each = ordered_map(lambda i: self._run_one(frames[i], starts[[i]], rule), range(len(frames)), self.threads)
            episodes = gather(list(each), rule, self.config)
        fixations = placement.outward(episodes.fixations)
        return episodes._replace(fixations=fixations, familiar=episodes.familiar & has_detail)

    def _rule(self, max_fixations: int | None, early_stop: bool, threshold: float | None) -> StopRule:
        """The usual rules are kept, since making one would take a tenth of a short call."""
        if threshold is not None or not (max_fixations is None or type(max_fixations) is int):
            return stop_rule(self.config, max_fixations, early_stop, threshold)
        if (key := (max_fixations, bool(early_stop))) not in self._rules:
            self._rules[key] = stop_rule(self.config, max_fixations, early_stop, None)
        return self._rules[key]
