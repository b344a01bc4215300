"""The crop, with a kernel for each kind of tensor. Importing this package does not load torch."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from fixcore._utils.schema import whole_number
from fixcore.errors import FixcoreError, UsageError, describe

if TYPE_CHECKING:
    from collections.abc import Callable

    from torch import Tensor

    # Checked images, (B, T, 2) contiguous float32 centres, size, scales, pool and padding mode.
    Kernel = Callable[[Tensor, Tensor, int, int, int, str], Tensor]

__all__ = ["_native", "crop"]

ENGINE_ERROR = ""  # Why the C++ engine could not be imported.
try:
    import fixcore.kernels._native as _native
except ImportError as error:
    ENGINE_ERROR = describe(error)
    if not TYPE_CHECKING:
        from fixcore.kernels import numpy_core as _native


def require_engine(purpose: str) -> None:
    if ENGINE_ERROR:
        raise FixcoreError(
            f"{purpose} needs fixcore's engine, and the engine is not built in {__path__[0]} ({ENGINE_ERROR}). Without"
            " it, as on Windows, a Predictor opens only an exported model.onnx. If that folder is a checkout, run"
            " pip install -e . there, or work from another folder: Python prefers it to an installed copy"
        )


def crop(
    images: Tensor, centers: Tensor, size: int, scales: int = 1, *, pool: int = 1, padding_mode: str = "zeros"
) -> Tensor:
    """Cut square glimpses out of images, reading only the pixels under them.

    `images` is (B, C, H, W) with any strides: uint8, uint16 or floating point. `centers` is (B, 2) or
    (B, T, 2), x then y, in pixels. The result is float32 (B, [T,] scales, C, size, size), with integers
    divided by their type's maximum. It carries no gradient.

    Pixel `i` covers `[i, i + 1)`, and a window of side `n` centred on `c` starts at `floor(c - n/2 + 0.5)`.
    Scale `s` is a window of side `size * pool * 2**s`, averaged in blocks of `pool * 2**s`, which is at most 256.
    A pixel outside the image is 0 or, with `padding_mode="edge"`, the nearest one inside. In both modes, a centre
    that is infinite or NaN gives zeros.

    CPU tensors go to C++, CUDA tensors to Triton, and all others to the torch reference.
    """
    import torch

    if not (isinstance(images, torch.Tensor) and isinstance(centers, torch.Tensor)):
        raise UsageError("images and centers must be torch tensors")
    if images.ndim != 4 or 0 in images.shape[1:]:
        raise UsageError(f"images must be (B, C, H, W) and hold pixels, not {tuple(images.shape)}")
    if not (images.is_floating_point() or images.dtype in (torch.uint8, torch.uint16)):
        raise UsageError(f"images must be uint8, uint16 or floating point, not {images.dtype}")
    if centers.ndim not in (2, 3) or centers.shape[0] != len(images) or centers.shape[-1] != 2:
        raise UsageError(f"centers must be ({len(images)}, 2) or ({len(images)}, T, 2), not {tuple(centers.shape)}")
    whole_number("size", size, 1, 4096)
    whole_number("scales", scales, 1, 8)
    whole_number("pool", pool, 1, 256 >> (scales - 1))
    if padding_mode not in ("zeros", "edge"):
        raise UsageError(f"padding_mode must be 'zeros' or 'edge', not {padding_mode!r}")

    points = centers.detach().to(images.device, torch.float32).contiguous()
    kernel = _kernel_for(images.device.type, str(images.dtype))
    glimpses = kernel(
        images.detach(), points if centers.ndim == 3 else points[:, None], size, scales, pool, padding_mode
    )
    return glimpses if centers.ndim == 3 else glimpses[:, 0]


@cache
def _kernel_for(device: str, dtype: str) -> Kernel:
    if device == "cuda" and find_spec("triton"):
        module = "triton_crop"
    elif (
        device == "cpu"
        and not ENGINE_ERROR
        and dtype in ("torch.uint8", "torch.uint16", "torch.float32", "torch.float64")
    ):
        module = "cpu_crop"
    else:
        module = "reference"
    return import_module(f"fixcore.kernels.{module}").crop
