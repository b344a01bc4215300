"""From the arguments of `train` to the recipes to run and their data."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fixcore._utils.files import StrPath
from fixcore._utils.text import say
from fixcore.errors import UsageError
from fixcore.training import recipes
from fixcore.training.autoconfig import describe_plan, plan
from fixcore.training.data.image_folder import open_dataset
from fixcore.training.recipe import Recipe, lineage, load_recipe, parse_recipe
from fixcore.training.tasks import TASKS


def prepare(
    recipe: Any, data: Any, boxes: StrPath | None, overrides: Mapping[str, Any], quiet: bool
) -> tuple[list[Recipe], Any]:
    own: recipes.Table = {}
    if _is_path(recipe) and not _is_image_folder(recipe, data):
        own = recipes.read_tables(recipe)
        if not (isinstance(task := own.get("task"), dict) and _takes_images(task.get("kind"))):
            if boxes or not (data is None or _is_path(data)):
                raise UsageError(f"recipe {recipe} makes its own images: for your images, give them in its place")
            return lineage(load_recipe(recipe, overrides)), data
        if data is None:
            raise UsageError(f"recipe {recipe} is for your own images: give their folder as the data")
    elif recipe is not None and data is not None:
        raise UsageError("give the images either in the recipe's place or as the data, and not both")
    elif recipe is not None:
        data = recipe

    report = (lambda text: None) if quiet else say
    dataset = open_dataset(Path(data) if _is_path(data) else data, report, Path(boxes) if boxes else None)
    variant = "pretrained" if overrides.get("pretrained", own.get("pretrained")) else ""
    if own and os.fspath(recipe) in recipes.bundled_recipes():  # It asks for the plan as it is.
        own, variant = {}, variant or os.fspath(recipe).partition("/")[2]
    tables = recipes.merge(plan(dataset, variant), own)
    if ("epochs" in own or "epochs" in overrides) and "steps" not in own:
        del tables["steps"]
    if isinstance(model := tables["model"], dict):  # More fixations bring a longer cache with them.
        fixations = overrides.get("model.fixations", model["fixations"])
        if isinstance(fixations, int) and isinstance(model["cache_length"], int):
            model["cache_length"] = max(model["cache_length"], fixations)
    chosen = parse_recipe(tables, overrides, "the recipe for these images")
    if chosen.model.classes != dataset.classes or not _takes_images(chosen.task.kind):
        raise UsageError("model.classes and task.kind come from the images, and cannot be set")
    if chosen.init and not chosen.init_is_file:
        raise UsageError("for your own images, init must be a .safetensors file")
    for line in describe_plan(dataset, chosen):
        report(line)
    return [chosen], dataset


def _takes_images(kind: object) -> bool:
    return any(name == kind and task.own_images for name, task in TASKS.items())


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_image_folder(path: StrPath, data: Any) -> bool:
    """A bundled recipe's name means the recipe, even where a folder has that name, but "pictures" needs data."""
    if os.fspath(path) in recipes.bundled_recipes() and (os.fspath(path) != "pictures" or data is not None):
        return False
    return os.path.isdir(path)  # noqa: PTH112 (Path.is_dir raises on some bad names)
