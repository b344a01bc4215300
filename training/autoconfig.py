"""Choosing a recipe for a user's images: a variant of recipes/pictures.toml, with a retina to fit them."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fixcore.config import VISIT_COST
from fixcore.errors import UsageError
from fixcore.training import recipes
from fixcore.training.data.image_folder import ImageDataset
from fixcore.training.data.sample import used_range
from fixcore.training.distortions import NO_DISTORTIONS
from fixcore.training.photos import DEFAULT_TEACHER
from fixcore.training.pretrained import encoder_keys
from fixcore.training.resnet_weights import find_weights

SMALL_SIDE = 160  # Up to here a retina can take in the whole image, and no overview is needed.
REWARD_KEYS = ("pretraining.", "warmup.", "policy.", "rewards.", "task.paste")  # Of the route for small images.
ENCODER_KEYS = ("model.convs", "model.encoder")
STEPS = {"large": (700, 10_000), "teacher": (1500, 20_000), "": (1500, 20_000), "small": (200, 30_000)}  # Their bounds.


def choose_variant(
    dataset: ImageDataset, keys: Mapping[str, Any], size: str | None, named: str, report: Callable[[str], None]
) -> str:
    """`keys` are the dotted ones that the user set, and `named` is the variant that they asked for, if any."""
    teacher = keys.get("teacher.weights", keys.get("pretrained") or DEFAULT_TEACHER)
    asked = size or keys.get("teacher.weights") or keys.get("pretrained") or named in ("large", "teacher")
    if named == "small" or (_side(dataset) <= SMALL_SIDE and not asked):
        return "small"
    if keys.get("model.action", "overview") != "overview" and not asked:
        return "small"
    if unused := [key for key in keys if key.startswith(REWARD_KEYS)]:
        report(f"{', '.join(unused)} will have no effect: photos are not learned from rewards.")
    own_encoder = any(key in keys for key in ENCODER_KEYS)
    if keys.get("pretrained") and size != "small":
        return "large"
    if size == "large" and (own_encoder or not teacher):
        raise UsageError("a large model's encoder is the teacher: it goes with no other encoder or --teacher none")
    if not teacher:
        return ""
    find_weights(str(teacher), report)
    return "teacher" if size == "small" or own_encoder or (named == "teacher" and not size) else "large"


def plan(dataset: ImageDataset, variant: str, keys: Mapping[str, Any] | None = None) -> recipes.Table:
    """The tables of a variant, fitted to the images. None of the user's `keys` is left open."""
    tables, keys = schedule(dataset, variant), keys or {}
    model = tables["model"] | {"classes": list(dataset.classes), "background": dataset.background}
    model |= multilabel_keys(dataset) | {"familiarity": True}
    if variant == "large":
        source = str(keys.get("pretrained") or keys.get("teacher.weights", DEFAULT_TEACHER))
        tables["pretrained"], tables["teacher"]["weights"] = source, source
        model |= encoder_keys(source, dataset.samples)
    else:
        model |= _levels(dataset)

    settled = set(keys)
    if "model.overview_pool" in keys:
        settled.add("model.overview_convs")
    tables["teacher"]["choose"] = [key for key in tables["teacher"]["choose"] if key not in settled]
    if variant != "small" and "teacher.choose" in keys:  # A distortion that is not tried is not used.
        tables["task"] |= {
            name: off for name, off in NO_DISTORTIONS.items() if f"task.{name}" not in keys["teacher.choose"]
        }
    if variant == "small":
        side = _side(dataset)
        model["scales"] = int(np.clip(math.ceil(math.log2(side / 16)) + 1, 1, 4))
        model["size"] = int(np.clip(2 * math.ceil(side / 2 ** model["scales"]), 12, 32))
        model["max_move"] = round(0.7 * side)
        if any(sample.boxes for sample in dataset.samples):
            tables["warmup"]["guide"] = "position"
    return tables | {"model": model}


def schedule(dataset: ImageDataset, variant: str) -> recipes.Table:
    """The tables of a variant, with the steps and the batches for so many images."""
    tables = recipes.read_tables(f"pictures/{variant}")
    tables["batch_size"] = min(tables["batch_size"], max(8, len(dataset.samples) // 2))
    steps = tables.pop("epochs") * len(dataset.samples) / tables["batch_size"]
    return tables | {"steps": int(np.clip(steps, *STEPS[variant]))}


def multilabel_keys(dataset: ImageDataset) -> dict[str, Any]:
    """Each of several labels may show in a place of its own, so no place may take up the others' fixations."""
    return {"multilabel": True, "revisit_cost": VISIT_COST} if dataset.multilabel else {"multilabel": False}


def _side(dataset: ImageDataset) -> float:
    return float(np.median([max(sample.size) for sample in dataset.samples]))


def _levels(dataset: ImageDataset) -> dict[str, Any]:
    """The colours to train in, and their mean and deviation."""
    dots = [sample.dots for sample in dataset.samples[:: len(dataset.samples) // 5000 + 1]]
    pixels = np.concatenate([np.broadcast_to(each, (len(each), 3)) for each in dots], dtype=np.float64)
    channels = 3 if any(sample.coloured for sample in dataset.samples) else 1
    # Sparse images have a tiny deviation, so it has a floor. That is lower for those that use little of their range.
    black, span = used_range(dataset.samples)
    mean, std = pixels.mean(axis=0)[:channels], pixels.std(axis=0)[:channels].clip(0.2 * span)
    decimals = 3 - math.ceil(math.log10(span))
    levels = {"channels": channels, "mean": mean.round(decimals).tolist(), "std": std.round(decimals).tolist()}
    if black > 0:  # Beside a narrow band of greys, a black border would drown all else.
        levels["padding_mode"] = "edge"
    return levels
