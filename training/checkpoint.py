"""A run's folder: its checkpoint, its log of metrics, and in the end its model."""

import io
import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from torch import Tensor
from torch.optim import Optimizer

from fixcore._utils.files import write_files, writing
from fixcore._utils.schema import parse
from fixcore.errors import FixcoreError, describe
from fixcore.migration import migrate_name, migrate_recipe
from fixcore.training.data.image_folder import ImageDataset
from fixcore.training.photos.norms import fold_norms
from fixcore.training.recipe import Recipe
from fixcore.training.recipes import flatten
from fixcore.training.task import Task

SHEET_FILE = "evidence.png"


@dataclass
class Progress:
    """How far a run is. With the recipe's seed, this fixes the schedule and the random numbers."""

    step: int = 0
    share: float = 0.0  # Of the schedule, from 0 to 1.
    seconds: float = 0.0
    minutes: float | None = None  # The limit.
    pace: float = 0.0  # Seconds a step.
    best_score: float = 0.0
    best_step: int = 0
    best: dict[str, Tensor] = field(default_factory=dict)  # The task's state at that step.


class RunFolder:
    def __init__(self, path: Path, resume: bool) -> None:
        """Nothing is overwritten: a folder that holds a run can only be resumed."""
        self.path, self.resume = path, resume
        self.model_file = path / "model.safetensors"
        self.checkpoint_file = path / "checkpoint.pt"
        self.log_file = path / "metrics.jsonl"
        self.progress = Progress()
        self.recipe: Recipe | None = None  # That of the run to resume, if there is one.
        self.data: dict[str, Any] = {}  # What `check_data` notes of a user's images.
        if resume and self.checkpoint_file.exists():
            with self._resuming():
                self._saved = _load(self.checkpoint_file)
                self.data = self._saved.get("data", {})
                self.recipe, self.progress = parse(Recipe, self._saved["recipe"]), Progress(**self._saved["progress"])
            return
        for file in (self.checkpoint_file, self.model_file, self.log_file, path / SHEET_FILE):
            if file.exists():
                fix = "pass --resume to continue it, or choose" if file is self.checkpoint_file else "choose"
                raise FixcoreError(f"{path} already holds a run ({file.name}): {fix} another folder")

    def child(self, name: str) -> "RunFolder":
        """That of a model which is trained before this one."""
        return RunFolder(self.path / name, self.resume)

    def check_recipe(self, recipe: Recipe) -> None:
        before, now = (dict(flatten(asdict(one))) for one in (self.recipe or recipe, recipe))
        if changes := [f"{key} = {before.get(key)}" for key in before | now if before.get(key) != now.get(key)]:
            with self._resuming():
                raise FixcoreError(f"the recipe has changed: it had {'; '.join(changes)}")

    def check_data(self, dataset: ImageDataset) -> None:
        """Some images may have come or gone, but they must be the same set."""
        data: dict[str, Any] = {
            "held_out": [sample.id for sample in dataset.held_out],
            "boxed": any(sample.boxes for sample in dataset.train),
        }
        before, self.data = self.data or data, data
        with self._resuming():
            if before["boxed"] != data["boxed"]:
                raise FixcoreError(f"it was trained {'with' if before['boxed'] else 'without'} boxes")
            if not set(before["held_out"]) & set(data["held_out"]):
                raise FixcoreError(f"none of the images that it held out is there, such as {before['held_out'][0]}")

    def save(self, task: Task, optimizers: list[Optimizer]) -> None:
        buffer = io.BytesIO()
        state = {"task": task.state_dict(), "optimizers": [each.state_dict() for each in optimizers]}
        state |= {"recipe": asdict(task.recipe), "progress": vars(self.progress), "data": self.data}
        torch.save(state | {"log_bytes": self.log_file.stat().st_size if self.log_file.exists() else 0}, buffer)
        write_files({self.checkpoint_file: buffer.getvalue()})

    def restore(self, task: Task, optimizers: list[Optimizer]) -> None:
        with self._resuming():
            if "plain" in self._saved:
                task.load_plain(self._saved["plain"])
                return
            task.load_state_dict(self._saved["task"])
            for optimizer, saved in zip(optimizers, self._saved["optimizers"], strict=False):
                optimizer.load_state_dict(saved)

    def task_state(self) -> dict[str, Any]:
        """What the task saved beside its tensors."""
        with self._resuming():
            return self._saved["task"]["_extra_state"]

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


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other runs out. The system releases the lock of one that is killed."""
    file, existed = folder / ".lock", os.path.exists(folder)  # noqa: PTH110 (Path.exists raises on some bad names)
    lock = FileLock(file, timeout=0)
    with writing(file):
        try:
            lock.acquire()
        except Timeout:
            raise FixcoreError(f"another training is using {folder}: wait for it, or choose another folder") from None
    try:
        yield
    finally:
        file.unlink(missing_ok=True)
        lock.release()
        if not existed:
            with suppress(OSError):  # It stays unless the run was refused.
                folder.rmdir()


def _load(file: Path) -> dict[str, Any]:
    if not zipfile.is_zipfile(file):
        raise FixcoreError("it is cut short or damaged: delete the run's folder, and start again")
    state = torch.load(file, map_location="cpu", weights_only=True)
    if "model" in state:  # An earlier release saved the model's tensors rather than the task's.
        state["task"], state["progress"]["best"] = (
            {f"model.{name}": tensor for name, tensor in state.get(key, {}).items()} for key in ("model", "best")
        )
    state["recipe"], renamed = migrate_recipe(state["recipe"])
    if renamed:  # The optimisers know a parameter by its place, which has changed, so they start afresh.
        renamed, state["optimizers"] = {f"model.{old}": f"model.{new}" for old, new in renamed.items()}, []
        for owner, key in ((state, "task"), (state["progress"], "best")):
            owner[key] = {migrate_name(name, renamed): tensor for name, tensor in owner[key].items()}
    recipe = parse(Recipe, state["recipe"])
    # Format 1 had other routes for photos.
    if recipe.is_for_photos and "model.detection_head.weight" not in state["task"]:
        own = {name.removeprefix("model."): one for name, one in state["task"].items() if name.startswith("model.")}
        state["plain"], state["progress"]["best"] = fold_norms(own), {}
    return state
