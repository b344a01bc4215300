"""The crop as torch users write it, for the profiler to beat.

Each function prepares, untimed, all that does not depend on the centres. Its result takes (B, 1, 2) centres.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from fixcore.kernels.reference import white_level

Prepared = Callable[[Tensor], Tensor]


def grid_sample(images: Tensor, size: int, scales: int) -> Prepared:
    """It cannot read integers, so it is given the whole images as floats for free."""
    floats = images.float() / white_level(images.dtype)
    pixel = 2 / floats.new_tensor(images.shape[:1:-1])  # In the units of a grid, which spans -1 to 1.
    grids = []
    for scale in range(scales):
        steps = torch.arange(size << scale, device=images.device) + 0.5
        grids.append(torch.stack(torch.meshgrid(steps, steps, indexing="xy"), dim=-1) * pixel - 1)

    def window(corner: Tensor, scale: int) -> Tensor:
        side = size << scale
        # Adding along whole rows is much faster than broadcasting over pairs.
        grid = grids[scale].flatten(1) + (corner * pixel).repeat(1, 1, side)
        return F.grid_sample(floats, grid.view(-1, side, side, 2), "nearest", align_corners=False)

    return _retina(window, size, scales)


def gather(images: Tensor, size: int, scales: int) -> Prepared:
    batch, channels, height, width = images.shape
    planes, last = images.flatten(2), torch.tensor([[width - 1], [height - 1]], device=images.device)
    steps = [torch.arange(size << scale, device=images.device) for scale in range(scales)]

    def window(corner: Tensor, scale: int) -> Tensor:
        wanted = corner.long().mT + steps[scale]  # (B, 2, side)
        nearest = torch.minimum(wanted.relu(), last)
        inside = (wanted == nearest).float()
        index = nearest[:, 1, :, None] * width + nearest[:, 0, None, :]
        pixels = planes.gather(2, index.view(batch, 1, -1).expand(-1, channels, -1))
        gain = (inside[:, 1, :, None] / white_level(images.dtype)) * inside[:, 0, None, :]
        return pixels.view(batch, channels, *index.shape[1:]) * gain[:, None]

    return _retina(window, size, scales)


def _retina(window: Callable[[Tensor, int], Tensor], size: int, scales: int) -> Prepared:
    def crop(centers: Tensor) -> Tensor:
        windows = [window((centers - ((size << scale) - 1) / 2).floor(), scale) for scale in range(scales)]
        if scales == 1:
            return windows[0][:, None, None]
        return torch.stack([F.avg_pool2d(x, 2**scale) if scale else x for scale, x in enumerate(windows)], 1)[:, None]

    return crop
