"""The crop as torch users write it, for the profiler to beat.

Each function prepares, untimed, all that does not depend on the centres. Its result takes (B, 1, 2) centres.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from fixcore.kernels.reference import white_level

Prepared = Callable[[Tensor], Tensor]


def grid_sample(images: Tensor, size: int, scales: int, pool: int, padding_mode: str) -> Prepared:
    """It cannot read integers, so it is given the whole images as floats for free."""
    floats = images.float() / white_level(images.dtype)
    pixel = 2 / floats.new_tensor(images.shape[:1:-1])  # In the units of a grid, which spans -1 to 1.
    grids, padding = [], "border" if padding_mode == "edge" else "zeros"
    for scale in range(scales):
        steps = torch.arange(size * pool << scale, device=images.device) + 0.5
        grids.append(torch.stack(torch.meshgrid(steps, steps, indexing="xy"), dim=-1) * pixel - 1)

    def window(corner: Tensor, scale: int) -> Tensor:
        side = size * pool << scale
        # Adding along whole rows is much faster than broadcasting over pairs.
        grid = grids[scale].flatten(1) + (corner * pixel).repeat(1, 1, side)
        return F.grid_sample(floats, grid.view(-1, side, side, 2), "nearest", padding, align_corners=False)

    return _retina(window, size, scales, pool)


def gather(images: Tensor, size: int, scales: int, pool: int, padding_mode: str) -> Prepared:
    batch, channels, height, width = images.shape
    planes, last = images.flatten(2), torch.tensor([[width - 1], [height - 1]], device=images.device)
    steps = [torch.arange(size * pool << scale, device=images.device) for scale in range(scales)]

    def window(corner: Tensor, scale: int) -> Tensor:
        wanted = corner.long().mT + steps[scale]  # (B, 2, side)
        nearest = torch.minimum(wanted.relu(), last)
        index = nearest[:, 1, :, None] * width + nearest[:, 0, None, :]
        pixels = planes.gather(2, index.view(batch, 1, -1).expand(-1, channels, -1))
        pixels = pixels.view(batch, channels, *index.shape[1:])
        if padding_mode == "edge":
            return pixels / white_level(images.dtype)
        inside = (wanted == nearest).float()
        gain = (inside[:, 1, :, None] / white_level(images.dtype)) * inside[:, 0, None, :]
        return pixels * gain[:, None]

    return _retina(window, size, scales, pool)


def _retina(window: Callable[[Tensor, int], Tensor], size: int, scales: int, pool: int) -> Prepared:
    def crop(centers: Tensor) -> Tensor:
        glimpses = []
        for scale in range(scales):
            block = pool << scale
            pixels = window((centers - (size * block - 1) / 2).floor(), scale)
            glimpses.append(F.avg_pool2d(pixels, block) if block > 1 else pixels)
        return glimpses[0][:, None, None] if scales == 1 else torch.stack(glimpses, 1)[:, None]

    return crop
