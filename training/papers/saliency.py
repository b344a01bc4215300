"""A guess at where the subject is, from the pixels alone. It guides the warm-up when no positions may."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fixcore.datasets.copies import preview_factor
from fixcore.nn import Model
from fixcore.nn.glimpse import Images, LazyImage, alike, shrink

BLUR = 5  # In pooled cells.


def contrast_peaks(model: Model, images: Images, count: int) -> Tensor:
    """(B, count, 2): the places that differ most from their surroundings, the strongest first. NaN pads them."""
    found = [_peaks(model, group, count) for group in alike(images)]
    return torch.cat([F.pad(peaks, (0, 0, 0, count - peaks.shape[1]), value=torch.nan) for peaks in found])


def _peaks(model: Model, images: Images, count: int) -> Tensor:
    config = model.config
    block = max(1, round(config.size / (BLUR if config.has_overview else 3)))
    if isinstance(images, list) and (lazy := [image.source.size for image in images if isinstance(image, LazyImage)]):
        block = max(map(preview_factor, lazy))  # Finer blocks would have each file decoded whole.
    cells, inside = shrink(model, images, block)
    own = torch.ones_like(cells[:1, :1]) if inside is None else inside.float()
    cells = (cells - model.encoder.mean) * own  # So that bfloat16 does not round faint contrast away.
    surroundings = _blur(cells, 3 * BLUR) / _blur(own, 3 * BLUR).clamp(min=1e-6)
    energy = _blur((cells - surroundings).square().sum(dim=1, keepdim=True) * own, BLUR) * own
    if count > 1:
        energy = energy * (energy == F.max_pool2d(energy, BLUR, stride=1, padding=BLUR // 2))
    best = energy.flatten(1).topk(min(count, energy[0].numel())).indices
    return (torch.stack([best % cells.shape[3], best // cells.shape[3]], dim=2) + 0.5) * block


def _blur(x: Tensor, side: int) -> Tensor:
    """A triangular kernel, so that a small thing has one peak and no plateau."""
    taps = torch.bartlett_window(side + 2, periodic=False, device=x.device)[1:-1]
    planes = x.flatten(0, 1)
    for _ in range(2):  # Along the rows, then along the columns. A banded product is far faster than a convolution.
        places = torch.arange(planes.shape[2], device=x.device)
        reach = (places - places[:, None]).abs()
        planes = (planes @ (taps[(side // 2 + reach).clamp(max=side - 1)] * (reach <= side // 2) / taps.sum())).mT
    return planes.float().reshape(x.shape)
