"""Making models: recipes, data, losses and the trainer. Importing this package does not load torch."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fixcore.errors import UsageError, require
from fixcore.files import StrPath
from fixcore.schema import whole_number

__all__ = ["train"]

RECIPES = Path(__file__).parent / "recipes"


def bundled_recipes() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.toml"))


def train(
    recipe: StrPath,
    *,
    out: StrPath,
    data: StrPath | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    resume: bool = False,
    overrides: Mapping[str, Any] | None = None,
    device: str = "cpu",
    threads: int = 1,
) -> Path:
    """Train a model, and return the path of `out/model.safetensors`. Needs the [train] extra.

    `recipe` is a bundled name or a TOML file, and `overrides` replaces its values by dotted key. `data` is
    a folder of MNIST's IDX files; without it they are downloaded once. `minutes` limits the whole run,
    resumed parts included: if the recipe's steps do not fit, its schedule is run in fewer.
    """
    began = time.monotonic()
    whole_number("threads", threads, 1, 1024)
    if minutes is not None and not minutes > 0:
        raise UsageError(f"minutes must be more than 0, not {minutes}")
    require("training", torch="train")
    from fixcore.devices import torch_device, torch_threads
    from fixcore.training.checkpoint import RunFolder
    from fixcore.training.recipe import load_recipe
    from fixcore.training.trainer import Trainer

    plan = load_recipe(recipe, {**(overrides or {}), **({} if seed is None else {"seed": seed})})
    with torch_threads(threads):
        trainer = Trainer(plan, data, torch_device(device))
        folder = RunFolder(Path(out), plan, trainer.model, trainer.optimizers)
        progress = folder.open(resume)
        if not folder.model_file.exists():
            progress.minutes = minutes or progress.minutes
            trainer.run(folder, progress, began - progress.seconds)
    return folder.model_file
