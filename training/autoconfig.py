"""Choosing a recipe for a user's images: a variant of recipes/pictures.toml, with a retina to fit them."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fixcore._utils.text import counted
from fixcore.config import Config
from fixcore.training import distributed, pixel_probe, recipes
from fixcore.training.clock import Clock
from fixcore.training.data.image_folder import ImageDataset
from fixcore.training.data.sample import used_range
from fixcore.training.data.sampling import images_at_once
from fixcore.training.distortions import NO_DISTORTIONS, without_distortions
from fixcore.training.pretrained import encoder_keys
from fixcore.training.recipe import Recipe, TaskConfig
from fixcore.training.resnet_weights import find_weights
from fixcore.training.teacher import DEFAULT_TEACHER

SMALL_SIDE = 160  # Up to here a retina can take in the whole image, and no overview is needed.
PROBE_SHARE = 0.3  # Of a time limit. No distortion is tried once it has passed.
REWARD_TABLES = ("pretraining", "warmup", "policy", "rewards")  # They describe the stages that a teacher replaces.


def choose_variant(dataset: ImageDataset, keys: Mapping[str, Any], default: bool, report: Callable[[str], None]) -> str:
    """`keys` are the dotted ones that the user set. Without `default`, only they can ask for a teacher."""
    if source := keys.get("pretrained"):
        find_weights(str(source), report)
        return "pretrained"
    if teacher := keys.get("teacher.weights"):
        find_weights(str(teacher), report)
        return "teacher"
    if "teacher.weights" in keys or not default or _side(dataset) <= SMALL_SIDE:
        return ""
    for key, value in keys.items():
        if _rules_out_teacher(key, value):
            report(f"Training without a teacher, since {key} is set. That is far less accurate on photos.")
            return ""
    find_weights(DEFAULT_TEACHER, report)
    return "teacher"


def _rules_out_teacher(key: str, value: Any) -> bool:
    """Whether the setting asks for something that only training without a teacher can give."""
    if key in ("init", "task.paste"):
        return bool(value)
    if key in ("model.convs", "model.overview_convs"):
        return not value
    if key == "model.action":
        return value != "overview"
    if key == "model.encoder":
        return value != Config.encoder
    return key.partition(".")[0] in REWARD_TABLES and key != "warmup.scatter"


def plan(dataset: ImageDataset, variant: str = "", keys: Mapping[str, Any] | None = None) -> recipes.Table:
    """Without a `variant`, the size of the images decides. The teacher leaves the user's `keys` alone."""
    side, keys = _side(dataset), keys or {}
    boxes = [max(x1 - x0, y1 - y0) for sample in dataset.samples for x0, y0, x1, y1, *_ in sample.boxes]
    variant = variant or ("small" if side <= SMALL_SIDE else "")
    tables, small, pretrained = recipes.read_tables(f"pictures/{variant}"), variant == "small", variant == "pretrained"
    model = tables["model"] | {"classes": list(dataset.classes)}
    model |= encoder_keys(str(keys.get("pretrained") or tables["pretrained"])) if pretrained else _levels(dataset)
    model |= {"background": dataset.background, "multilabel": dataset.multilabel, "familiarity": True}

    if variant == "teacher":
        settled = set(keys)
        if "model.overview_pool" in keys:
            settled.add("model.overview_convs")
        tables["teacher"]["choose"] = [key for key in tables["teacher"]["choose"] if key not in settled]
    elif small:
        model["scales"] = int(np.clip(math.ceil(math.log2(side / 16)) + 1, 1, 4))
        model["size"] = int(np.clip(2 * math.ceil(side / 2 ** model["scales"]), 12, 32))
        model["max_move"] = round(0.7 * side)
    else:
        subject = float(np.median(boxes)) if boxes else side / 10  # The widest window takes it in with a margin.
        model["scales"] = int(np.clip(math.ceil(math.log2(1.25 * subject / model["size"])) + 1, 1, 4 - pretrained))
        model["overview_pool"] = 2 ** int(np.clip(round(math.log2(max(subject / 8, side / 256))), 0, 8))
    if boxes:
        tables["warmup"] |= {"guide": "position"} | ({} if small else {"share": 1.0})

    if variant != "teacher":  # Which reads only parts of the images.
        tables["batch_size"] = images_at_once(dataset.samples, tables["batch_size"])
    tables["batch_size"] = min(tables["batch_size"], max(8, len(dataset.samples) // 2))
    steps = tables.pop("epochs") * len(dataset.samples) / tables["batch_size"]
    return tables | {"model": model, "steps": int(np.clip(steps, 1500 if variant == "teacher" else 200, 30_000))}


def settle_distortions(recipe: Recipe, dataset: ImageDataset, keys: Collection[str], clock: Clock) -> Recipe:
    """Keep only the harmless ones, of those that are neither among the user's `keys` nor left to a teacher."""
    unset = {f"task.{name}" for name in NO_DISTORTIONS} - set(keys)
    if recipe.teacher.weights:
        return replace(recipe, task=without_distortions(recipe.task, unset - set(recipe.teacher.choose)))

    def has_time() -> bool:
        return clock.elapsed() < PROBE_SHARE * clock.limit

    task = distributed.on_main(lambda: pixel_probe.choose_distortions(recipe, dataset.train, unset, has_time))
    return replace(recipe, task=task)


def describe_plan(dataset: ImageDataset, recipe: Recipe) -> list[str]:
    config, counts = recipe.model, Counter(name for sample in dataset.samples for name in sample.labels)
    sizes = sorted({sample.size for sample in dataset.samples}, key=math.prod)
    span = " to ".join(dict.fromkeys(f"{width}×{height}" for width, height in (sizes[0], sizes[-1])))
    classes = ", ".join(f"{name} {counts[name]}" for name in dataset.classes[:12])
    if len(counts) > 12:
        classes += ", ..."
    boxed = [sample.labels for sample in dataset.samples if sample.boxes]
    guide = f"the boxes of {len(boxed)} images" if recipe.warmup.guide == "position" else "local contrast"
    length = f"{recipe.steps} steps" if recipe.steps else f"{recipe.epochs} epochs"
    several = ", with several labels an image" if dataset.multilabel else ""
    lines = [
        f"Images: {len(dataset.samples)} of {span}, in {len(counts)} classes ({classes}){several}.",
        f"Held out: {len(dataset.held_out)}, the last of each class. In val/, only to report: {len(dataset.val)}.",
    ]
    training = f"Training: {length}, {recipe.batch_size} images a step"
    if recipe.teacher.weights:
        helped = f" and the boxes of {len(boxed)} images" if boxed else ""
        return [*lines, f"{training}, from the teacher {recipe.teacher.weights}{helped}."]
    return [
        *lines,
        _describe_retina(config),
        _describe_distortions(recipe.task),
        f"{training}, with a warm-up on {guide}.",
    ]


def describe_choices(recipe: Recipe) -> list[str]:
    """What the teacher's cross-validation settled."""
    return [_describe_retina(recipe.model), _describe_distortions(recipe.task)]


def _describe_distortions(task: TaskConfig) -> str:
    changes: dict[str, float] = {
        "mirrored": task.mirror,
        "turned any way" if task.rotate == 180 else f"turned by up to {task.rotate:g}°": task.rotate,
        "sheared": task.shear,
        f"up to {1 + task.zoom:.3g} times larger or smaller": task.zoom,
        f"up to {task.tint:.0%} off in light": task.tint,
    }
    return f"Distortions: {', '.join(name for name, used in changes.items() if used) or 'none'}."


def _describe_retina(config: Config) -> str:
    moves = f"an overview at 1/{config.overview_pool} of the size" if config.has_overview else "what it has seen"
    retina = f"{config.size}×{config.size} at {counted(config.scales, 'scale')}"
    if config.glimpse_pool > 1:
        retina += f", from 1/{config.glimpse_pool} of the size"
    return (
        f"Retina: {retina}, {'RGB' if config.channels == 3 else 'grey'}; {config.fixations} fixations, led by {moves}."
    )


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
