"""Whether fixations help: a predictor's scores on labelled images, beside those of random fixations."""

import heapq
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fixcore.adapt import adapt
from fixcore.catch import Catch
from fixcore.errors import FixcoreError
from fixcore.io import folders
from fixcore.io.decode import Pixels, load_image
from fixcore.plot import stack
from fixcore.predictor import Predictor
from fixcore.results import Prediction
from fixcore.stream import Stream

MISTAKES = 12
CONTROL_IMAGES = 2000
GAMES = 10_000


class Examples(NamedTuple):
    """Labelled images of one size."""

    names: list[str]
    pixels: Pixels  # (n, H, W, C)
    labels: NDArray[np.int64]
    starts: NDArray[np.float32] | None = None


class Mistake(NamedTuple):
    truth_score: float  # The probability that the true class got.
    name: str
    truth: str
    summary: dict[str, Any]
    figure: Image.Image | None


class Evaluation:
    """Gathers scores a batch at a time, so that the images need not fit in memory."""

    def __init__(self, predictor: Predictor, total: int, draw: bool = False, **options: Any) -> None:
        """`total` is about how many images will come, and `options` go to `Predictor.batch`."""
        self.predictor, self.options, self.draw = predictor, options, draw
        self.every = -(-total // CONTROL_IMAGES)  # The control steps a frame at a time, so it takes a sample.
        try:
            self.stream: Stream | None = predictor.stream()
        except FixcoreError as error:  # A model.onnx alone.
            self.stream = None
            warnings.warn(f"there is no control with random fixations: {error}", stacklevel=2)
        self.rng, self.mistakes = np.random.default_rng(0), list[Mistake]()
        self.labels: list[int] = []
        self.answers: list[int] = []
        self.steps: list[int] = []
        self.curves: list[NDArray[np.bool_]] = []
        self.controls: dict[int, NDArray[np.bool_]] = {}

    def add(self, examples: Examples) -> None:
        names, pixels, labels, starts = examples
        answers = self.predictor.batch(pixels, start=starts, **self.options)
        beliefs = self.predictor.batch(pixels, start=starts, **self.options | {"early_stop": False}).beliefs
        for i in range(-len(self.labels) % self.every, len(labels), self.every):
            if self.stream:
                self.controls[len(self.labels) + i] = (
                    self._at_random(self.stream, pixels[i], beliefs.shape[1]) == labels[i]
                )
        for i in np.flatnonzero(answers.index != labels).tolist():
            self._remember(names[i], answers[i], labels[i])
        self.labels += labels.tolist()
        self.answers += answers.index.tolist()
        self.steps += answers.steps.tolist()
        self.curves.append(beliefs.argmax(axis=2) == labels[:, None])

    def report(self) -> dict[str, Any]:
        classes, labels, curves = self.predictor.classes, np.array(self.labels), np.concatenate(self.curves)
        confusion = np.bincount(labels * len(classes) + self.answers, minlength=len(classes) ** 2)
        control = np.array(list(self.controls.values())), labels[list(self.controls)]
        return {
            "scenes": len(labels),
            "accuracy": float(np.mean(labels == self.answers)),
            "balanced_accuracy": float(np.average(labels == self.answers, weights=balance(labels))),
            "mean_fixations": float(np.mean(self.steps)),
            **_curves(curves, labels),
            "random_fixations": {"scenes": len(self.controls)} | _curves(*control) if self.controls else None,
            "classes": list(classes),
            "confusion": confusion.reshape(len(classes), -1).tolist(),
            "mistakes": [{"path": one.name, "truth": one.truth} | one.summary for one in self.mistakes],
        }

    def sheet(self) -> Image.Image:
        """The worst mistakes, each with its name and its path."""
        layout = "{0.name}: {0.truth}, taken for {1[label]} ({1[score]:.0%})"
        rows = [(layout.format(one, one.summary), one.figure) for one in self.mistakes if one.figure]
        return stack(rows or [("No mistakes.", Image.new("RGB", (1, 1), "white"))])

    def _at_random(self, stream: Stream, pixels: Pixels, fixations: int) -> NDArray[np.int64]:
        """The same network's answer after each of some uniform fixations."""
        if any(fixes := [self.options.get(key, False) for key in ("resize", "invert")]):
            pixels = adapt(self.predictor.config, pixels, *fixes)[0]
        answers = []
        stream.reset()
        for gaze in self.rng.uniform(0, pixels.shape[1::-1], (fixations, 2)):
            stream.gaze = gaze
            answers.append(stream.step(pixels).index)
        return np.array(answers)

    def _remember(self, name: str, prediction: Prediction, label: int) -> None:
        score, truth = float(prediction.probs[label]), self.predictor.classes[label]
        if len(self.mistakes) < MISTAKES or score < self.mistakes[-1].truth_score:
            summary = {
                key: value for key, value in prediction.to_dict().items() if key in ("label", "score", "fixations")
            }
            mistake = Mistake(score, name, truth, summary, prediction.plot("retina", truth) if self.draw else None)
            self.mistakes = heapq.nsmallest(MISTAKES, [*self.mistakes, mistake], key=lambda one: one.truth_score)


def balance(labels: NDArray[np.int64]) -> NDArray[np.float64]:
    """A weight for each example, under which every class counts alike."""
    return 1 / np.bincount(labels)[labels]


def _curves(right: NDArray[np.bool_], labels: NDArray[np.int64]) -> dict[str, Any]:
    return {
        "accuracy_by_fixation": right.mean(axis=0).tolist(),
        "balanced_accuracy_by_fixation": np.average(right, axis=0, weights=balance(labels)).tolist(),
    }


def labelled_files(folder: Path, classes: tuple[str, ...]) -> list[tuple[Path, int]]:
    """The images in a folder of classes, or in its val/, with the index of each one's class."""
    train, val = folders.splits(folder)
    if train != folder and not val:
        raise FixcoreError(f"{folder} has train/ and no val/: name the folder of classes to score")
    found = folders.classes_in(val or folder)
    if not found:
        raise FixcoreError(f"{val or folder} has no images in folders of their class, and no IDX files of MNIST")
    if strangers := [name for name in found if name not in classes]:
        raise FixcoreError(f"{val or folder} has classes that the model lacks: {', '.join(map(repr, strangers))}")
    return [(path, classes.index(name)) for name, paths in found.items() for path in paths]


def read_examples(files: Iterable[tuple[Path, int]], failed: Callable[[FixcoreError], None]) -> Iterator[Examples]:
    for path, label in files:
        try:
            pixels = load_image(path)
        except FixcoreError as error:
            failed(error)
        else:
            yield Examples([str(path)], pixels[None], np.array([label]))


def play_catch(predictor: Predictor, side: int, games: int = GAMES) -> dict[str, Any]:
    """The share of balls caught, in the same games every time."""
    game, streams = Catch(games, 0, side), [predictor.stream() for _ in range(games)]
    while not game.over:
        game.step([stream.step(frame).index for stream, frame in zip(streams, game.frames, strict=True)])
    caught = float(game.caught.mean())
    return {"games": games, "accuracy": caught, "balanced_accuracy": caught, "mean_fixations": side - 1.0}
