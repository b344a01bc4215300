"""Calibration: shifting the class head's biases so that a model raises an alarm as often as it should.

An image is flagged if its answer has one of the chosen classes. The shift lives in the weights, so every engine and
export decides alike.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fixcore import modelfile
from fixcore._utils.parallel import ordered_map
from fixcore._utils.text import progress
from fixcore.config import Config
from fixcore.datasets import Row
from fixcore.errors import FixcoreError, UsageError, attempt
from fixcore.evaluation.operating_point import SHIFTS, Rate, Trials, choose_point
from fixcore.inputs.options import points
from fixcore.predictor import Predictor
from fixcore.stopping import StopRule

_ROUNDED_TO_0, _ROUNDED_TO_1 = 1e-45, 1 - 2**-25  # What float32 probabilities of 0 and 1 are taken for.
_SUREST_SIGMOID = 14  # Beyond this logit, a float32 probability no longer tells it.


def classes_to_flag(config: Config, given: Collection[str]) -> list[str]:
    """Those that are `given`, or else all but the background."""
    names = ", ".join(config.classes)
    if not (given or config.background):
        raise UsageError(f"name the class to flag as --flag, or the background as --background: the model has {names}")
    for name in given:
        if name not in config.classes:
            raise UsageError(f"--flag must be one of {names}, not {name!r}")
        if name == config.background:
            raise UsageError(f"{name!r} is the background, which means that there is nothing to flag")
    flagged = [name for name in config.classes if name in given or not (given or name == config.background)]
    if len(flagged) == len(config.classes) and not config.multilabel:
        raise UsageError("--flag names every class, so every image would be flagged")
    return flagged


def flagged_classes(metadata: modelfile.Metadata) -> list[str]:
    """Those that the model was calibrated for, if it says."""
    point = metadata.metrics.get("operating_point")
    stored = point.get("flag") if isinstance(point, dict) else None
    return [name for name in metadata.config.classes if isinstance(stored, list) and name in stored]


def calibrate(
    predictor: Predictor, rows: Sequence[Row], flag: Sequence[str], rate: Rate, target: float
) -> tuple[dict[str, Any], list[FixcoreError]]:
    """The operating point, as a model file records it, and the errors of the images that could not be read."""
    wanted = [bool(set(row.labels) & set(flag)) for row in rows]
    if all(wanted):
        raise FixcoreError(
            f"every one of these images has {' or '.join(flag)}, so false alarms cannot be counted:"
            " add images of the background, or --flag fewer classes"
        )
    positives, negatives, failures = list[Any](), list[Any](), []
    results = ordered_map(lambda row: attempt(flags_by_shift, predictor, row.path, flag), rows, predictor.threads)
    for row, is_wanted, result in zip(rows, wanted, progress(results, "Calibrating", len(rows)), strict=True):
        if isinstance(result, FixcoreError):
            failures.append(result)
        else:
            (positives if is_wanted else negatives).append((result, row.group or row.path))
    if not (positives and negatives):
        cause = f", and not all could be read ({failures[0]})" if failures else ""
        raise FixcoreError(f"calibration needs new images both with {' or '.join(flag)} and without{cause}")
    trials = [
        Trials(np.array([flags for flags, _ in each]), [group for _, group in each]) for each in (positives, negatives)
    ]
    point = choose_point(trials[0], trials[1], rate, target)
    if predictor.config.multilabel and point["shift"] < -_SUREST_SIGMOID:
        raise FixcoreError("the model is too sure of some of its false alarms for a shift to be measured")
    return {"flag": list(flag)} | point, failures


def flags_by_shift(predictor: Predictor, image: Any, flag: Sequence[str]) -> NDArray[np.bool_]:
    """For each of `SHIFTS`, whether the image would be flagged."""
    config, chosen = predictor.config, np.isin(predictor.classes, flag)
    # Neither a move nor the learned stop heeds the class head, so one episode serves for every shift.
    rule = StopRule(config.fixations, learned=config.stop_head)
    beliefs = predictor._predict(image, points("start", None, 1), rule, resize=None, invert=False).beliefs
    probs = beliefs.astype(np.float64).clip(_ROUNDED_TO_0, _ROUNDED_TO_1)
    if config.multilabel:
        logits = np.log(probs / (1 - probs)) + SHIFTS[:, None, None] * _directions(config, flag)
        flagged = logits[..., chosen].max(axis=2) >= 0
        confidence = 1 / (1 + np.exp(-abs(logits).min(axis=2)))
    else:
        ours, others, factors = probs[:, chosen], probs[:, ~chosen], np.exp(-SHIFTS)[:, None]
        best, rival = ours.max(axis=1), factors * others.max(axis=1)
        flagged = best > rival
        confidence = np.maximum(best, rival) / (ours.sum(axis=1) + factors * others.sum(axis=1))
    stops = confidence >= (config.thresholds[: len(beliefs)] or math.inf)  # (shifts, steps)
    stops[:, -1] = True
    return flagged[np.arange(len(SHIFTS)), stops.argmax(axis=1)]


def save_calibrated(model: Path, out: Path, background: str, point: dict[str, Any]) -> None:
    metadata, weights = modelfile.load(model)
    config = replace(metadata.config, background=background)
    shifts = np.float32(point["shift"] * _directions(config, point["flag"]))
    weights["class_head.out.bias"] = weights["class_head.out.bias"] + shifts
    metrics = metadata.metrics | {"operating_point": point}
    modelfile.save(out, replace(metadata, config=config, metrics=metrics), weights)


def _directions(config: Config, flag: Sequence[str]) -> NDArray[np.float64]:
    """How each class's bias follows the shift. Sigmoids do not compete, so there the flagged classes must rise."""
    chosen = np.isin(config.classes, flag).astype(np.float64)
    if not config.multilabel:
        return chosen - 1
    if config.background and len(flag) == len(config.classes) - 1:  # It is then the very opposite of an alarm.
        chosen[config.background_index] = -1
    return chosen
