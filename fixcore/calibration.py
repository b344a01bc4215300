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
from fixcore._utils.text import counted, progress, say
from fixcore.config import Config
from fixcore.errors import FixcoreError, UsageError
from fixcore.evaluation import check_classes, recorded
from fixcore.evaluation.scores import Flags
from fixcore.inputs import points
from fixcore.io.dataset import Dataset, Example
from fixcore.metrics import exact_interval
from fixcore.predictor import Predictor
from fixcore.stopping import StopRule

SHIFTS = np.arange(-40, 40, 1 / 64)  # In logits. The more, the more is flagged.


def unseen_examples(dataset: Dataset, metadata: modelfile.Metadata) -> list[Example]:
    """Images that the model did not learn from. val/ is left for the final test, unless there is nothing else."""
    examples, trained = dataset.train, recorded(dataset.train, metadata, "trained")
    if dataset.has_splits and not (trained or recorded(examples, metadata, "held_out")):
        if not dataset.val:
            raise FixcoreError(
                f"the model may have learned from the train/ of {dataset.folder}, and there is no val/:"
                " name a folder of images that it has not seen"
            )
        say("Calibrating on val/, as the model may have learned from train/. Test the result on other images.")
        examples, trained = dataset.val, recorded(dataset.val, metadata, "trained")
    elif not (isinstance(record := metadata.metrics.get("data"), dict) and record.get("trained")):
        warnings.warn(
            "this model does not record which images it learned from: if these are among them, it will flag fewer"
            " new ones than is stated",
            stacklevel=2,
        )
    unseen = [example for example in examples if example.path not in trained]
    if not unseen:
        raise FixcoreError(f"the model learned from every image in {dataset.folder}: give it some that it has not seen")
    if trained:
        say(f"Left out: {counted(len(trained), 'image')} that the model learned from. That leaves {len(unseen):,}.")
    check_classes(dataset.folder, unseen, metadata.config.classes)
    return unseen


def calibrate(
    predictor: Predictor, examples: Sequence[Example], recall: float, background: str
) -> tuple[dict[str, Any], list[FixcoreError]]:
    """The operating point, as a model file records it, and the errors of the images that could not be read."""

    def flags_of(example: Example) -> Flags | FixcoreError:
        try:
            return flags_by_shift(predictor, example.path, background)
        except FixcoreError as error:
            return error

    positives, negatives, failures = list[Flags](), list[Flags](), []
    results = progress(ordered_map(flags_of, examples, predictor.threads), "Calibrating", len(examples))
    for example, result in zip(examples, results, strict=True):
        if isinstance(result, FixcoreError):
            failures.append(result)
        else:
            (negatives if example.labels == (background,) else positives).append(result)
    if not (positives and negatives):
        cause = f", and not all could be read ({failures[0]})" if failures else ""
        raise FixcoreError(f"calibration needs new images both of {background!r} and of other classes{cause}")
    return choose_point(np.array(positives), np.array(negatives), recall), failures


def flags_by_shift(predictor: Predictor, image: Any, background: str) -> Flags:
    """For each of `SHIFTS`, whether the image would be flagged."""
    config = replace(predictor.config, background=background)
    # Neither a move nor the learned stop heeds the class head, so one episode serves for every shift.
    rule = StopRule(config.fixations, learned=config.stop_head)
    beliefs = predictor._predict(image, points("start", None, 1), rule, resize=False, invert=False).beliefs
    subjects = np.array([name != config.background for name in config.classes])
    probs = beliefs.astype(np.float64).clip(1e-45, 1 - 2**-25)
    if config.multilabel:
        logits = np.log(probs / (1 - probs)) + SHIFTS[:, None, None] * _directions(config)
        flagged, confidence = logits[..., subjects].max(axis=2) >= 0, 1 / (1 + np.exp(-abs(logits).min(axis=2)))
    else:
        nothing, best = probs[:, ~subjects].T * np.exp(-SHIFTS)[:, None], probs[:, subjects].max(axis=1)
        flagged, confidence = best > nothing, np.maximum(best, nothing) / (nothing + probs[:, subjects].sum(axis=1))
    own = StopRule.of(config, config.fixations)
    thresholds = [own.threshold(step) for step in range(len(beliefs) - 1)]
    stops = confidence >= [*(math.inf if threshold is None else threshold for threshold in thresholds), 0]
    return flagged[np.arange(len(SHIFTS)), stops.argmax(axis=1)]


def choose_point(positives: Flags, negatives: Flags, recall: float) -> dict[str, Any]:
    """From the (images, shifts) flags of the images that should be flagged, and of those that should not."""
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
    chosen = (least + min(onsets[onsets > least], default=min(least + 64, len(SHIFTS)))) // 2
    return {
        "target_recall": recall,
        "promised_recall": rank / (count + 1),
        "shift": float(SHIFTS[chosen]),
        "recall": _rate(positives[:, chosen]),
        "false_alarms": _rate(negatives[:, chosen]),
    }


def background_of(config: Config, given: str | None) -> str:
    if not (background := given or config.background):
        raise UsageError(f"this model records no background: name one of {', '.join(config.classes)} as --background")
    if background not in config.classes:
        raise UsageError(f"--background must be one of {', '.join(config.classes)}, not {background!r}")
    if config.multilabel and background != config.background:
        raise UsageError("a model with several labels keeps the background that it was trained with")
    return background


def save_calibrated(model: Path, out: Path, background: str, point: dict[str, Any]) -> None:
    metadata, weights = modelfile.load(model)
    config = replace(metadata.config, background=background)
    weights["class_head.out.bias"] = weights["class_head.out.bias"] + np.float32(point["shift"] * _directions(config))
    modelfile.save(
        out, replace(metadata, config=config, metrics=metadata.metrics | {"operating_point": point}), weights
    )


def _directions(config: Config) -> NDArray[np.float64]:
    """How each class's bias follows the shift. Sigmoids do not compete, so there the other classes must rise too."""
    return np.array([-1.0 if name == config.background else float(config.multilabel) for name in config.classes])


def _rate(flags: Flags) -> dict[str, Any]:
    hits = int(flags.sum())
    return {"flagged": hits, "images": len(flags), "interval": exact_interval(hits, len(flags))}
