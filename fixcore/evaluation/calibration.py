"""An operating point: the shift of the class head's biases at which a model flags enough of the images that matter.

An image is flagged if its answer is not the background. Each image has a least shift from which on it is flagged,
early stopping included. Those of n images and of a new one are exchangeable, so at the k-th smallest of the n, the new
one is flagged with a probability of at least k / (n + 1). This is split conformal prediction.
"""

import math
import warnings
from collections.abc import Sequence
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
from fixcore.errors import FixcoreError, attempt
from fixcore.evaluation.metrics import exact_interval
from fixcore.evaluation.scores import Flags
from fixcore.inputs.options import points
from fixcore.predictor import Predictor
from fixcore.stopping import StopRule

_PER_LOGIT = 64  # The shifts that are tried.
SHIFTS = np.arange(-40, 40, 1 / _PER_LOGIT)  # In logits. A larger shift flags more images.
_ROUNDED_TO_0, _ROUNDED_TO_1 = 1e-45, 1 - 2**-25  # What float32 probabilities of 0 and 1 are taken for.


def calibrate(
    predictor: Predictor, rows: Sequence[Row], recall: float, background: str
) -> tuple[dict[str, Any], list[FixcoreError]]:
    """The operating point, as a model file records it, and the errors of the images that could not be read."""
    positives, negatives, failures = list[Flags](), list[Flags](), []
    results = ordered_map(lambda row: attempt(flags_by_shift, predictor, row.path, background), rows, predictor.threads)
    for row, result in zip(rows, progress(results, "Calibrating", len(rows)), strict=True):
        if isinstance(result, FixcoreError):
            failures.append(result)
        else:
            (negatives if row.labels == (background,) else positives).append(result)
    if not (positives and negatives):
        cause = f", and not all could be read ({failures[0]})" if failures else ""
        raise FixcoreError(f"calibration needs new images both of {background!r} and of other classes{cause}")
    return choose_point(np.array(positives), np.array(negatives), recall), failures


def flags_by_shift(predictor: Predictor, image: Any, background: str) -> Flags:
    """For each of `SHIFTS`, whether the image would be flagged."""
    config = replace(predictor.config, background=background)
    # Neither a move nor the learned stop heeds the class head, so one episode serves for every shift.
    rule = StopRule(config.fixations, learned=config.stop_head)
    beliefs = predictor._predict(image, points("start", None, 1), rule, resize=None, invert=False).beliefs
    subjects = np.array([name != config.background for name in config.classes])
    probs = beliefs.astype(np.float64).clip(_ROUNDED_TO_0, _ROUNDED_TO_1)
    if config.multilabel:
        logits = np.log(probs / (1 - probs)) + SHIFTS[:, None, None] * _directions(config)
        flagged = logits[..., subjects].max(axis=2) >= 0
        confidence = 1 / (1 + np.exp(-abs(logits).min(axis=2)))
    else:
        nothing, best = probs[:, ~subjects].T * np.exp(-SHIFTS)[:, None], probs[:, subjects].max(axis=1)
        flagged = best > nothing
        confidence = np.maximum(best, nothing) / (nothing + probs[:, subjects].sum(axis=1))
    stops = confidence >= (config.thresholds[: len(beliefs)] or math.inf)  # (shifts, steps)
    stops[:, -1] = True
    return flagged[np.arange(len(SHIFTS)), stops.argmax(axis=1)]


def choose_point(positives: Flags, negatives: Flags, recall: float) -> dict[str, Any]:
    """The operating point for a recall, from the (images, shifts) flags of the positive and the negative images."""
    count, needed = len(positives), math.ceil(round((len(positives) + 1) * recall, 9))
    if needed > count:
        warnings.warn(
            f"a recall of {recall:.4g} can be promised only from {math.ceil(round(recall / (1 - recall), 9)):,} images"
            f" that are not background, and there are {count:,}: flagging them all promises {count / (count + 1):.3f}",
            stacklevel=2,
        )
    rank = min(needed, count)
    # For each image, the index of the shift from which on it is always flagged.
    onsets = np.logical_or.accumulate(~np.vstack([positives, negatives])[:, ::-1], axis=1).sum(axis=1)
    least = int(np.sort(onsets[:count])[rank - 1])
    if least == len(SHIFTS):
        raise FixcoreError(
            "no shift makes the model flag that many of these images: it is certain that they are background"
        )
    # Going half way to the next image's onset flags more new images, and none of these.
    chosen = (least + min(onsets[onsets > least], default=min(least + _PER_LOGIT, len(SHIFTS)))) // 2
    return {
        "target_recall": recall,
        "promised_recall": rank / (count + 1),
        "shift": float(SHIFTS[chosen]),
        "recall": _rate(positives[:, chosen]),
        "false_alarms": _rate(negatives[:, chosen]),
    }


def save_calibrated(model: Path, out: Path, background: str, point: dict[str, Any]) -> None:
    metadata, weights = modelfile.load(model)
    config = replace(metadata.config, background=background)
    weights["class_head.out.bias"] = weights["class_head.out.bias"] + np.float32(point["shift"] * _directions(config))
    metrics = metadata.metrics | {"operating_point": point}
    modelfile.save(out, replace(metadata, config=config, metrics=metrics), weights)


def _directions(config: Config) -> NDArray[np.float64]:
    """How each class's bias follows the shift. Sigmoids do not compete, so there the other classes must rise too."""
    return np.array([-1.0 if name == config.background else float(config.multilabel) for name in config.classes])


def _rate(flags: Flags) -> dict[str, Any]:
    hits = int(flags.sum())
    return {"flagged": hits, "images": len(flags), "interval": exact_interval(hits, len(flags))}
