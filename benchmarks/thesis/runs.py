"""Training every row, with each stage that rows have in common trained once."""

import hashlib
from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from dataclasses import dataclass, replace
from graphlib import TopologicalSorter
from multiprocessing import get_context
from pathlib import Path

from fixcore._utils.torch_settings import torch_device, torch_threads
from fixcore.training.checkpoint import RunFolder
from fixcore.training.clock import Clock
from fixcore.training.papers.digits import DigitTask
from fixcore.training.recipe import Recipe, lineage, load_recipe
from fixcore.training.trainer import fit


@dataclass(frozen=True)
class Scale:
    """What takes the place of the thesis's model and budget in every row. Schedules keep their shape."""

    width: int = 64
    layers: int = 2
    feedforward: int = 128
    head_width: int = 64
    batch_size: int = 256
    pretraining_steps: int = 1800
    policy_steps: int = 3600
    rate_factor: float = 10.0
    held_out_scenes: int = 5000

    def apply(self, recipe: Recipe) -> Recipe:
        sizes = {key: getattr(self, key) for key in ("width", "layers", "feedforward", "head_width")}
        return replace(
            recipe,
            model=replace(recipe.model, **sizes),
            batch_size=self.batch_size,
            steps=self.pretraining_steps if recipe.pretraining.share else self.policy_steps,
            optimizer=replace(recipe.optimizer, rate=recipe.optimizer.rate * self.rate_factor),
            stop=replace(recipe.stop, scenes=self.held_out_scenes),
        )


@dataclass(frozen=True, eq=False)
class Run:
    folder: Path
    recipe: Recipe
    init: "Run | None"

    @property
    def model_file(self) -> Path:
        return self.folder / "model.safetensors"


def plan(name: str, seed: int, scale: Scale | None, out: Path) -> Run:
    """A folder is named for all that decides its contents, so rows that share a stage share its folder."""
    recipes = lineage(load_recipe(name, {"seed": seed}))
    names = [*(recipe.init for recipe in recipes[1:]), name]
    recipes = [scale.apply(recipe) if scale else recipe for recipe in recipes]
    runs: list[Run] = []
    for i, recipe in enumerate(recipes):
        digest = hashlib.sha256(repr(recipes[: i + 1]).encode()).hexdigest()[:8]
        runs.append(Run(out / f"{names[i].replace('/', '-')}-{digest}", recipe, runs[-1] if runs else None))
    return runs[-1]


def with_stages(runs: Iterable[Run | None]) -> dict[Path, Run]:
    """These runs and those that they start from, once each."""
    found = {}
    for run in runs:
        while run:
            found[run.folder], run = run, run.init
    return found


def train_all(runs: dict[Path, Run], data: Path | None, device: str, jobs: int) -> None:
    """Finish what is unfinished, `jobs` at a time, on one thread each."""
    order = TopologicalSorter({folder: [run.init.folder] if run.init else [] for folder, run in runs.items()})
    order.prepare()
    ready: list[Path] = []
    running: dict[Future[None], Path] = {}
    with ProcessPoolExecutor(jobs, get_context("spawn")) as pool:
        while order.is_active():
            ready += order.get_ready()
            while ready and len(running) < jobs:  # Nothing queues in the pool, so Ctrl-C ends it all.
                running[pool.submit(_train, runs[ready[0]], data, device)] = ready[0]
                del ready[0]
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                future.result()
                order.done(running.pop(future))


def _train(run: Run, data: Path | None, device: str) -> None:
    if not run.model_file.exists():
        with torch_threads(1):
            task = DigitTask(run.recipe, data, torch_device(device))
            fit(task, RunFolder(run.folder, resume=True), Clock(), str(run.init.model_file) if run.init else "")
