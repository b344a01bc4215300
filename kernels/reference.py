"""The crop in plain torch: the definition that the other kernels are tested against."""

import torch
from torch import Tensor


def white_level(dtype: torch.dtype) -> float:
    return 1.0 if dtype.is_floating_point else float(torch.iinfo(dtype).max)


def crop(images: Tensor, centers: Tensor, size: int, scales: int) -> Tensor:
    batch, channels, height, width = images.shape
    image = torch.arange(batch, device=images.device).view(-1, 1, 1, 1, 1)
    channel = torch.arange(channels, device=images.device).view(-1, 1, 1)
    glimpses = []
    for scale in range(scales):
        block, side = 2**scale, size * 2**scale
        # Bounding the corner keeps it outside the image, and makes it safe to turn into an integer.
        corner = (centers - (side - 1) / 2).floor().nan_to_num(-side).clamp(-side, 2**40).long()
        x, y = (corner[..., None] + torch.arange(side, device=images.device)).unbind(2)  # each (B, T, side)
        x, y = x[:, :, None, None, :], y[:, :, None, :, None]
        window = images[image, channel, y.clamp(0, height - 1), x.clamp(0, width - 1)]  # (B, T, C, side, side)
        window = torch.where((x >= 0) & (x < width) & (y >= 0) & (y < height), window.float(), 0)
        sums = window.unflatten(4, (size, block)).unflatten(3, (size, block)).sum((4, 6))
        glimpses.append(sums / (white_level(images.dtype) * block**2))
    return torch.stack(glimpses, dim=2)
