"""From the arguments of `train` to the recipes to run and their data."""

import os
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from fixcore._utils.files import StrPath
from fixcore.datasets import Options
from fixcore.errors import FixcoreError, UsageError
from fixcore.training import distributed, recipes
from fixcore.training.autoconfig import choose_variant, describe_plan, plan, settle_distortions
from fixcore.training.checkpoint import RunFolder
from fixcore.training.clock import Clock
from fixcore.training.data.image_folder import open_dataset
from fixcore.training.recipe import Recipe, lineage, load_recipe, parse_recipe
from fixcore.training.tasks import TASKS


def prepare(
    recipe: Any, data: Any, reading: Options, overrides: Mapping[str, Any], run: RunFolder, clock: Clock
) -> tuple[list[Recipe], Any]:
    own: recipes.Table = {}
    if _is_path(recipe) and not _is_image_folder(recipe, data):
        own = recipes.read_tables(recipe)
        if not (isinstance(task := own.get("task"), dict) and _takes_images(task.get("kind"))):
            if reading != Options() or not (data is None or _is_path(data)):
                raise UsageError(f"recipe {recipe} makes its own images: for your images, give them in its place")
            return lineage(load_recipe(recipe, overrides)), data
        if data is None:
            raise UsageError(f"recipe {recipe} is for your own images: give their folder as the data")
    elif recipe is not None and data is not None:
        raise UsageError("give the images either in the recipe's place or as the data, and not both")
    elif recipe is not None:
        data = recipe

    held_out, used = set(run.data.get("held_out", ())), set(run.data.get("used", ()))
    # A checkpoint that does not list the images that it used may have used any, so all are read.
    limit = Clock(report=clock.report) if run.recipe and not used else clock
    data = Path(data) if _is_path(data) else data
    dataset = open_dataset(data, clock.report, reading, held_out=held_out, used=used, clock=limit)
    run.check_data(dataset)
    variant = ""
    if own and os.fspath(recipe) in recipes.bundled_recipes():  # It asks for the plan as it is.
        own, variant = {}, os.fspath(recipe).partition("/")[2]
    keys = dict(recipes.flatten(own)) | dict(recipes.flatten(overrides))
    if not run.recipe:  # The main process chooses, since only it may have reached the network.
        variant = distributed.on_main(partial(choose_variant, dataset, keys, not variant, clock.report)) or variant
    # What was chosen for a run stays, even if an image has since come or gone.
    tables = recipes.merge(asdict(run.recipe) if run.recipe else plan(dataset, variant, keys), own)
    if ("epochs" in own or "epochs" in overrides) and "steps" not in own:
        del tables["steps"]
    if isinstance(model := tables["model"], dict):  # More fixations bring a longer cache with them.
        fixations = overrides.get("model.fixations", model["fixations"])
        if isinstance(fixations, int) and isinstance(model["cache_length"], int):
            model["cache_length"] = max(model["cache_length"], fixations)
    chosen = parse_recipe(tables, overrides, "the recipe for these images")
    if run.recipe and chosen.teacher.choose:  # The user's own list, whose keys the teacher has since settled.
        keys = dict(recipes.flatten(asdict(run.recipe)))
        settled = {key: keys[key] for key in (*chosen.teacher.choose, "teacher.choose") if key in keys}
        chosen = parse_recipe(asdict(chosen), settled, "the recipe for these images")
    if (chosen.model.classes, chosen.model.multilabel) != (dataset.classes, dataset.multilabel):
        if run.recipe:
            raise FixcoreError(f"cannot resume {run.path}: its classes were {', '.join(run.recipe.model.classes)}")
        raise UsageError("model.classes and model.multilabel come from the images, and cannot be set")
    if run.recipe and reading.background and dataset.background != chosen.model.background:
        raise FixcoreError(f"cannot resume {run.path}: its background was {chosen.model.background or 'no class'}")
    if not _takes_images(chosen.task.kind):
        raise UsageError(f"task.kind {chosen.task.kind!r} is not for your own images")
    if chosen.init and not chosen.init_is_file:
        raise UsageError("for your own images, init must be a .safetensors file")
    if not run.recipe:
        chosen = settle_distortions(chosen, dataset, keys, clock)
    for line in describe_plan(dataset, chosen):
        clock.report(line)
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
