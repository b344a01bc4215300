"""The predictor: checks what it is given, runs a backend, and wraps the answer."""

import math
import os
from numbers import Real
from pathlib import Path
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fixcore.backends import open_backend
from fixcore.config import STOP_REASONS, Config
from fixcore.errors import FixcoreError, UsageError
from fixcore.files import StrPath
from fixcore.images import load_batch, load_image, on_device
from fixcore.kernels import _native, crop
from fixcore.modelfile import DEFAULT_MODEL, resolve
from fixcore.results import Batch, Prediction
from fixcore.schema import whole_number

_OWN_START = np.full((1, 2), np.nan, np.float32)
_FARTHEST = 2.0**31  # Outside any image, and small enough for float32 arithmetic to stay finite.


class Predictor:
    """Classifies images from a few fixations.

    `model` is a bundled name, or the path of a .safetensors or .onnx file. `backend` is "native", "onnx",
    "torch", or "auto" for the fastest one that can run this model on this `device` ("cpu" or "cuda").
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

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self,
        image: list[Any] | tuple[Any, ...],
        *,
        start: ArrayLike | None = ...,
        max_fixations: int | None = ...,
        early_stop: bool = ...,
        threshold: float | None = ...,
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
    ) -> Prediction: ...

    def __call__(
        self,
        image: Any,
        *,
        start: ArrayLike | None = None,
        max_fixations: int | None = None,
        early_stop: bool = True,
        threshold: float | None = None,
    ) -> Prediction | list[Prediction]:
        """Classify a path, bytes, file object, PIL image, array or tensor. A list of them gives a list.

        `start` is the first centre as (x, y), by default the model's own, which is usually the middle. The
        episode ends after `max_fixations` or, with `early_stop`, when the model has seen enough. A `threshold`
        on the top probability takes the place of the model's own stop.
        """
        limits = self._limits(max_fixations, early_stop, threshold)
        if isinstance(image, (list, tuple)):
            starts = _starts(start, len(image))
            return [self._predict(item, starts[i : i + 1], limits) for i, item in enumerate(image)]
        return self._predict(image, _OWN_START if start is None else _starts(start, 1), limits)

    def batch(
        self,
        images: Any,
        *,
        start: ArrayLike | None = None,
        max_fixations: int | None = None,
        early_stop: bool = True,
        threshold: float | None = None,
    ) -> Batch:
        """Classify an NHW or NHWC array, or an NCHW tensor. `start` is (N, 2), or one (x, y) for all."""
        limits = self._limits(max_fixations, early_stop, threshold)
        if not self._gpu or (pixels := on_device(images, self._gpu, batched=True)) is None:
            images = pixels = load_batch(images)
        probs, steps, fixations, beliefs, reasons = self._backend.run(pixels, _starts(start, len(pixels)), *limits)
        if _is_float(pixels) and len(pixels):
            self._check_floats(pixels, fixations)
        names = np.array(STOP_REASONS)[reasons]
        return Batch(probs.argmax(axis=1), probs, steps, fixations, beliefs, names, self.config, images)

    def __repr__(self) -> str:
        return f"Predictor(backend={self.backend!r}, classes={len(self.classes)}, size={self.config.size})"

    def _predict(self, source: Any, start: NDArray[np.float32], limits: tuple[int, float]) -> Prediction:
        if not self._gpu or (pixels := on_device(source, self._gpu, batched=False)) is None:
            pixels = load_image(source)
            if not isinstance(source, (np.ndarray, bytes)):
                source = Path(source).absolute() if isinstance(source, str | os.PathLike) else pixels
        beliefs, fixations, reason = self._backend.run_one(pixels, start, *limits)
        if _is_float(pixels):
            self._check_floats(pixels[None], fixations[None])
        return Prediction(beliefs, fixations, STOP_REASONS[reason], self.config, source)

    def _check_floats(self, pixels: Any, fixations: NDArray[np.float32]) -> None:
        """Scanning the images would cost more than classifying them: check a sparse grid and what was seen."""
        _check_range(pixels[:, :: pixels.shape[1] // 16 + 1, :: pixels.shape[2] // 16 + 1])
        size, scales = self.config.size, self.config.scales
        if isinstance(pixels, np.ndarray):
            _check_range(_native.crop(pixels, fixations, size, scales))
        else:
            _check_range(crop(pixels.movedim(3, 1), pixels[:0].float().new_tensor(fixations), size, scales))

    def _limits(self, max_fixations: int | None, early_stop: bool, threshold: float | None) -> tuple[int, float]:
        """The budget and the threshold, as backends take them."""
        budget = self.config.fixations
        if max_fixations is not None:
            budget = whole_number("max_fixations", max_fixations, 1, self.config.cache_length)
        if threshold is None:
            threshold = math.nan
        elif not (isinstance(threshold, Real) and 0 <= threshold <= 1):
            raise UsageError(f"threshold must be a probability from 0 to 1, not {threshold!r}")
        return budget, float(threshold) if early_stop else math.inf


def _starts(start: ArrayLike | None, count: int) -> NDArray[np.float32]:
    starts = np.full((count, 2), np.nan, np.float32)
    if start is not None:
        try:
            points = np.asarray(start.detach().cpu().double() if hasattr(start, "detach") else start, np.float64)
        except (TypeError, ValueError) as error:
            raise UsageError("start must hold numbers, as (x, y) or as a row for each image") from error
        if points.shape not in ((2,), (count, 2)):
            raise UsageError(f"start must be (x, y) or have shape ({count}, 2), not shape {points.shape}")
        if np.isinf(points).any():
            raise UsageError("start must be finite")
        starts[:] = np.minimum(np.maximum(points, -_FARTHEST), _FARTHEST)
    return starts


def _is_float(pixels: Any) -> bool:
    return pixels.dtype.kind == "f" if isinstance(pixels, np.ndarray) else pixels.is_floating_point()


def _check_range(values: Any) -> None:
    low, high = float(values.min()), float(values.max())
    if not (low >= -1e-3 and high <= 1 + 1e-3):  # The slack is for rounding in the caller's arithmetic.
        found = "NaN" if np.isnan(low) else f"values from {low:.4g} to {high:.4g}"
        raise FixcoreError(f"float pixels must be from 0 to 1, but this image has {found}: scale it, or pass uint8")
