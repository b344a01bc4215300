"""The crop in plain torch: the definition that the other kernels are tested against."""

import torch
from torch import Tensor


def white_level(dtype: torch.dtype) -> float:
    return 1.0 if dtype.is_floating_point else float(torch.iinfo(dtype).max)


def crop(images: Tensor, centers: Tensor, size: int, scales: int, pool: int = 1, padding_mode: str = "zeros") -> Tensor:
    batch, channels, height, width = images.shape
    image = torch.arange(batch, device=images.device).view(-1, 1, 1, 1, 1)
    channel = torch.arange(channels, device=images.device).view(-1, 1, 1)
    finite = centers.isfinite().all(dim=2)[..., None, None, None]
    glimpses = []
    for scale in range(scales):
        block, side = pool << scale, size * pool << scale
        # Bounding the corner keeps it outside the image, and makes it safe to turn into an integer.
        corner = (centers - (side - 1) / 2).floor().nan_to_num(-side).clamp(-side, 2**40).long()
        x, y = (corner[..., None] + torch.arange(side, device=images.device)).unbind(2)  # each (B, T, side)
        x, y = x[:, :, None, None, :], y[:, :, None, :, None]
        window = images[image, channel, y.clamp(0, height - 1), x.clamp(0, width - 1)]  # (B, T, C, side, side)
        kept = finite if padding_mode == "edge" else (x >= 0) & (x < width) & (y >= 0) & (y < height)
        window = torch.where(kept, window.float(), 0)
        sums = window.unflatten(4, (size, block)).unflatten(3, (size, block)).sum((4, 6))
        glimpses.append(sums / (white_level(images.dtype) * block**2))
    return torch.stack(glimpses, dim=2)
