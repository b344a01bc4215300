"""Choosing a recipe for a user's images: a variant of recipes/pictures.toml, with a retina to fit them."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fixcore._utils.text import counted
from fixcore.errors import UsageError
from fixcore.training import recipes
from fixcore.training.data.image_folder import ImageDataset
from fixcore.training.data.sample import used_range
from fixcore.training.distortions import NO_DISTORTIONS
from fixcore.training.photos import DEFAULT_TEACHER
from fixcore.training.pretrained import encoder_keys
from fixcore.training.recipe import Recipe, TaskConfig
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
    model |= {"multilabel": dataset.multilabel, "familiarity": True}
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


def describe_images(dataset: ImageDataset, recipe: Recipe) -> list[str]:
    counts = Counter(name for sample in dataset.samples for name in sample.labels)
    sizes = sorted({sample.size for sample in dataset.samples}, key=math.prod)
    span = " to ".join(dict.fromkeys(f"{width}×{height}" for width, height in (sizes[0], sizes[-1])))
    classes = ", ".join(f"{name} {counts[name]}" for name in dataset.classes[:12])
    if len(counts) > 12:
        classes += ", ..."
    several = ", with several labels an image" if dataset.multilabel else ""
    length = f"{recipe.steps} steps" if recipe.steps else f"{recipe.epochs} epochs"
    return [
        f"Images: {len(dataset.samples)} of {span}, in {len(counts)} classes ({classes}){several}.",
        f"Held out: {len(dataset.held_out)}, the last of each class. In val/, only to report: {len(dataset.val)}.",
        f"Training: {length}, {recipe.batch_size} images a step, {_describe_guide(dataset, recipe)}.",
    ]


def describe_choices(recipe: Recipe) -> list[str]:
    return [_describe_retina(recipe), _describe_distortions(recipe.task)]


def _describe_guide(dataset: ImageDataset, recipe: Recipe) -> str:
    boxed = sum(bool(sample.boxes) for sample in dataset.samples)
    boxes = f"the boxes of {boxed} images"
    if recipe.init:
        return f"from the model {recipe.init}{f' and {boxes}' if boxed else ''}"
    if not recipe.is_for_photos:
        return f"with a warm-up on {boxes if recipe.warmup.guide == 'position' else 'local contrast'}"
    if not recipe.teacher.weights:
        return f"from {boxes if boxed else 'the labels alone'}, without a teacher"
    through = ", through a large model that is trained first" if recipe.is_distilled else ""
    return f"from the teacher {recipe.teacher.weights}{f' and {boxes}' if boxed else ''}{through}"


def _describe_distortions(task: TaskConfig) -> str:
    changes: dict[str, float] = {
        "mirrored": task.mirror,
        "turned any way" if task.rotate == 180 else f"turned by up to {task.rotate:g}°": task.rotate,
        "sheared": task.shear,
        f"up to {1 + task.zoom:.3g} times larger or smaller": task.zoom,
        f"up to {task.tint:.0%} off in light": task.tint,
    }
    return f"Distortions: {', '.join(name for name, used in changes.items() if used) or 'none'}."


def _describe_retina(recipe: Recipe) -> str:
    config = recipe.model
    moves = f"an overview at 1/{config.overview_pool} of the size" if config.has_overview else "what it has seen"
    retina = f"{config.size}×{config.size} at {counted(config.scales, 'scale')}"
    if config.glimpse_pool > 1:
        retina += f", from 1/{config.glimpse_pool} of the size"
    budget = f"up to {config.fixations}" if "model.fixations" in recipe.teacher.choose else config.fixations
    return f"Retina: {retina}, {'RGB' if config.channels == 3 else 'grey'}; {budget} fixations, led by {moves}."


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
