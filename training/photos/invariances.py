"""Which distortions the labels survive, and how much a glimpse must take in.

The frozen teacher is shown what decided some photos, changed in each way, to see whether its answers hold.
"""

import math
from collections.abc import Collection
from typing import Any

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from fixcore.training.distortions import example_rows, harmless_distortions, milder_bounds, without_distortions
from fixcore.training.photos.backbone import CELL, Backbone
from fixcore.training.photos.head import Fit
from fixcore.training.photos.scale import NARROW, WIDE
from fixcore.training.photos.windows import Distortions, Windows
from fixcore.training.recipe import TaskConfig

# With an odd side, a turned window's cells fall where the plain one's do.
SUBJECT_WINDOW, CONTEXT_WINDOW = 4 * CELL + 1, 8 * CELL + 1
CONTEXT = 0.25  # The share of its margin that the larger glimpse must add.
CONTEXT_EXAMPLES = 64
BATCH_SIZE = 32


def choose_distortions(
    backbone: Backbone, task: TaskConfig, free: Collection[str], subjects: Windows, folds: Tensor, factor: int
) -> TaskConfig:
    """The task, with the distortions among the `free` keys settled on windows around the subjects."""
    config, plain = backbone.config, without_distortions(task, free)
    candidates: dict[str, list[Any]] = milder_bounds(task, free)
    if "task.mirror" in free:
        candidates = {"mirror": [True]} | candidates
    if "task.rotate" in free:
        candidates["rotate"] = [180.0, *candidates.get("rotate", [])]
    if not (candidates and (rows := example_rows(subjects.samples, config.classes))):
        return plain

    def features(bounds: TaskConfig, seed: int) -> Tensor:
        generator, pooled = Generator().manual_seed(seed), []
        for some in torch.tensor(rows).split(BATCH_SIZE):
            distortions = Distortions.draw(bounds, config, len(some), generator)
            windows = Windows([subjects.samples[row] for row in some], subjects.centers[some], distortions)
            cells = backbone.features(windows.read(config, SUBJECT_WINDOW, factor, backbone.device)).float()
            pooled.append(torch.cat([cells[..., 1:-1, 1:-1].mean(dim=(2, 3)), cells.amax(dim=(2, 3))], dim=1))
        return torch.cat(pooled)

    labels = torch.tensor([config.classes.index(subjects.samples[row].labels[0]) for row in rows])
    return harmless_distortions(plain, candidates, features, labels, folds[rows])


def choose_size(backbone: Backbone, fit: Fit, subjects: Windows, present: Tensor, factor: int) -> int:
    """The smaller glimpse, unless the teacher needs the larger. `present` has the subjects' (N, classes) labels."""
    samples, present = subjects.samples[:CONTEXT_EXAMPLES], present[:CONTEXT_EXAMPLES].bool()
    windows = Windows(samples, subjects.centers[:CONTEXT_EXAMPLES])
    pixels, rows = windows.read(backbone.config, CONTEXT_WINDOW, factor, backbone.device), []
    for sample, window, head in zip(samples, pixels, fit.out_of_fold, strict=False):
        maps = [head(backbone(_middle(window, side))) for side in (CONTEXT_WINDOW, NARROW, WIDE)]
        share = (factor * CONTEXT_WINDOW) ** 2 / math.prod(sample.size)  # The window counts as it would in its photo.
        rows.append(torch.stack(maps).logsumexp(dim=(1, 2)) + math.log(share))
    beliefs = fit.readout.beliefs(fit.readout.logits(torch.stack(rows, dim=1)))
    whole, narrow, wide = beliefs[:, present].mean(dim=1) - beliefs[:, ~present].mean(dim=1)
    return WIDE if wide - narrow > CONTEXT * whole.clamp(min=0.05) else NARROW


def _middle(window: Tensor, side: int) -> Tensor:
    """Its middle, with that part's edge spread over the rest."""
    rim = (CONTEXT_WINDOW - side) // 2
    return F.pad(window[:, rim : CONTEXT_WINDOW - rim, rim : CONTEXT_WINDOW - rim], (rim,) * 4, "replicate")
