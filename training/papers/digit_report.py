"""Scoring a predictor on the test scenes of the task on digits that it was trained for."""

from typing import Any

from fixcore._utils.files import StrPath
from fixcore._utils.schema import parse
from fixcore.errors import FixcoreError
from fixcore.evaluation import Evaluation, Examples
from fixcore.predictor import Predictor
from fixcore.training.data.batch import FixedSet, chunks
from fixcore.training.papers.digits import DigitTask
from fixcore.training.recipe import TaskConfig
from fixcore.training.task_kinds import TASKS


def evaluate(predictor: Predictor, data: StrPath | None = None, **options: Any) -> dict[str, Any]:
    """`options` go to `Predictor.batch`."""
    return on_digits(predictor, data, **options).report()


def on_digits(predictor: Predictor, data: StrPath | None, **options: Any) -> Evaluation:
    if "task" not in predictor._metadata.recipe:
        raise FixcoreError("this model does not record the task that it was trained on")
    scenes = scenes_to_report(parse(TaskConfig, predictor._metadata.recipe["task"], "task"), data)
    evaluation = Evaluation(predictor, len(scenes.labels), **options)
    for part in chunks(scenes):
        names = [f"test image {len(evaluation) + i}" for i in range(len(part.labels))]
        starts = None if predictor.config.start_token else part.starts.numpy()
        evaluation.add(Examples(names, part.images.movedim(1, 3).numpy(), part.labels.numpy(), starts))
    return evaluation


def scenes_to_report(task: TaskConfig, data: StrPath | None) -> FixedSet:
    if not issubclass(kind := TASKS[task.kind], DigitTask):
        raise FixcoreError("this model was not trained on digits")
    return kind.test_set(task, data)
