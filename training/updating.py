"""Going on from an earlier model: its recipe for new images, which of them it has seen, and old beside new."""

import math
import tempfile
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from fixcore import modelfile
from fixcore._utils.text import counted
from fixcore.config import RECORDED
from fixcore.datasets.labelling import BACKGROUND
from fixcore.errors import FixcoreError
from fixcore.evaluation import unseen
from fixcore.evaluation.metrics import balance
from fixcore.modelfile import Metadata
from fixcore.nn import Model
from fixcore.predictor import Predictor
from fixcore.training import autoconfig, recipes
from fixcore.training.data import splits
from fixcore.training.data.image_folder import ImageDataset
from fixcore.training.data.sample import Sample
from fixcore.training.distortions import NO_DISTORTIONS

STEP_SHARE, RATE_SHARE = 0.2, 0.5  # Of those of a new model.


def open_earlier(init: str) -> Metadata:
    return modelfile.load(modelfile.resolve(init))[0]


def plan(earlier: Metadata, dataset: ImageDataset, names_background: bool) -> recipes.Table:
    """The tables of a short run that keeps the earlier model's network, retina and distortions."""
    config = earlier.config
    variant = "small" if not config.has_overview else "large" if config.per_scale else ""
    tables = autoconfig.schedule(dataset, variant)
    tables["steps"] = math.ceil(STEP_SHARE * tables["steps"])
    tables["optimizer"]["rate"] *= RATE_SHARE
    tables["teacher"] = {"choose": ["model.fixations"] if variant == "large" else []}
    if variant == "large":  # It is not read again, but says that the encoder is to be fine-tuned gently.
        tables["pretrained"] = earlier.recipe.get("pretrained") or tables["pretrained"]
    elif variant == "small":  # It knows where to look already.
        tables |= {"warmup": {"share": 0.0}, "episode": min(tables["episode"], config.cache_length)}
    task = earlier.recipe.get("task", {})
    tables["task"] |= {name: task.get(name, off) for name, off in NO_DISTORTIONS.items()}

    convs = tuple(replace(node, dtype="float32") for node in config.convs)
    model = asdict(replace(config, convs=convs, thresholds=(), stop_head=False, familiarity=True, detection_head=False))
    model = {key: value for key, value in model.items() if key not in RECORDED}
    return tables | {"model": model | _labels(earlier, dataset, names_background)}


def _labels(earlier: Metadata, dataset: ImageDataset, names_background: bool) -> dict[str, Any]:
    """The old classes keep their indices, which a program in C or ONNX may rely on."""
    config, classes, background = earlier.config, list(dataset.classes), dataset.background
    if not (background or names_background) and config.background in classes:
        background = config.background
    elif dataset.gains_background:
        classes, background = [*classes, BACKGROUND], BACKGROUND
    if missing := [name for name in config.classes if name not in classes]:
        fix = "add images of every class that it has"
        if missing == [BACKGROUND]:
            fix = "pass boxes for every class as --annotations, or add images of the background"
        raise FixcoreError(f"the model to update would forget {', '.join(map(repr, missing))}: {fix}")
    classes = list(dict.fromkeys([*config.classes, *classes]))
    return {"classes": classes, "background": background} | autoconfig.multilabel_keys(dataset)


def acquaintance(earlier: Metadata, dataset: ImageDataset) -> dict[Sample, unseen.Acquaintance]:
    samples = dataset.samples + dataset.val
    paths = [sample.read() for sample in samples] if dataset.folder else []
    images = [(sample.fingerprint, sample.labels) for sample in samples]
    return dict(zip(samples, unseen.recognise_images(images, paths, earlier), strict=True))


def hold_out_unseen(dataset: ImageDataset, known: dict[Sample, unseen.Acquaintance]) -> None:
    """Hold out what the earlier model held out, and the last of the new images. Groups go whole, or not at all."""
    groups = defaultdict(list)
    for sample in dataset.samples:
        groups[sample.group or sample].append(sample)
    held, fresh = list[Sample](), list[list[Sample]]()
    for members in groups.values():
        kinds = {known[sample] for sample in members}
        if kinds == {"new"}:
            fresh.append(members)
        elif not kinds & set(unseen.LEARNED):
            held += members

    # A few new images are likely to be the model's mistakes, and are worth more to learn from.
    share, covered = splits.held_out_share(len(dataset.samples)), {sample.labels for sample in held}
    room = Counter[tuple[str, ...]]()
    for labels, count in Counter(sample.labels for members in fresh for sample in members).items():
        room[labels] = math.floor(share * count) if labels in covered else math.ceil(share * count)
    for members in reversed(fresh):
        if (needed := Counter(sample.labels for sample in members)) <= room:
            held, room = held + members, room - needed
    dataset.train, dataset.held_out = splits.hold_out(dataset.samples, dataset.classes, {one.id for one in held})


def describe(earlier: Metadata, dataset: ImageDataset, known: dict[Sample, unseen.Acquaintance]) -> list[str]:
    before, here = (
        len(unseen.record_of(earlier).get("trained", ())),
        sum(kind in unseen.LEARNED for kind in known.values()),
    )
    new, kept = (sum(known[sample] == "new" for sample in part) for part in (dataset.train, dataset.held_out))
    lines = [f"Update: {counted(new, 'new image')} to learn from, {kept:,} to hold out, and {here:,} learned before."]
    if not before:
        lines = ["Warning: the model to update does not record its images, so the comparison may flatter it."]
    elif 2 * here < before:
        lines.append(f"Warning: it learned from {before:,}. Add the missing ones, or it may forget them unnoticed.")
    if "operating_point" in earlier.metrics:
        lines.append("Warning: it is compared as it was calibrated, and the new model will need calibrating again.")
    return lines


def compare(init: str, model: Model, dataset: ImageDataset, known: dict[Sample, unseen.Acquaintance]) -> dict[str, Any]:
    """Both models' balanced accuracy on the images that neither learned from, and whose classes both have."""
    figures: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as folder:
        modelfile.save(file := Path(folder, "model.safetensors"), Metadata(model.config), model.weights())
        old, new = Predictor(init), Predictor(file)
    groups = {sample.group for sample, kind in known.items() if kind in unseen.LEARNED} - {""}
    for split, samples in {"held_out": dataset.held_out, "test": dataset.val}.items():
        fair = [one for one in samples if known[one] not in unseen.LEARNED and one.group not in groups]
        if fair := [one for one in fair if set(one.labels) <= set(old.classes) and one.source_if_readable()]:
            figures[split] = {"images": len(fair), "before": _score(old, fair), "after": _score(new, fair)}

    if "held_out" not in figures:
        warnings.warn("no held-out image is new to both models, so they were not compared on those", stacklevel=1)
    for split, own in figures.items():
        if own["after"] < own["before"]:
            warnings.warn(
                f"the new model is worse than the one that it updates: {own['after']:.1%} against {own['before']:.1%}"
                f" on {counted(own['images'], 'image')} {'that were held out' if split == 'held_out' else 'of val/'}",
                stacklevel=1,
            )
    return figures


def _score(predictor: Predictor, samples: Sequence[Sample]) -> float:
    """Every set of labels counts alike."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "this image is unlike")
        answers = (predictor(sample.source()) for sample in samples)
        right = [
            set(answer.labels or [answer.label]) == set(one.labels)
            for answer, one in zip(answers, samples, strict=True)
        ]
    _, kinds = np.unique(["|".join(sample.labels) for sample in samples], return_inverse=True)
    return round(float(np.average(right, weights=balance(kinds))), 4)
