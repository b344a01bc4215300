"""A predictor's scores on labelled images, beside those of random fixations."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fixcore._utils.parallel import ordered_map
from fixcore._utils.text import progress
from fixcore.catch import Catch
from fixcore.datasets import Row
from fixcore.errors import FixcoreError, attempt
from fixcore.evaluation.calibration import flagged_classes
from fixcore.evaluation.mistakes import Mistakes
from fixcore.evaluation.scores import Case, Outcome, Scores
from fixcore.inputs.frames import Frame, adapt_frame, frame_size, open_frame
from fixcore.inputs.options import check_fixes
from fixcore.io.pixels import Pixels
from fixcore.predictor import Predictor
from fixcore.stopping import StopRule

CONTROL_IMAGES = 2000  # The most on which random fixations are tried.
GAMES = 10_000  # Of Catch.


class Examples(NamedTuple):
    """Images of one size, with one label each."""

    names: list[str]
    pixels: Pixels  # (n, H, W, C)
    labels: NDArray[np.int64]
    starts: NDArray[np.float32] | None = None


class Evaluation:
    """Gathers scores as the images come, so that they need not fit in memory."""

    def __init__(self, predictor: Predictor, total: int, background: str | None = None, **options: Any) -> None:
        """`total` is about how many images will come, `background` replaces the model's, and `options` go to it."""
        check_fixes(predictor.config, options.get("resize"), options.get("invert", False))
        self.predictor, self.options = predictor, options
        config = predictor.config if background is None else replace(predictor.config, background=background)
        self.scores, self.mistakes = Scores(config, flagged_classes(predictor._metadata)), Mistakes(predictor, options)
        self._budget = options.get("max_fixations") or predictor.config.fixations
        self._every = math.ceil(total / CONTROL_IMAGES)  # The control is stepped from Python, so it takes a sample.
        if reason := predictor._backend.cannot_step():
            self._every = 0
            warnings.warn(f"there is no control with random fixations: {reason}", stacklevel=2)

    def __len__(self) -> int:
        return len(self.scores)

    def add(self, examples: Examples) -> None:
        names, pixels, labels, starts = examples
        answers = self.predictor.batch(pixels, start=starts, **self.options)
        beliefs = self.predictor.batch(pixels, start=starts, **self.options | {"early_stop": False}).beliefs
        for i, label in enumerate(labels.tolist()):
            case = Case(names[i], pixels[i], (label,), start=None if starts is None else starts[i])
            self._record(Outcome(case, answers[i], beliefs[i], self._at_random(pixels[i], len(self))))

    def add_files(self, examples: Sequence[Row]) -> list[FixcoreError]:
        """Score image files, and return the errors of those that could not be read."""
        classes, failures = self.predictor.classes, []
        cases = [Case(str(one.path), one.path, tuple(map(classes.index, one.labels)), one.boxes) for one in examples]
        outcomes = ordered_map(lambda i: attempt(self._run, cases[i], i), range(len(cases)), self.predictor.threads)
        for case, outcome in zip(cases, progress(outcomes, "Scoring", len(cases)), strict=True):
            if isinstance(outcome, FixcoreError):
                failures.append(outcome if case.name in str(outcome) else FixcoreError(f"{case.name}: {outcome}"))
            else:
                self._record(outcome)
        return failures

    def report(self) -> dict[str, Any]:
        return self.scores.report() | {"mistakes": self.mistakes.worst()}

    def _record(self, outcome: Outcome) -> None:
        if not self.scores.add(outcome):
            self.mistakes.add(outcome.case, outcome.prediction)

    def _run(self, case: Case, number: int) -> Outcome:
        frame = open_frame(case.image, self.predictor.config, None, self.options.get("resize"))
        whole = stopped = self.predictor(frame, **self.options)
        if len(stopped.fixations) < self._budget:
            whole = self.predictor(frame, **self.options | {"early_stop": False})
        return Outcome(case, stopped, whole.beliefs, self._at_random(frame, number))

    def _at_random(self, frame: Frame, number: int) -> NDArray[np.float32] | None:
        """The same network's beliefs after each of some uniform fixations, if this image is in the sample."""
        if not self._every or number % self._every:
            return None
        config = self.predictor.config
        frame, _ = adapt_frame(frame, config, self.options.get("resize"), self.options.get("invert", False))
        size = np.array(frame_size(frame), np.float32)
        _, step, _ = self.predictor._backend.begin(frame, StopRule(self._budget))
        centers = np.random.default_rng(number).random((self._budget, 2), np.float32) * size
        return np.array([step(frame, center)[0] for center in centers])


def play_catch(predictor: Predictor, side: int, games: int = GAMES) -> dict[str, Any]:
    """The share of balls caught, in the same games every time."""
    game, streams = Catch(games, 0, side), [predictor.stream() for _ in range(games)]
    while not game.over:
        game.step([stream.step(frame).index for stream, frame in zip(streams, game.frames, strict=True)])
    caught = float(game.caught.mean())
    return {"games": games, "accuracy": caught, "balanced_accuracy": caught, "mean_fixations": side - 1.0}
