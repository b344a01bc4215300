"""From the arguments of `train` to the recipes to run and their data."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from fixcore._utils.files import StrPath
from fixcore.datasets import Options
from fixcore.datasets.labelling import BACKGROUND
from fixcore.errors import FixcoreError, UsageError
from fixcore.training import autoconfig, description, distributed, recipes, updating
from fixcore.training.checkpoint import RunFolder
from fixcore.training.clock import Clock
from fixcore.training.data.image_folder import ImageDataset, open_dataset
from fixcore.training.distortions import NO_DISTORTIONS
from fixcore.training.papers import pixel_probe
from fixcore.training.photos import DEFAULT_TEACHER, planning
from fixcore.training.photos.distillation import LARGE_FOLDER
from fixcore.training.photos.survey import Survey, survey, survey_of_run
from fixcore.training.photos.task import Photos
from fixcore.training.recipe import Recipe, Teacher, lineage, load_recipe, parse_recipe
from fixcore.training.resnet_weights import find_weights


class Request(NamedTuple):
    """What the user asked for."""

    recipe: Any
    data: Any
    reading: Options
    overrides: Mapping[str, Any]
    size: str | None


class Plan(NamedTuple):
    runs: list[tuple[Recipe, RunFolder]]  # To train in turn. The last gives the model.
    data: Any


def prepare(request: Request, run: RunFolder, device: torch.device, clock: Clock) -> Plan:
    recipe, data = request.recipe, request.data
    own: recipes.Table = {}
    if _is_path(recipe) and not _is_image_folder(recipe, data):
        own = recipes.read_tables(recipe)
        if not (isinstance(task := own.get("task"), dict) and task.get("kind") == "pictures"):
            return _plan_for_recipe(request, run)
        if data is None:
            raise UsageError(f"recipe {recipe} is for your own images: give their folder as the data")
    elif recipe is not None and data is not None:
        raise UsageError("give the images either in the recipe's place or as the data, and not both")
    elif recipe is not None:
        data = recipe

    large = run.child(LARGE_FOLDER)
    begun = run
    if large.recipe and not run.recipe:
        if request.size == "large":
            raise FixcoreError(f"cannot resume {run.path}: it was not trained with --size large")
        begun, request = large, request._replace(size="small")
    data = Path(data) if _is_path(data) else data
    dataset = open_dataset(data, clock, request.reading, held_out=set(begun.data.get("held_out", ())))
    chosen, keys = _recipe_for_images(request, own, dataset, run, clock)
    if chosen.init:
        dataset.classes, dataset.background = chosen.model.classes, chosen.model.background
    if not chosen.is_for_photos:
        if not run.recipe and not chosen.init:
            free = {f"task.{name}" for name in NO_DISTORTIONS} - set(keys)
            chosen = distributed.on_main(partial(pixel_probe.with_harmless_distortions, chosen, dataset.train, free))
        for line in description.describe_images(dataset, chosen) + description.describe_choices(chosen):
            clock.report(line)
        return Plan([(chosen, run)], dataset)

    for line in description.describe_images(dataset, chosen):
        clock.report(line)
    dataset.freeze()  # The candidates are places in the photos, which must stay where they are.
    found = None
    if large.recipe and not run.recipe:
        chosen = planning.settle(chosen, survey_of_run(large.recipe, large.task_state()), dataset)
    elif chosen.init:
        if not run.recipe:
            found = distributed.on_main(partial(_survey_of_new_classes, chosen, keys, dataset, device, clock))
    elif not run.recipe or (chosen.is_distilled and not large.recipe):
        found = distributed.on_main(partial(survey, chosen, dataset, device, clock))
        chosen = chosen if run.recipe else planning.settle(chosen, found, dataset)
        for name in {dataset.classes[i] for i in found.featureless} - {chosen.model.background}:
            clock.report(
                f"The teacher knows {name} only by the lack of the other classes."
                f" If it means that there is nothing to find, train with --background {shlex.quote(name)}."
            )
    dataset.classes, dataset.background = chosen.model.classes, chosen.model.background
    for line in description.describe_choices(chosen):
        clock.report(line)
    runs = [(chosen, run)]
    if chosen.is_distilled:
        large.check_data(dataset)
        runs.insert(0, (large.recipe or planning.large_recipe(chosen, dataset), large))
    return Plan(runs, Photos(dataset, found))


def _survey_of_new_classes(
    recipe: Recipe, keys: Mapping[str, Any], dataset: ImageDataset, device: torch.device, clock: Clock
) -> Survey | None:
    """An update needs a teacher only to find new classes that have no boxes."""
    earlier = updating.open_earlier(recipe.init)
    its_own = earlier.recipe.get("pretrained") or earlier.recipe.get("teacher", {}).get("weights")
    teacher = keys.get("teacher.weights", its_own or DEFAULT_TEACHER)
    located = {*earlier.config.classes, *(name for sample in dataset.train for name in sample.boxed_labels)}
    if not teacher or set(dataset.classes) - {recipe.model.background} <= located:
        return None
    find_weights(teacher, clock.report)
    found = survey(replace(recipe, init="", teacher=Teacher(teacher)), dataset, device, clock)
    return found._replace(featureless=())


def _plan_for_recipe(request: Request, run: RunFolder) -> Plan:
    """A recipe that starts from another one trains that first, in the folder init."""
    if request.reading != Options() or request.size or not (request.data is None or _is_path(request.data)):
        raise UsageError(f"recipe {request.recipe} makes its own images: for your images, give them in its place")
    runs: list[tuple[Recipe, RunFolder]] = []
    for recipe in reversed(lineage(load_recipe(request.recipe, request.overrides))):
        runs.insert(0, (recipe, runs[0][1].child("init") if runs else run))
    return Plan(runs, request.data)


def _recipe_for_images(
    request: Request, own: recipes.Table, dataset: ImageDataset, run: RunFolder, clock: Clock
) -> tuple[Recipe, dict[str, Any]]:
    """The user's `own` tables and overrides, laid over the plan for these images. Also the keys that the user set."""
    overrides, variant = request.overrides, ""
    if own and os.fspath(request.recipe) in recipes.bundled_recipes():  # It asks for the plan as it is.
        own, variant = {}, os.fspath(request.recipe).partition("/")[2]
    keys = dict(recipes.flatten(own)) | dict(recipes.flatten(overrides))
    if keys.get("init"):  # Its teacher only surveys, and is no part of its recipe.
        overrides = {**overrides, "teacher.weights": ""}
    if run.recipe:  # What was chosen for a run stays, even if an image has since come or gone.
        tables = asdict(run.recipe)
    elif init := str(keys.get("init", "")):
        if not init.lower().endswith(".safetensors"):
            raise UsageError("for your own images, init must be a .safetensors file")
        known = updating.acquaintance(earlier := updating.open_earlier(init), dataset)
        updating.hold_out_unseen(dataset, known)
        tables = updating.plan(earlier, dataset, names_background=bool(request.reading.background))
        for line in updating.describe(earlier, dataset, known):
            clock.report(line)
    else:  # The main process chooses, since only it may have reached the network.
        choose = partial(autoconfig.choose_variant, dataset, keys, request.size, variant, clock.report)
        tables = autoconfig.plan(dataset, distributed.on_main(choose), keys)
    run.check_data(dataset)
    tables = recipes.merge(tables, own)
    if ("epochs" in own or "epochs" in overrides) and "steps" not in own:
        del tables["steps"]
    if isinstance(model := tables["model"], dict):  # More fixations bring a longer cache with them.
        fixations = overrides.get("model.fixations", model["fixations"])
        if isinstance(fixations, int) and isinstance(model["cache_length"], int):
            model["cache_length"] = max(model["cache_length"], fixations)
    chosen = parse_recipe(tables, overrides, "the recipe for these images")
    if run.recipe and "teacher.choose" in keys:  # The user's own list, whose keys have since been settled.
        stored = dict(recipes.flatten(asdict(run.recipe)))
        settled = {key: stored[key] for key in (*chosen.teacher.choose, "teacher.choose") if key in stored}
        chosen = parse_recipe(asdict(chosen), settled, "the recipe for these images")
    _check(chosen, request, dataset, run)
    return chosen, keys


def _check(recipe: Recipe, request: Request, dataset: ImageDataset, run: RunFolder) -> None:
    config = recipe.model
    classes = [dataset.classes, (*dataset.classes, BACKGROUND)] if run.recipe or recipe.init else [dataset.classes]
    is_reordered = recipe.init and set(config.classes) in map(set, classes)
    if not (config.classes in classes or is_reordered) or config.multilabel != dataset.multilabel:
        if run.recipe:
            raise FixcoreError(f"cannot resume {run.path}: its classes were {', '.join(run.recipe.model.classes)}")
        raise UsageError("model.classes and model.multilabel come from the images, and cannot be set")
    gained = len(config.classes) > len(dataset.classes)
    if run.recipe and request.reading.background and dataset.background != ("" if gained else config.background):
        raise FixcoreError(f"cannot resume {run.path}: its background was {config.background or 'no class'}")
    if request.size and request.size != ("large" if recipe.pretrained else "small"):
        if run.recipe:
            raise FixcoreError(f"cannot resume {run.path}: it was not trained with --size {request.size}")
        if recipe.init:
            raise UsageError(f"an update keeps the size of its model, and that of {recipe.init} is not {request.size}")
    if recipe.task.kind != "pictures":
        raise UsageError(f"task.kind {recipe.task.kind!r} is not for your own images")


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_image_folder(path: StrPath, data: Any) -> bool:
    """A bundled recipe's name means the recipe, even where a folder has that name, but "pictures" needs data."""
    if os.fspath(path) in recipes.bundled_recipes() and (os.fspath(path) != "pictures" or data is not None):
        return False
    return os.path.isdir(path)  # noqa: PTH112 (Path.is_dir raises on some bad names)
