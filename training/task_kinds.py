"""What a model can be trained to do, by a recipe's `task.kind`."""

from fixcore.training.papers.catch import CatchTask
from fixcore.training.papers.digits import DigitTask
from fixcore.training.papers.megapixel import MegapixelTask
from fixcore.training.papers.small_images import SmallImageTask
from fixcore.training.photos.distillation import DistillationTask
from fixcore.training.photos.task import PhotoTask
from fixcore.training.recipe import Recipe
from fixcore.training.task import Task

TASKS: dict[str, type[Task]] = {
    "digit": DigitTask,
    "megapixel": MegapixelTask,
    "catch": CatchTask,
    "pictures": SmallImageTask,
}


def task_for(recipe: Recipe) -> type[Task]:
    if recipe.is_for_photos:
        return DistillationTask if recipe.is_distilled else PhotoTask
    return TASKS[recipe.task.kind]
