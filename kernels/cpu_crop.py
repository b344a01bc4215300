"""The C++ crop, on a view of a CPU tensor."""

import torch
from torch import Tensor

from fixcore.kernels import _native


def crop(images: Tensor, centers: Tensor, size: int, scales: int, pool: int = 1, padding_mode: str = "zeros") -> Tensor:
    pixels = images.numpy().transpose(0, 2, 3, 1)
    return torch.from_numpy(_native.crop(pixels, centers.numpy(), size, scales, pool, padding_mode))
