"""What a model can be trained to do, by a recipe's `task.kind`."""

from fixcore.training.recipe import Recipe
from fixcore.training.tasks.base import Task
from fixcore.training.tasks.catch import CatchTask
from fixcore.training.tasks.distillation import DistillationTask
from fixcore.training.tasks.images import ImageTask
from fixcore.training.tasks.megapixel import MegapixelTask
from fixcore.training.tasks.mnist import DigitTask

TASKS: dict[str, type[Task]] = {
    "digit": DigitTask,
    "megapixel": MegapixelTask,
    "catch": CatchTask,
    "pictures": ImageTask,
}


def task_for(recipe: Recipe) -> type[Task]:
    return DistillationTask if recipe.teacher.weights else TASKS[recipe.task.kind]
