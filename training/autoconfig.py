"""Choosing a recipe for a user's images: a variant of recipes/pictures.toml, with a retina to fit them."""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from fixcore.config import Config
from fixcore.errors import FixcoreError
from fixcore.training import recipes
from fixcore.training.data.image_folder import ImageDataset
from fixcore.training.data.sampling import images_at_once
from fixcore.training.pretrained import IMAGENET, find_weights
from fixcore.training.recipe import Recipe
from fixcore.training.teacher import DEFAULT_TEACHER

SMALL_SIDE = 160  # Up to here a retina can take in the whole image, and no overview is needed.
# Keys that only mean something without a teacher. Whoever sets one gets none, unless they name one too.
UNTAUGHT = (
    "init",
    "pretrained",
    "pretraining",
    "warmup",
    "policy",
    "rewards",
    "task.paste",
    "model.action",
    "model.encoder",
)


def choose_variant(dataset: ImageDataset, keys: Mapping[str, Any], default: bool, report: Callable[[str], None]) -> str:
    """`keys` are the dotted ones that the user set. Without `default`, only they can ask for a teacher."""
    if keys.get("pretrained"):
        return "pretrained"
    if teacher := keys.get("teacher.weights"):
        find_weights(str(teacher), report)
        return "teacher"
    if "teacher.weights" in keys or not default or _side(dataset) <= SMALL_SIDE:
        return ""
    untaught = [key for key in keys for other in UNTAUGHT if f"{key}.".startswith(f"{other}.")]
    untaught += [key for key in ("model.convs", "model.overview_convs") if not keys.get(key, True)]
    if untaught:
        report(f"Training without a teacher, since {untaught[0]} is set. That is far less accurate on photos.")
        return ""
    try:
        find_weights(DEFAULT_TEACHER, report)
    except FixcoreError as error:
        warnings.warn(f"training without a teacher, which is far less accurate on photos: {error}", stacklevel=1)
        return ""
    return "teacher"


def plan(dataset: ImageDataset, variant: str = "", keys: Collection[str] = ()) -> recipes.Table:
    """Without a `variant`, the size of the images decides. The teacher leaves the user's `keys` alone."""
    side = _side(dataset)
    boxes = [max(x1 - x0, y1 - y0) for sample in dataset.samples for x0, y0, x1, y1, *_ in sample.boxes]
    variant = variant or ("small" if side <= SMALL_SIDE else "")
    tables, small, pretrained = recipes.read_tables(f"pictures/{variant}"), variant == "small", variant == "pretrained"
    model = tables["model"] | {"classes": list(dataset.classes)} | (IMAGENET if pretrained else _levels(dataset))
    model |= {"background": dataset.background, "multilabel": dataset.multilabel, "familiarity": True}

    if variant == "teacher":
        settled = {*keys, *["model.background"] * (bool(dataset.background) or dataset.multilabel)}
        settled |= {"model.overview_convs"} if "model.overview_pool" in keys else set()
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


def describe_plan(dataset: ImageDataset, recipe: Recipe) -> list[str]:
    config, counts = recipe.model, Counter(name for sample in dataset.samples for name in sample.labels)
    sizes = sorted({sample.size for sample in dataset.samples}, key=math.prod)
    span = " to ".join(dict.fromkeys(f"{width}×{height}" for width, height in (sizes[0], sizes[-1])))
    classes = ", ".join(f"{name} {counts[name]}" for name in dataset.classes[:12]) + ", ..." * (len(counts) > 12)
    boxed = [sample.labels for sample in dataset.samples if sample.boxes]
    guide = f"the boxes of {len(boxed)} images" if recipe.warmup.guide == "position" else "local contrast"
    if (
        boxed
        and config.has_overview
        and (bare := [name for name in dataset.classes if all(name not in own for own in boxed)])
    ):
        guide += f"; there is nothing to find in {', '.join(bare)}"
    length = f"{recipe.steps} steps" if recipe.steps else f"{recipe.epochs} epochs"
    several = ", with several labels an image" * dataset.multilabel
    lines = [
        f"Images: {len(dataset.samples)} of {span}, in {len(counts)} classes ({classes}){several}.",
        f"Held out: {len(dataset.held_out)}, the last of each class. In val/, only to report: {len(dataset.val)}.",
    ]
    training = f"Training: {length}, {recipe.batch_size} images a step"
    if recipe.teacher.weights:
        helped = f" and the boxes of {len(boxed)} images" * bool(boxed)
        return [*lines, f"{training}, from the teacher {recipe.teacher.weights}{helped}."]
    return [*lines, _describe_retina(config), f"{training}, with a warm-up on {guide}."]


def describe_choices(recipe: Recipe) -> list[str]:
    """What the teacher's cross-validation settled."""
    config, task = recipe.model, recipe.task
    changes: dict[str, float] = {"mirrored": task.mirror, "turned any way": task.rotate == 180}
    changes |= {
        f"up to {1 + task.zoom:.2g} times larger or smaller": task.zoom,
        f"up to {task.tint:.0%} off in light": task.tint,
    }
    return [
        f"Background: {config.background}." if config.background else "No class is a background.",
        _describe_retina(config),
        f"Distortions: {', '.join(name for name, used in changes.items() if used) or 'none'}.",
    ]


def _describe_retina(config: Config) -> str:
    moves = f"an overview at 1/{config.overview_pool} of the size" if config.has_overview else "what it has seen"
    retina = f"{config.size}×{config.size} at {config.scales} scale{'s' * (config.scales > 1)}"
    retina += f", from 1/{config.glimpse_pool} of the size" * (config.glimpse_pool > 1)
    return (
        f"Retina: {retina}, {'RGB' if config.channels == 3 else 'grey'}; {config.fixations} fixations, led by {moves}."
    )


def _side(dataset: ImageDataset) -> float:
    return float(np.median([max(sample.size) for sample in dataset.samples]))


def _levels(dataset: ImageDataset) -> dict[str, Any]:
    """The colours to train in, and their mean and deviation."""
    dots = [sample.dots for sample in dataset.samples[:: len(dataset.samples) // 5000 + 1]]
    pixels = np.concatenate([np.broadcast_to(each, (len(each), 3)) for each in dots])
    channels = 3 if any(sample.coloured for sample in dataset.samples) else 1
    # Sparse images have a tiny deviation, so it has a floor. That is lower for those that use little of their range.
    floor = 0.2 * np.clip(2 * pixels.max(), 0.01, 1)
    mean, std = pixels.mean(axis=0)[:channels], pixels.std(axis=0)[:channels].clip(floor)
    return {"channels": channels, "mean": mean.round(3).tolist(), "std": std.round(3).tolist()}
