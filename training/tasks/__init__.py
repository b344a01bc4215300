"""What a model can be trained to do, by a recipe's `task.kind`."""

from fixcore.training.tasks.base import Task
from fixcore.training.tasks.catch import CatchTask
from fixcore.training.tasks.images import ImageTask
from fixcore.training.tasks.megapixel import MegapixelTask
from fixcore.training.tasks.mnist import DigitTask

TASKS: dict[str, type[Task]] = {
    "digit": DigitTask,
    "megapixel": MegapixelTask,
    "catch": CatchTask,
    "pictures": ImageTask,
}
