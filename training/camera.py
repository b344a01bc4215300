"""Fitting the tests that tell a failing camera's images from sound ones, by one rule for any data.

Each failure is imitated on the training images, and a logistic regression learns to tell the two apart. Its limit lies
beyond the sound images that it was not fitted on. A failure that leaves the images as they might be anyway, such as
grey where some are grey already, so gets a test that hardly ever fires.
"""

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fixcore import camera
from fixcore.camera import CONTRAST, FIRST_COLOUR
from fixcore.config import STATISTICS, CameraTest, Config
from fixcore.io.pixels import white_level
from fixcore.io.sources import ImageSource, read_thumbnail
from fixcore.kernels import _native
from fixcore.training.camera_failures import FAILURES, Failure

Floats = NDArray[np.floating[Any]]

EXAMPLES = 1000  # The images that are enough.
IMITATED_EXAMPLES, IMITATED_PIXELS = 130, 3e7  # Imitation is slow: it takes this many, or as many as have these pixels.
FEWEST_EXAMPLES = 4
SMALLEST_THUMBNAIL = 8  # A side.
FOLDS = 5
OUTLIERS = 0.01  # The share of the training images that may fail some test, so that a few odd ones disarm none.
LEAST_GAIN = 0.05  # Each of those must hide this share of a failure's cases.
SWAP_OUTLIERS = 0.01  # The share that may seem to have red and blue swapped.
MARGIN = 0.2  # From the last sound image to a limit, in spreads of their scores.
FEW = 40  # The margin grows by FEW / scenes, since few scenes show little of what is sound.
LEAST_ODDS = 1.0  # No limit is below this logarithm of the odds of a failure.
RIDGE, SWAP_RIDGE = 3.0, 0.01
LEAST_SPREAD = 0.05  # Of a statistic. Smaller differences may come from how a file was decoded.
BLANK = CameraTest("is blank", (0.0,) * CONTRAST + (-1.0,), round(math.log(255), 4))  # It varies by half a grey level.
SWAPPED = "has red and blue swapped, as in BGR"


def fit_camera_tests(
    images: Iterable[tuple[ImageSource, Hashable]], config: Config, every: int = 1
) -> tuple[CameraTest, ...]:
    """From images with their classes, in the order of their files. Too few or too small ones give no tests.

    The failures are imitated on one image in `every`. All of them set the limits.
    """
    failures = [failure for failure in FAILURES if config.channels == 3 or not failure.in_colour]
    rng, measured, labels = np.random.default_rng(0), list[Floats](), []
    for source, label in images:
        if min(source.size) >= SMALLEST_THUMBNAIL * camera.block_side(config):
            measured.append(_measure(source, config, () if len(measured) % every else failures, rng))
            labels.append(label)
    if len(measured) < FEWEST_EXAMPLES * every:
        return ()
    sound, folds = np.array([each[0] for each in measured], np.float64), _folds(labels)
    failed = np.array([each[1:] for each in measured[::every]], np.float64).swapaxes(0, 1)

    tests = _failure_tests(sound[:, :FIRST_COLOUR], failed[..., :FIRST_COLOUR], every, failures, folds)
    if config.channels == 3:
        tests.append(_swap_test(sound[:, FIRST_COLOUR:], folds))
    if (-sound[:, CONTRAST] <= BLANK.limit).all():
        tests.append(BLANK)
    return tuple(tests)


def _measure(source: ImageSource, config: Config, failures: Sequence[Failure], rng: np.random.Generator) -> Floats:
    """(1 + failures, STATISTICS): of the image as it is, and then under each failure."""
    block, (gain, colour) = camera.block_side(config), camera.settings(config)
    columns, rows = (side // block for side in source.size)
    pixels = read_thumbnail(source, block)[:rows, :columns]
    pixels = np.broadcast_to(pixels.astype(np.float32) * (gain / white_level(pixels)), (rows, columns, 3)).copy()
    statistics = np.empty((1 + len(failures), STATISTICS))
    statistics[0] = _native.camera_statistics(pixels[None], 1, (1.0, colour))
    for i, failure in enumerate(failures, start=1):
        spoiled = failure.imitate(pixels, block, rng).clip(0, 1)
        statistics[i] = _native.camera_statistics(spoiled[None], 1, (1.0, colour))
    return statistics


def _folds(labels: Sequence[Hashable]) -> list[NDArray[np.bool_]]:
    """Runs of each class's files, since neighbours are often frames of one scene."""
    numbers = np.zeros(len(labels), int)
    for shift, name in enumerate(dict.fromkeys(labels)):
        members = [i for i, label in enumerate(labels) if label == name]
        numbers[members] = (np.arange(len(members)) * FOLDS // len(members) + shift) % FOLDS
    return [numbers == number for number in np.unique(numbers)]


def _failure_tests(
    sound: Floats, failed: Floats, every: int, failures: Sequence[Failure], folds: list[NDArray[np.bool_]]
) -> list[CameraTest]:
    """From the (images, any) statistics of sound images, and the (failures, images / every, any) of failed ones."""
    originals, fitted = sound[::every], []
    unseen, caught = (np.zeros((len(each), len(failures))) for each in (sound, originals))  # Each failure's log-odds.
    for i, spoiled in enumerate(failed):
        for fold in folds:
            weights, bias = _discriminant(originals[~fold[::every]], spoiled[~fold[::every]])
            unseen[fold, i] = sound[fold] @ weights + bias
        fitted.append(_discriminant(originals, spoiled))
        caught[:, i] = spoiled @ fitted[i][0] + fitted[i][1]

    few = FEW / _scenes(sound)
    limits = _limits(unseen, caught, margins=(MARGIN + few) * _spread(unseen) + few)
    return [
        _test(failure.symptom, weights, limit - bias)
        for failure, (weights, bias), limit in zip(failures, fitted, limits, strict=True)
    ]


def _limits(sound: Floats, failed: Floats, margins: Floats) -> Floats:
    """From (images, tests) scores: each test's limit, past all sound images but the few that hide the most failures."""

    def limits_without(images: Sequence[int]) -> Floats:
        return np.maximum(np.delete(sound, images, axis=0).max(axis=0) + margins, LEAST_ODDS)

    def caught_without(images: Sequence[int]) -> float:
        return np.count_nonzero(failed > limits_without(images)) / len(failed)

    outliers: list[int] = []
    while spare := round(OUTLIERS * len(sound)) - len(outliers):
        choices = []  # Odd images come in runs, so each choice is a test's highest few.
        for scores in sound.T:
            highest = [image for image in np.argsort(-scores).tolist() if image not in outliers]
            choices += [highest[:count] for count in range(1, spare + 1)]
        before = caught_without(outliers)
        gains = [(caught_without(outliers + choice) - before) / len(choice) for choice in choices]
        if max(gains) < LEAST_GAIN:
            break
        outliers += choices[int(np.argmax(gains))]
    return limits_without(outliers)


def _scenes(sound: Floats) -> float:
    """About how many images are independent: runs of frames of one scene correlate each file with the next."""
    standard = (sound - sound.mean(axis=0)) / (sound.std(axis=0) + 1e-6)
    return len(sound) * (1 - float(np.clip(np.mean(standard[1:] * standard[:-1]), 0, 0.9)))


def _swap_test(colours: Floats, folds: list[NDArray[np.bool_]]) -> CameraTest:
    """Swapping red and blue only changes the sign of these statistics, so it need not be imitated."""

    def fit(sound: Floats) -> Floats:
        return _logistic(-sound, SWAP_RIDGE * (np.square(sound).sum(axis=1).mean() + 1))

    unseen = np.zeros(len(colours))
    for fold in folds:
        unseen[fold] = colours[fold] @ fit(colours[~fold])
    limit = float(np.quantile(unseen, 1 - SWAP_OUTLIERS) + FEW / len(colours) * _spread(unseen))
    return _test(SWAPPED, np.concatenate([np.zeros(FIRST_COLOUR), fit(colours)]), max(limit, 0) + FEW / len(colours))


def _discriminant(sound: Floats, failed: Floats) -> tuple[Floats, float]:
    """The weights and the bias of the log-odds that an image has failed."""
    centre, scale = (sound.mean(axis=0) + failed.mean(axis=0)) / 2, np.hypot(sound.std(axis=0), LEAST_SPREAD)
    signed = np.column_stack([(np.vstack([sound, failed]) - centre) / scale, np.ones(2 * len(sound))])
    signed[: len(sound)] *= -1
    found = _logistic(signed, np.append(np.full(len(scale), RIDGE), 0.01))  # The bias is all but free.
    weights = found[:-1] / scale
    return weights, float(found[-1] - weights @ centre)


def _logistic(signed: Floats, penalty: Floats | float) -> Floats:
    """Ridge logistic regression by Newton's method. The rows of the negative class come with their sign changed."""
    weights = np.zeros(signed.shape[1])
    for _ in range(12):
        wrong = (1 - np.tanh(signed @ weights / 2)) / 2
        hessian = (signed.T * wrong * (1 - wrong)) @ signed + penalty * np.eye(len(weights))
        weights += np.linalg.solve(hessian, signed.T @ wrong - penalty * weights)
    return weights


def _spread(scores: Floats) -> Floats:
    """From the median to the ninth decile."""
    return np.quantile(scores, 0.9, axis=0) - np.median(scores, axis=0)


def _test(symptom: str, weights: Floats, limit: float) -> CameraTest:
    return CameraTest(symptom, tuple(weights.round(4).tolist()), round(float(limit), 4))
