"""What a predictor returns."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fixcore._utils.schema import whole_number
from fixcore.backends.base import Backend
from fixcore.config import LONGEST_SIDE, Config
from fixcore.errors import FixcoreError, UsageError
from fixcore.inputs.scaling import Placement, adapt
from fixcore.io.loading import open_source
from fixcore.io.pixels import is_array
from fixcore.io.sources import ImageSource
from fixcore.kernels import _native

PRESENT = _native.PRESENT  # With several labels, the probability from which a class is present.
PLOT_STYLES = ("beliefs", "retina", "heatmap")


def check_beliefs(beliefs: NDArray[np.float32], whole: bool) -> None:
    """Refuse NaN. Unless `whole`, only the last value is read, since one image's softmax spreads NaN to every class."""
    if math.isnan(beliefs.sum() if whole else beliefs.item(-1)):
        raise FixcoreError("the model gave NaN in place of probabilities: its weights or its graph are damaged")


def kept_for_plots(image: Any, opened: Any, placement: Placement | None) -> Any:
    """The image for a result to keep: the caller's own if that can be read again, and otherwise the `opened` one."""
    if isinstance(image, str | os.PathLike):
        return Path(image).absolute()
    if is_array(image) or isinstance(image, bytes) or (placement and _is_loaded_still(image)):
        return image
    return opened


def _is_loaded_still(image: object) -> bool:
    """Whether it is a PIL image that needs no file, and that has no other frame to move to."""
    return isinstance(image, Image.Image) and not (getattr(image, "tile", None) or getattr(image, "is_animated", False))


class Finding(NamedTuple):
    """An object that an answer rests on, in pixels of the upright image."""

    label: str
    score: float
    x: float
    y: float
    box: tuple[float, float, float, float]  # x0, y0, x1, y1


@dataclass(eq=False, repr=False)
class Prediction:
    """One image's answer, and the n fixations that led to it."""

    beliefs: NDArray[np.float32]  # (n, classes): the probabilities after each fixation
    fixations: NDArray[np.float32]  # (n, 2): centres, x then y, in pixels of the upright image
    stop_reason: str
    familiar: bool  # False for an image that is unlike all that the model was trained on.
    _config: Config
    _image: Any  # For plot(). A path or bytes where possible, so that results do not hold decoded photos.
    _placement: Placement | None = None  # How `_image` was adapted for the model, if it was.
    _size: tuple[int, int] = (LONGEST_SIDE, LONGEST_SIDE)  # Of the caller's image.
    _detections: NDArray[np.float32] | None = None
    _backend: Backend | None = None  # For the overview's map, which is made again if it is plotted.
    _tracked: tuple[NDArray[np.float32], list[Any]] | None = None  # In a video: the recent frames' answer.
    frame: int | None = None  # In a video: its number, from 0,
    time: float | None = None  # and its seconds, if they are known.

    @property
    def probs(self) -> NDArray[np.float32]:
        return self._tracked[0] if self._tracked else self.beliefs[-1]

    @cached_property
    def findings(self) -> list[Finding]:
        """What the answer rests on, strongest first. The background has none."""
        config = self._config
        if self._tracked:
            rows = self._tracked[1]
        else:
            rows = _native.findings(self._path(), len(config.classes), config.multilabel, config.background_index)
        return [Finding(config.classes[index], score, x, y, box) for index, score, x, y, box in rows]

    @property
    def index(self) -> int:
        return _native.best_class(self.probs, self._config.multilabel, self._config.background_index)

    @property
    def label(self) -> str:
        return self._config.classes[self.index]

    @property
    def labels(self) -> list[str]:
        """Every class that is present but the background, likeliest first. A single-label model gives [label]."""
        config = self._config
        if not config.multilabel:
            return [self.label]
        return [config.classes[i] for i in _native.present_classes(self.probs, config.background_index)]

    @property
    def score(self) -> float:
        return float(self.probs[self.index])

    def top(self, k: int = 3) -> list[tuple[str, float]]:
        """The `k` likeliest labels with their probabilities, best first."""
        k = whole_number("k", k, 1, 2**31)
        return [(self._config.classes[i], float(self.probs[i])) for i in np.argsort(-self.probs, kind="stable")[:k]]

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        position = {} if self.frame is None else {"frame": self.frame, "time": self.time}
        return position | {
            "label": self.label,
            "index": self.index,
            "score": self.score,
            "labels": self.labels,
            "familiar": self.familiar,
            "findings": [finding._asdict() | {"box": list(finding.box)} for finding in self.findings],
            "classes": list(self._config.classes),
            "probs": self.probs.tolist(),
            "fixations": self.fixations.tolist(),
            "stop_reason": self.stop_reason,
        }

    def plot(self, style: str = "beliefs", truth: str | None = None) -> Image.Image:
        """The path over the image, and each glimpse as the model got it: with the "beliefs", or the "retina" alone.

        A "heatmap" has the findings over the overview's map.
        Given the `truth`, the retina's figure has the path in green if the label is right, and otherwise in red.
        """
        from fixcore.plot import draw_episode, draw_retina

        if style not in PLOT_STYLES:
            raise UsageError(f"style must be 'beliefs', 'retina' or 'heatmap', not {style!r}")
        if truth is not None and truth not in self._config.classes:
            raise UsageError(f"truth must be the name of one of the model's classes, not {truth!r}")
        if style == "heatmap":
            return self._heatmap()
        source = self._source()
        fixations = self._placement.inward(self.fixations) if self._placement else self.fixations
        if style == "retina":
            return draw_retina(source, fixations, self._config, None if truth is None else truth == self.label)
        return draw_episode(source, fixations, self.beliefs, self._config)

    def _heatmap(self) -> Image.Image:
        from fixcore.overlay import draw_heatmap

        config, source = self._config, open_source(self._image)
        if not config.has_overview:
            return draw_heatmap(source, self.findings)
        if self._backend is None:
            raise FixcoreError("a prediction that was pickled or copied has no heatmap: plot it before that")
        adapted = adapt(config, source, self._placement) if self._placement else source
        _, height = self._placement.padded if self._placement else source.size
        scores = self._backend.places(adapted)[:, 2].reshape(math.ceil(height / config.cell_side), -1)
        # A cell is centred on its first block of pixels.
        corners = np.array([[0, 0], scores.shape[::-1]]) * config.cell_side
        corners = (corners + (config.overview_pool - config.cell_side) / 2).astype(np.float32)
        return draw_heatmap(
            source, self.findings, scores, self._placement.outward(corners) if self._placement else corners
        )

    def _path(self) -> _native.Path:
        window = self._config.window
        sides = tuple(window / self._placement.scale) if self._placement else (window, window)
        return _native.Path(self.beliefs, self.fixations, self._detections, self._size, sides)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_backend": None}  # It would bring the model's weights along.

    def _source(self) -> ImageSource:
        """The image as the model got it."""
        source = open_source(self._image)
        return open_source(adapt(self._config, source, self._placement)) if self._placement else source

    def __repr__(self) -> str:
        return (
            f"Prediction(label={self.label!r}, score={self.score:.3f}, "
            f"fixations={len(self.fixations)}, stop_reason={self.stop_reason!r})"
        )


@dataclass(eq=False)
class Batch:
    """The answers for N images, as arrays. `batch[i]` is image i's `Prediction`.

    With a budget of T fixations, the first `steps[i]` rows of `fixations[i]` and `beliefs[i]` are valid,
    and the rest are NaN.
    """

    index: NDArray[np.int64]  # (N,)
    probs: NDArray[np.float32] = field(repr=False)  # (N, classes)
    steps: NDArray[np.int64]  # (N,)
    fixations: NDArray[np.float32] = field(repr=False)  # (N, T, 2)
    beliefs: NDArray[np.float32] = field(repr=False)  # (N, T, classes)
    stop_reason: NDArray[np.str_] = field(repr=False)  # (N,)
    familiar: NDArray[np.bool_] = field(repr=False)  # (N,)
    _config: Config = field(repr=False)
    _images: Any = field(repr=False)
    _placement: Placement | None = field(repr=False)
    _size: tuple[int, int] = field(repr=False)
    _detections: NDArray[np.float32] | None = field(repr=False)
    _backend: Backend | None = field(repr=False)

    @property
    def labels(self) -> list[list[str]]:
        return [prediction.labels for prediction in self]

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, i: int) -> Prediction:
        n, reason, familiar = self.steps[i], str(self.stop_reason[i]), bool(self.familiar[i])
        beliefs, fixations = self.beliefs[i, :n], self.fixations[i, :n]
        detections = None if self._detections is None else self._detections[i, :n]
        context = self._config, self._images[i], self._placement, self._size
        return Prediction(beliefs, fixations, reason, familiar, *context, detections, self._backend)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_backend": None}

    def __iter__(self) -> Iterator[Prediction]:
        return (self[i] for i in range(len(self)))
