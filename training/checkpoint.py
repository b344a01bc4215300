"""A run's folder: its checkpoint, its log of metrics, and in the end its model."""

import io
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

import torch

from fixcore._utils.files import write_files, writing
from fixcore._utils.schema import parse
from fixcore.errors import FixcoreError, describe
from fixcore.nn import Model
from fixcore.training.recipe import Recipe


@dataclass
class Progress:
    """How far a run is. With the recipe's seed, this fixes the schedule and the random numbers."""

    step: int = 0
    share: float = 0.0  # Of the schedule, from 0 to 1.
    seconds: float = 0.0
    minutes: float | None = None  # The limit.
    best_score: float = 0.0
    best_step: int = 0


class Learner(Protocol):
    recipe: Recipe
    model: Model
    optimizers: list[torch.optim.Optimizer]
    best: dict[str, torch.Tensor]


class RunFolder:
    def __init__(self, path: Path, resume: bool) -> None:
        """Nothing is overwritten: a folder that holds a run can only be resumed."""
        self.model_file = path / "model.safetensors"
        self.checkpoint_file = path / "checkpoint.pt"
        self.log_file = path / "metrics.jsonl"
        self._log_bytes = 0
        self.resumed = resume and self.checkpoint_file.exists()
        for file in (self.checkpoint_file, self.model_file, self.log_file):
            if file.exists() and not self.resumed:
                fix = "pass --resume to continue it, or choose" if file is self.checkpoint_file else "choose"
                raise FixcoreError(f"{path} already holds a run ({file.name}): {fix} another folder")

    def save(self, learner: Learner, progress: Progress) -> None:
        buffer = io.BytesIO()
        state = {"model": learner.model.state_dict(), "optimizers": [each.state_dict() for each in learner.optimizers]}
        state |= {"recipe": asdict(learner.recipe), "progress": asdict(progress), "best": learner.best}
        torch.save(state | {"log_bytes": self.log_file.stat().st_size if self.log_file.exists() else 0}, buffer)
        write_files({self.checkpoint_file: buffer.getvalue()})

    def log(self, record: dict[str, Any]) -> None:
        with writing(self.log_file), self.log_file.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")

    def restore(self, learner: Learner) -> Progress:
        try:
            state = torch.load(self.checkpoint_file, map_location="cpu", weights_only=True)
            # Parsing gives its defaults to a recipe that was saved before some key existed.
            before, now = (dict(_flatten(asdict(one))) for one in (parse(Recipe, state["recipe"]), learner.recipe))
            if changes := [f"{key} = {before.get(key)}" for key in before | now if before.get(key) != now.get(key)]:
                raise FixcoreError(f"the recipe has changed: it had {'; '.join(changes)}")
            learner.model.load_state_dict(state["model"])
            for optimizer, saved in zip(learner.optimizers, state["optimizers"], strict=True):
                optimizer.load_state_dict(saved)
            learner.best, self._log_bytes = state.get("best", {}), state["log_bytes"]
            return Progress(**state["progress"])
        except Exception as error:  # A damaged file can make the unpickler raise almost anything.
            raise FixcoreError(f"cannot resume from {self.checkpoint_file}: {describe(error)[:200]}") from error

    def rewind_log(self) -> None:
        """Drop the steps after the checkpoint, which are about to be logged again."""
        if self.log_file.exists():
            write_files({self.log_file: self.log_file.read_bytes()[: self._log_bytes]})


def _flatten(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        yield from _flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]
