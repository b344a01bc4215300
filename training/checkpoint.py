"""A run's folder: its checkpoint, its log of metrics, and in the end its model."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from fixcore._utils.files import write_files, writing
from fixcore._utils.schema import parse
from fixcore.errors import FixcoreError, describe
from fixcore.training.recipe import Recipe
from fixcore.training.tasks.base import Task


@dataclass
class Progress:
    """How far a run is. With the recipe's seed, this fixes the schedule and the random numbers."""

    step: int = 0
    share: float = 0.0  # Of the schedule, from 0 to 1.
    seconds: float = 0.0
    minutes: float | None = None  # The limit.
    best_score: float = 0.0
    best_step: int = 0
    best: dict[str, Tensor] = field(default_factory=dict)  # The task's state at that step.


class RunFolder:
    def __init__(self, path: Path, resume: bool) -> None:
        """Nothing is overwritten: a folder that holds a run can only be resumed."""
        self.path = path
        self.model_file = path / "model.safetensors"
        self.checkpoint_file = path / "checkpoint.pt"
        self.log_file = path / "metrics.jsonl"
        self.progress = Progress()
        self.recipe: Recipe | None = None  # That of the run to resume, if there is one.
        if resume and self.checkpoint_file.exists():
            with self._resuming():
                self._saved = _upgrade(torch.load(self.checkpoint_file, map_location="cpu", weights_only=True))
                self.recipe, self.progress = parse(Recipe, self._saved["recipe"]), Progress(**self._saved["progress"])
            return
        for file in (self.checkpoint_file, self.model_file, self.log_file):
            if file.exists():
                fix = "pass --resume to continue it, or choose" if file is self.checkpoint_file else "choose"
                raise FixcoreError(f"{path} already holds a run ({file.name}): {fix} another folder")

    def check_recipe(self, recipe: Recipe) -> None:
        before, now = (dict(_flatten(asdict(one))) for one in (self.recipe or recipe, recipe))
        if changes := [f"{key} = {before.get(key)}" for key in before | now if before.get(key) != now.get(key)]:
            with self._resuming():
                raise FixcoreError(f"the recipe has changed: it had {'; '.join(changes)}")

    def save(self, task: Task, optimizers: list[Optimizer]) -> None:
        buffer = io.BytesIO()
        state = {"task": task.state_dict(), "optimizers": [each.state_dict() for each in optimizers]}
        state |= {"recipe": asdict(task.recipe), "progress": vars(self.progress)}
        torch.save(state | {"log_bytes": self.log_file.stat().st_size if self.log_file.exists() else 0}, buffer)
        write_files({self.checkpoint_file: buffer.getvalue()})

    def restore(self, task: Task, optimizers: list[Optimizer]) -> None:
        with self._resuming():
            task.load_state_dict(self._saved["task"])
            for optimizer, saved in zip(optimizers, self._saved["optimizers"], strict=True):
                optimizer.load_state_dict(saved)

    def log(self, record: dict[str, Any]) -> None:
        with writing(self.log_file), self.log_file.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")

    def rewind_log(self) -> None:
        """Drop the steps after the checkpoint, which are about to be logged again."""
        if self.log_file.exists():
            write_files({self.log_file: self.log_file.read_bytes()[: self._saved["log_bytes"]]})

    @contextmanager
    def _resuming(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # A damaged file can make the unpickler raise almost anything.
            raise FixcoreError(f"cannot resume from {self.checkpoint_file}: {describe(error)[:200]}") from error


def _upgrade(state: dict[str, Any]) -> dict[str, Any]:
    """An earlier release saved the model's tensors rather than the task's."""
    if "model" in state:
        state["task"], state["progress"]["best"] = (
            {f"model.{name}": tensor for name, tensor in state.get(key, {}).items()} for key in ("model", "best")
        )
    return state


def _flatten(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        yield from _flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]
