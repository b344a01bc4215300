"""The means of square blocks over whole images, for the overview."""

from typing import Any

import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from fixcore.kernels import _native
from fixcore.kernels.reference import white_level


def pool(images: Tensor | NDArray[Any], block: int) -> Tensor:
    """(B, C, H, W) to float32 (B, C, ⌈H / block⌉, ⌈W / block⌉). As in the crop, pixels outside the image are 0."""
    if isinstance(images, Tensor) and images.is_cpu and images.dtype != torch.bfloat16:
        images = images.numpy()
    if not isinstance(images, Tensor):
        return torch.from_numpy(_native.pool(images.transpose(0, 2, 3, 1), block)).permute(0, 3, 1, 2)
    return F.avg_pool2d(images.float(), block, ceil_mode=True, divisor_override=block**2) / white_level(images.dtype)
