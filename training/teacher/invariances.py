"""Which distortions the labels survive, and how much a glimpse must take in.

The teacher is shown what decided some images, changed in each way, to see whether its answers hold.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from fixcore.training.data.sample import Sample
from fixcore.training.data.views import Distortion
from fixcore.training.recipe import Recipe, TaskConfig
from fixcore.training.teacher.backbone import CELL
from fixcore.training.teacher.head import Head, Readout
from fixcore.training.teacher.reading import Reader

WINDOW = 8 * CELL + 1  # With an odd side, a turned window's cells fall where the plain one's do.
KEPT = 0.7  # The share of its margin that the teacher must keep on a mirrored or turned subject.
MISLED = 0.1  # The belief that a change of size or light may move to a wrong class.
CONTEXT = 0.4  # The share of its margin that a window twice as wide must add, to earn a second scale.

# An image, the (x, y) of its strongest evidence, and a head that was learned without it.
Example = tuple[Sample, Tensor, Head]


def invariances(
    reader: Reader, recipe: Recipe, factor: int, readout: Readout, examples: list[Example], present: Tensor
) -> dict[str, Any]:
    """Keys of the recipe. `present` starts with the (N, classes) labels of the examples."""
    task, config, generator = recipe.task, recipe.model, Generator().manual_seed(0)
    mean, middle = torch.tensor(config.mean).expand(config.channels), torch.full((1, 2), WINDOW / 2)

    def distort(image: Tensor, center: Tensor = middle, **bounds: Any) -> Tensor:
        return Distortion.draw(TaskConfig(**bounds), mean, generator).windows(image, center, WINDOW)[0, 0]

    changes: dict[str, Callable[[Tensor], Tensor]] = {
        "plain": lambda window: window,
        "mirror": lambda window: window.flip(2),
        "turn": lambda window: window.rot90(int(torch.randint(1, 4, (), generator=generator)), (1, 2)),
        "zoom": lambda window: distort(window, zoom=task.zoom),
        "tint": lambda window: distort(window, tint=task.tint),
        "narrow": lambda window: _cut(window, config.size),
        "wide": lambda window: _cut(window, 2 * config.size),
    }
    rows = []
    for sample, peak, head in examples:
        pixels = reader.pixels(sample, factor)
        window, rest = distort(pixels, peak[None]), math.log(WINDOW**2 / pixels[0].numel())
        maps = [head(reader.features(change(window), cached=True)) for change in changes.values()]
        rows.append(torch.stack(maps).logsumexp(dim=(1, 2)) + rest)  # The window counts as it would in its image.
    beliefs, present = readout.beliefs(readout.logits(torch.stack(rows, dim=1))), present[: len(rows)]

    margins = beliefs[:, present == 1].mean(dim=1) - beliefs[:, present == 0].mean(dim=1)
    errors = (beliefs * (1 - present) * readout.foreground(len(config.classes))).sum(dim=2).mean(dim=1)
    kept = dict(zip(changes, (margins / margins[0].clamp(min=0.05)).tolist(), strict=True))
    misled = dict(zip(changes, (errors - errors[0]).tolist(), strict=True))
    return {
        "task.mirror": kept["mirror"] > KEPT,
        "task.rotate": 180.0 if min(kept["turn"], kept["mirror"]) > KEPT else task.rotate,
        # The teacher may well miss a subject of another size or colour. It must not take it for another class.
        "task.zoom": task.zoom if misled["zoom"] < MISLED else task.zoom / 6,
        "task.tint": task.tint if misled["tint"] < MISLED else task.tint / 4,
        "model.scales": 2 if kept["wide"] - kept["narrow"] > CONTEXT else 1,
    }


def _cut(window: Tensor, side: int) -> Tensor:
    """Its middle, with that part's edge spread over the rest."""
    rim = max(0, WINDOW - side) // 2
    return F.pad(window[:, rim : WINDOW - rim, rim : WINDOW - rim], (rim,) * 4, "replicate")
