"""Making models: recipes, data, losses and the trainer. Importing this package does not load torch."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

from fixcore import modelfile
from fixcore._utils.files import StrPath
from fixcore._utils.schema import whole_number
from fixcore._utils.text import say
from fixcore.datasets import Options
from fixcore.errors import UsageError, require
from fixcore.kernels import require_engine
from fixcore.training.clock import Clock

__all__ = ["train"]

PHOTO_THREADS = 8  # Its steps are too small for more.


def train(
    recipe: Any,
    *,
    out: StrPath,
    data: Any = None,
    size: Literal["large", "small"] | None = None,
    teacher: StrPath | None = None,
    init: StrPath | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    resume: bool = False,
    overrides: Mapping[str, Any] | None = None,
    device: str = "cpu",
    threads: int | None = None,
    **data_flags: Any,
) -> Path:
    """Train a model, and return the path of `out/model.safetensors`. Needs the [train] extra.

    `recipe` is a bundled name or a TOML file, and `overrides` replaces its values by dotted key. For a recipe on
    digits, `data` is a folder of MNIST's IDX files; without it they are downloaded once.

    In the recipe's place, give your own images, and one is chosen for them: a folder with a subfolder for each
    class, a pair of images and labels, or a torch Dataset of (image, label). `data_flags` say how a folder is read,
    as `fixcore.datasets.Options` names them: `labels` is a table of paths and labels, `annotations` locate the
    subjects, and `background` is the class that means "nothing to find".

    Images over 160 px are photos. Their model is of the `size` "large" unless you ask for "small", which is distilled
    from a large one. `teacher` is the pretrained network to start from: a file, a name on Hugging Face, or "none".

    `init` is a model to update: a bundled name or a file. The images must have its classes, and may have more.

    With `minutes`, the recipe's schedule is run in fewer steps if it would not end by then, resumed parts included.
    Where several models are trained in turn, each gets an equal share of them.
    Without `threads`, training takes one or, for photos, as many as torch would, up to eight.
    """
    clock = Clock()
    whole_number("threads", 1 if threads is None else threads, 1, 1024)
    if minutes is not None and not (0 < minutes < 1e9 or minutes == math.inf):
        raise UsageError(f"minutes must be more than 0 and less than a billion, not {minutes}")
    if size not in (None, "large", "small"):
        raise UsageError(f'size must be "large" or "small", not {size!r}')
    reading = Options(**data_flags)
    require_engine("training")
    require("training", torch="train")
    import torch

    from fixcore._utils.torch_settings import torch_device, torch_threads
    from fixcore.training import distributed
    from fixcore.training.checkpoint import RunFolder, locked
    from fixcore.training.preparation import Request, prepare
    from fixcore.training.task_kinds import task_for
    from fixcore.training.trainer import fit

    changes = {**(overrides or {}), **({} if seed is None else {"seed": seed})}
    if teacher:
        changes["teacher.weights"] = "" if teacher == "none" else str(teacher)
    if init:
        changes["init"] = str(modelfile.resolve(init))
    with ExitStack() as stack:
        cores = min(torch.get_num_threads(), PHOTO_THREADS)
        stack.enter_context(torch_threads(threads or cores))
        stack.enter_context(distributed.process_group(where := torch_device(device)))
        report = say if distributed.is_main() else lambda text: None
        if distributed.is_main():
            stack.enter_context(locked(Path(out)))
        run = RunFolder(Path(out), resume)
        clock = Clock(minutes or run.progress.minutes, run.progress.seconds + clock.elapsed(), report)
        runs, data = prepare(Request(recipe, data, reading, changes, size), run, where, clock)
        if not runs[0][0].is_for_photos:
            stack.enter_context(torch_threads(threads or 1))

        earlier, spent = runs[0][0].init, clock.elapsed() - run.progress.seconds
        for plan, folder in runs:
            limit = minutes / len(runs) if minutes else folder.progress.minutes
            clock = Clock(limit, folder.progress.seconds + spent, report)
            fit(task_for(plan)(plan, data, where), folder, clock, earlier if plan.init else "")
            earlier, spent = str(folder.model_file), 0
    return run.model_file
