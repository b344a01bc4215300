"""From a survey to the recipes to train: a large model's, and perhaps that of a small one after it."""

import math
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from fixcore.datasets.labelling import BACKGROUND
from fixcore.training import autoconfig, recipes
from fixcore.training.data.image_folder import ImageDataset
from fixcore.training.photos import scale
from fixcore.training.photos.head import LEARNED
from fixcore.training.photos.survey import SCALE, SIZE, Survey
from fixcore.training.recipe import Recipe, parse_recipe

FAINT_BOX = 6  # In pixels of a small model's overview.
MOST_POOL = 256


def settle(recipe: Recipe, survey: Survey, dataset: ImageDataset) -> Recipe:
    """With the keys that were left open. The budget of fixations stays so until the model is trained."""
    chosen, free = dict(survey.chosen), recipe.teacher.choose
    factor, wide = chosen[SCALE], chosen[SIZE] == scale.WIDE
    if recipe.pretrained:
        chosen["model.overview_pool"] = 2 * factor
    else:
        faint = not wide and "model.overview_pool" in free and _is_faint(survey, dataset)
        chosen |= {
            "model.scales": 2 if wide else 1,
            "model.overview_pool": min(factor * (2 if faint else 4), MOST_POOL),
        }
        if faint:  # One more layer keeps the size of its cells.
            first = {"channels": 8, "kernel": 3, "stride": 2}
            chosen["model.overview_convs"] = [first, *map(asdict, recipe.model.overview_convs)]
    keys: dict[str, Any] = {key: value for key, value in chosen.items() if key in free}
    if dataset.gains_background:
        keys |= {"model.classes": [*dataset.classes, BACKGROUND], "model.background": BACKGROUND}
    keys["teacher.choose"] = [key for key in free if key not in chosen]
    return parse_recipe(asdict(recipe), keys, "the recipe for these images")


def large_recipe(small: Recipe, dataset: ImageDataset) -> Recipe:
    """That of the model from which this one is distilled."""
    config, tables = small.model, autoconfig.plan(dataset, "large", {"teacher.weights": small.teacher.weights})
    keys = {f"model.{key}": getattr(config, key) for key in ("classes", "background", "glimpse_pool")}
    keys |= {SIZE: scale.WIDE if config.scales > 1 else scale.NARROW, "model.overview_pool": 2 * config.glimpse_pool}
    steps = small.steps or math.ceil(small.epochs * len(dataset.train) / small.batch_size)
    keys |= {"steps": min(tables["steps"], steps), "batch_size": min(tables["batch_size"], small.batch_size)}
    keys["teacher.choose"] = ["model.fixations"]
    recipes.override(tables, keys)
    large = parse_recipe(tables, None, "the recipe of the large model")
    return replace(large, task=small.task, optimizer=small.optimizer, seed=small.seed, precision=small.precision)


def _is_faint(survey: Survey, dataset: ImageDataset) -> bool:
    """Whether the subject would be lost in an overview at a quarter of the glimpses' scale."""
    factor, skills = survey.chosen[SCALE], survey.skills
    if sides := [max(box.x1 - box.x0, box.y1 - box.y0) for sample in dataset.train for box in sample.boxes]:
        return bool(np.median(sides) < FAINT_BOX * 4 * factor)
    if skills.get(factor, 0) <= LEARNED:
        return False
    return (
        factor < scale.first_factor(scale.median_area(dataset.train)) or skills.get(2 * factor, 1) < skills[factor] / 2
    )
