"""Making models: recipes, data, losses and the trainer. Importing this package does not load torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fixcore._utils.files import StrPath
from fixcore._utils.schema import whole_number
from fixcore.errors import UsageError, require
from fixcore.training.clock import Clock

__all__ = ["train"]


def train(
    recipe: Any,
    *,
    out: StrPath,
    data: Any = None,
    boxes: StrPath | None = None,
    pretrained: StrPath | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    resume: bool = False,
    overrides: Mapping[str, Any] | None = None,
    device: str = "cpu",
    threads: int = 1,
) -> Path:
    """Train a model, and return the path of `out/model.safetensors`. Needs the [train] extra.

    `recipe` is a bundled name or a TOML file, and `overrides` replaces its values by dotted key. For a recipe on
    digits, `data` is a folder of MNIST's IDX files; without it they are downloaded once.

    In the recipe's place, give your own images, and one is chosen for them: a folder with a subfolder for each
    class, a pair of images and labels, or a torch Dataset of (image, label). `boxes` is a CSV file that locates
    their subjects, and `pretrained` is a ResNet for the encoder, as a file or a name on Hugging Face.

    `minutes` limits the whole run, resumed parts included: if the recipe's steps do not fit, its schedule is run
    in fewer. A recipe that starts from another one trains that first, in `out/init`, on an equal share of them.
    """
    clock = Clock()
    whole_number("threads", threads, 1, 1024)
    if minutes is not None and not minutes > 0:
        raise UsageError(f"minutes must be more than 0, not {minutes}")
    require("training", torch="train")
    from fixcore.devices import torch_device, torch_threads
    from fixcore.training import distributed
    from fixcore.training.checkpoint import RunFolder
    from fixcore.training.preparation import prepare
    from fixcore.training.tasks import TASKS
    from fixcore.training.trainer import fit

    changes = {**(overrides or {}), **({} if seed is None else {"seed": seed})}
    changes |= {"pretrained": str(pretrained)} if pretrained else {}
    RunFolder(Path(out), resume)  # A folder that is taken is refused before the slow check of the images.
    with torch_threads(threads), distributed.process_group(where := torch_device(device)):
        plans, data = prepare(recipe, data, boxes, changes, quiet=not distributed.is_main())
        folders = [RunFolder(Path(out, *["init"] * depth), resume) for depth in reversed(range(len(plans)))]
        init = plans[0].init
        for plan, folder in zip(plans, folders, strict=True):
            limit = minutes / len(plans) if minutes else folder.progress.minutes
            clock = Clock(limit, folder.progress.seconds + clock.elapsed())
            fit(TASKS[plan.task.kind](plan, data, where), folder, clock, init)
            init, clock = str(folder.model_file), Clock()
    return Path(init)
