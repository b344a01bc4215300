"""Which distortions the labels survive, and how much a glimpse must take in.

The teacher is shown what decided some images, changed in each way, to see whether its answers hold.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from fixcore.kernels import crop
from fixcore.training.data.sample import Sample
from fixcore.training.data.views import Distortion
from fixcore.training.distortions import harmless_distortions, milder_bounds, without_distortions
from fixcore.training.recipe import Recipe, TaskConfig
from fixcore.training.teacher.backbone import CELL
from fixcore.training.teacher.head import Head, Readout
from fixcore.training.teacher.reading import Reader

# With an odd side, a turned window's cells fall where the plain one's do.
SUBJECT_WINDOW, CONTEXT_WINDOW = 6 * CELL + 1, 8 * CELL + 1
SURROUNDINGS = 3 * SUBJECT_WINDOW  # What a subject's window may take in, once it is turned and shrunk.
CONTEXT = 0.4  # The share of its margin that a window twice as wide must add, to earn a second scale.
BATCH_SIZE = 16


class Example(NamedTuple):
    sample: Sample
    peak: Tensor  # The (x, y) of its strongest evidence.
    head: Head  # One that was learned without it.
    fold: int


def choose_distortions(
    reader: Reader, recipe: Recipe, factor: int, examples: list[Example], has_time: Callable[[], bool]
) -> TaskConfig:
    """The recipe's task, with the distortions that are left to the teacher settled on windows around the subjects."""
    config, free = recipe.model, recipe.teacher.choose
    mean, middle = torch.tensor(config.mean).expand(config.channels), torch.full((1, 2), SURROUNDINGS / 2)
    places = [_window(reader.pixels(one.sample, factor), one.peak, SURROUNDINGS) for one in examples]

    def features(task: TaskConfig, seed: int) -> Tensor:
        generator = Generator().manual_seed(seed)
        windows = [Distortion.draw(task, mean, generator).windows(one, middle, SUBJECT_WINDOW)[0] for one in places]
        pooled = []
        for batch in torch.cat(windows).split(BATCH_SIZE):
            cells = reader.batch_features(batch)
            pooled.append(torch.cat([cells[..., 2:-2, 2:-2].mean(dim=(2, 3)), cells.amax(dim=(2, 3))], dim=1))
        return torch.cat(pooled)

    candidates: dict[str, list[Any]] = milder_bounds(recipe.task, free)
    if "task.mirror" in free:
        candidates = {"mirror": [True]} | candidates
    if "task.rotate" in free:
        candidates["rotate"] = [180.0, *candidates.get("rotate", [])]
    labels = torch.tensor([config.classes.index(one.sample.labels[0]) for one in examples])
    folds = torch.tensor([one.fold for one in examples])
    return harmless_distortions(without_distortions(recipe.task, free), candidates, features, labels, folds, has_time)


def needs_context(
    reader: Reader, size: int, factor: int, readout: Readout, examples: list[Example], present: Tensor
) -> bool:
    """Whether the teacher needs more than a glimpse of this size. `present` has the examples' (N, classes) labels."""
    rows = []
    for sample, peak, head, _ in examples:
        pixels = reader.pixels(sample, factor)
        window, rest = _window(pixels, peak, CONTEXT_WINDOW), math.log(CONTEXT_WINDOW**2 / pixels[0].numel())
        maps = [head(reader.features(_cut(window, side), cached=True)) for side in (CONTEXT_WINDOW, size, 2 * size)]
        rows.append(torch.stack(maps).logsumexp(dim=(1, 2)) + rest)  # The window counts as it would in its image.
    beliefs = readout.beliefs(readout.logits(torch.stack(rows, dim=1)))
    whole, narrow, wide = beliefs[:, present == 1].mean(dim=1) - beliefs[:, present == 0].mean(dim=1)
    return bool(wide - narrow > CONTEXT * whole.clamp(min=0.05))


def _window(pixels: Tensor, center: Tensor, side: int) -> Tensor:
    return crop(pixels[None], center[None], side, padding_mode="edge")[0, 0]


def _cut(window: Tensor, side: int) -> Tensor:
    """Its middle, with that part's edge spread over the rest."""
    rim = max(0, CONTEXT_WINDOW - side) // 2
    return F.pad(window[:, rim : CONTEXT_WINDOW - rim, rim : CONTEXT_WINDOW - rim], (rim,) * 4, "replicate")
