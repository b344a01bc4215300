"""The means of square blocks over whole images, for the overview."""

from typing import Any

import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from fixcore.kernels import _native
from fixcore.kernels.reference import white_level

_NUMPY_TYPES = (torch.bool, torch.uint8, torch.uint16, torch.float16, torch.float32, torch.float64)


def pool(images: Tensor | NDArray[Any], block: int, padding_mode: str = "zeros") -> Tensor:
    """(B, C, H, W) to float32 (B, C, ⌈H / block⌉, ⌈W / block⌉).

    A block that the image's edge cuts is filled up with zeros or, with "edge", is the mean of its own pixels.
    """
    if isinstance(images, Tensor) and images.is_cpu and images.dtype in _NUMPY_TYPES:
        images = images.numpy()
    if not isinstance(images, Tensor):
        return torch.from_numpy(_native.pool(images.transpose(0, 2, 3, 1), block, padding_mode)).permute(0, 3, 1, 2)
    divisor = None if padding_mode == "edge" else block**2
    return F.avg_pool2d(images.float(), block, ceil_mode=True, divisor_override=divisor) / white_level(images.dtype)
