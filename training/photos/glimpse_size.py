"""How much a glimpse must take in: the frozen teacher is shown less of what decided some photos."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from fixcore.training.photos.backbone import CELL, Backbone
from fixcore.training.photos.head import Fit
from fixcore.training.photos.scale import NARROW, WIDE
from fixcore.training.photos.windows import Windows

CONTEXT_WINDOW = 8 * CELL + 1
CONTEXT = 0.25  # The share of its margin that the larger glimpse must add.
CONTEXT_EXAMPLES = 64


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
