"""Which distortions the labels survive.

The frozen teacher is shown what decided some photos, changed in each way, to see whether its answers hold.
"""

from collections.abc import Collection
from typing import Any

import torch
from torch import Generator, Tensor

from fixcore.training.distortions import example_rows, harmless_distortions, milder_bounds, without_distortions
from fixcore.training.photos.backbone import CELL, Backbone
from fixcore.training.photos.windows import Distortions, Windows
from fixcore.training.recipe import TaskConfig

# With an odd side, a turned window's cells fall where the plain one's do.
SUBJECT_WINDOW = 4 * CELL + 1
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
