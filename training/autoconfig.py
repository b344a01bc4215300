"""Choosing a recipe for a user's images: a variant of recipes/pictures.toml, with a retina to fit them."""

import math
from collections import Counter
from typing import Any

import numpy as np

from fixcore.training import recipes
from fixcore.training.data.image_folder import ImageDataset
from fixcore.training.recipe import Recipe
from fixcore.training.tasks.images import hold_out, pictures_at_once

SMALL_SIDE = 160  # Up to here a retina can take in the whole image, and no overview is needed.
IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


def plan(album: ImageDataset, variant: str = "") -> recipes.Table:
    """Without a `variant`, the size of the images decides."""
    side = float(np.median([max(picture.size) for picture in album.train]))
    boxes = [max(x1 - x0, y1 - y0) for picture in album.train for x0, y0, x1, y1 in picture.boxes]
    variant = variant or ("small" if side <= SMALL_SIDE else "")
    tables, small, pretrained = recipes.read_tables(f"pictures/{variant}"), variant == "small", variant == "pretrained"
    model = tables["model"] | {"classes": list(album.classes)} | (IMAGENET if pretrained else _levels(album))

    if small:
        model["scales"] = int(np.clip(math.ceil(math.log2(side / 16)) + 1, 1, 4))
        model["size"] = int(np.clip(2 * math.ceil(side / 2 ** model["scales"]), 12, 32))
        model["max_move"] = round(0.7 * side)
    else:
        subject = float(np.median(boxes)) if boxes else side / 10  # The widest window takes it in with a margin.
        model["scales"] = int(np.clip(math.ceil(math.log2(1.25 * subject / model["size"])) + 1, 1, 4 - pretrained))
        model["overview_pool"] = 2 ** int(np.clip(round(math.log2(max(subject / 8, side / 256))), 0, 8))
    if boxes:
        tables["warmup"] |= {"guide": "position"} | ({} if small else {"share": 1.0})

    tables["batch_size"] = min(pictures_at_once(album.train, tables["batch_size"]), max(8, len(album.train) // 2))
    steps = tables.pop("epochs") * len(album.train) / tables["batch_size"]
    return tables | {"model": model, "steps": int(np.clip(steps, 200, 30_000))}


def describe_plan(album: ImageDataset, recipe: Recipe) -> list[str]:
    config, counts = recipe.model, Counter(picture.label for picture in album.train)
    sizes = sorted({picture.size for picture in album.train}, key=math.prod)
    span = " to ".join(dict.fromkeys(f"{width}×{height}" for width, height in (sizes[0], sizes[-1])))
    classes = ", ".join(f"{name} {counts[name]}" for name in album.classes[:12]) + ", ..." * (len(counts) > 12)
    boxed = Counter(picture.label for picture in album.train if picture.boxes)
    guide = f"the boxes of {boxed.total()} images" if recipe.warmup.guide == "position" else "local contrast"
    if boxed and config.has_overview and (bare := [name for name in album.classes if name not in boxed]):
        guide += f"; there is nothing to find in {', '.join(bare)}"
    moves = f"an overview at 1/{config.overview_pool} of the size" if config.has_overview else "what it has seen"
    retina = f"{config.size}×{config.size} at {config.scales} scale{'s' * (config.scales > 1)}"
    length = f"{recipe.steps} steps" if recipe.steps else f"{recipe.epochs} epochs"
    return [
        f"Images: {len(album.train)} of {span}, in {len(counts)} classes ({classes}).",
        f"Held out: {len(hold_out(album)[1])}, the last of each class. In val/, only to report: {len(album.val)}.",
        f"Retina: {retina}, {'RGB' if config.channels == 3 else 'grey'}; {config.fixations} fixations, led by {moves}.",
        f"Training: {length}, {recipe.batch_size} images a step, with a warm-up on {guide}.",
    ]


def _levels(album: ImageDataset) -> dict[str, Any]:
    """The colours to train in, and their mean and deviation."""
    samples = [picture.sample for picture in album.train[:: len(album.train) // 5000 + 1]]
    pixels = np.concatenate([np.broadcast_to(sample, (len(sample), 3)) for sample in samples])
    channels = 3 if any(picture.coloured for picture in album.train) else 1
    # Sparse images have a tiny deviation, so it has a floor. That is lower for those that use little of their range.
    floor = 0.2 * np.clip(2 * pixels.max(), 0.01, 1)
    mean, std = pixels.mean(axis=0)[:channels], pixels.std(axis=0)[:channels].clip(floor)
    return {"channels": channels, "mean": mean.round(3).tolist(), "std": std.round(3).tolist()}
