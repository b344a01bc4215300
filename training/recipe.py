"""A recipe: the data, the model and the schedule of a training run, read from TOML."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fixcore.config import Config
from fixcore.errors import FixcoreError, UsageError, describe
from fixcore.files import StrPath
from fixcore.schema import check_range, parse
from fixcore.training import RECIPES, bundled_recipes, mnist
from fixcore.training.rewards import REWARDS
from fixcore.training.scenes import Task


@dataclass(frozen=True)
class Optimizer:
    """`ramp` and `decay` are the shares of the run over which the rate rises from 0 and falls to 0."""

    rate: float = 6e-3
    ramp: float = 0.02
    decay: float = 0.7
    weight_decay: float = 0.05
    clip: float = 1.0

    def __post_init__(self) -> None:
        for key in ("rate", "weight_decay", "clip"):
            check_range(f"optimizer.{key}", getattr(self, key), 0)
        for key in ("ramp", "decay"):
            check_range(f"optimizer.{key}", getattr(self, key), 0, 1)


@dataclass(frozen=True)
class Warmup:
    """The supervised stage: its share of the run, and the scatter in pixels of the fixations that it places."""

    share: float = 0.1
    scatter: float = 5.0

    def __post_init__(self) -> None:
        check_range("warmup.share", self.share, 0, 1)
        check_range("warmup.scatter", self.scatter, 0)


@dataclass(frozen=True)
class Policy:
    """The actor-critic stage. `noise` is the standard deviation of a move in pixels, at its start and its end."""

    weight: float = 0.1
    discount: float = 0.6
    noise: tuple[float, float] = (3.5, 1.5)

    def __post_init__(self) -> None:
        check_range("policy.weight", self.weight, 0)
        check_range("policy.discount", self.discount, 0, 1)
        check_range("policy.noise", min(self.noise), 1e-3)


@dataclass(frozen=True)
class Stop:
    """Calibration: the accuracy that stopping early may cost, and the held-out scenes that measure it."""

    tolerance: float = 0.003
    scenes: int = 20_000

    def __post_init__(self) -> None:
        check_range("stop.tolerance", self.tolerance, 0, 1)
        check_range("stop.scenes", self.scenes, 1)


@dataclass(frozen=True)
class Recipe:
    model: Config
    steps: int
    batch_size: int = 256
    seed: int = 0
    long_episodes: float = 0.1  # The share of batches that fill the whole cache, so that every step is trained.
    task: Task = field(default_factory=Task)
    optimizer: Optimizer = field(default_factory=Optimizer)
    warmup: Warmup = field(default_factory=Warmup)
    policy: Policy = field(default_factory=Policy)
    rewards: dict[str, float] = field(default_factory=lambda: {"true_class_gain": 1.0})
    stop: Stop = field(default_factory=Stop)

    def __post_init__(self) -> None:
        check_range("steps", self.steps, 1)
        check_range("batch_size", self.batch_size, 2)
        check_range("seed", self.seed, 0, 2**63 - 1)
        check_range("long_episodes", self.long_episodes, 0, 1)
        check_range("model.fixations", self.model.fixations, 2)
        if len(self.model.classes) != len(mnist.CLASSES):
            raise UsageError("model.classes must name the ten digits")
        if not self.rewards or self.rewards.keys() - REWARDS.keys():
            raise UsageError(f"rewards must weigh some of {', '.join(REWARDS)}, not {list(self.rewards)}")


def load_recipe(recipe: StrPath, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Read a bundled recipe or a TOML file. `overrides` has dotted keys, such as `optimizer.rate`."""
    path = RECIPES / f"{recipe}.toml" if recipe in bundled_recipes() else Path(recipe)
    if not path.is_file():
        raise FixcoreError(f"recipe {path} is not a file, and the bundled recipes are {', '.join(bundled_recipes())}")
    try:
        data = path.read_bytes()
        utf16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))  # As Windows PowerShell writes it.
        tables = tomllib.loads(data.decode("utf-16" if utf16 else "utf-8-sig"))
    except (OSError, ValueError) as error:
        raise FixcoreError(f"cannot read recipe {path}: {describe(error)}") from error

    try:
        for key, value in (overrides or {}).items():
            _table_for(tables, key)[key.rpartition(".")[2]] = value
        _table_for(tables, "model.classes").setdefault("classes", mnist.CLASSES)
        return parse(Recipe, tables)
    except UsageError as error:
        raise UsageError(f"recipe {recipe}: {error}") from error


def _table_for(table: dict[str, Any], key: str) -> dict[str, Any]:
    for name in key.split(".")[:-1]:
        table = table.setdefault(name, {})
        if not isinstance(table, dict):
            raise UsageError(f"cannot set {key}, because {name} is not a table")
    return table
