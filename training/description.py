"""What training says of a user's images, and of the recipe that it chose for them."""

import math
from collections import Counter

from fixcore._utils.text import counted
from fixcore.training.data.image_folder import ImageDataset
from fixcore.training.recipe import Recipe, TaskConfig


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
