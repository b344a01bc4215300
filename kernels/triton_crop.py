"""The crop in Triton, for CUDA tensors."""

from functools import cache

import torch
import triton
import triton.language as tl
from torch import Tensor

from fixcore.kernels.reference import white_level


# Triton would compile again whenever one of these changed its divisibility by 16: that is, for most new images.
@triton.jit(do_not_specialize=["per_image", "height", "width", "image_stride", "channel_stride", "row_stride"])
def crop_kernel(
    images: tl.tensor,
    values: tl.tensor,
    centers: tl.tensor,
    out: tl.tensor,
    per_image: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    image_stride: tl.tensor,
    channel_stride: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    CHANNELS: tl.constexpr,
    SIZE: tl.constexpr,
    SCALES: tl.constexpr,
    POOL: tl.constexpr,
    EDGE: tl.constexpr,
    WHITE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A program makes a tile of one channel of one glimpse, at every scale.

    The 64-bit arithmetic is done for each row and each column of the tile, which leaves one addition for a pixel.
    If there are `values`, the images' bytes are indices into them.
    """
    program = tl.program_id(0).to(tl.int64)  # Offsets pass 2**31 at 60 photos of 12 megapixels.
    glimpse, channel = program // CHANNELS, program % CHANNELS
    plane = images + (glimpse // per_image) * image_stride + channel * channel_stride
    center_x, center_y = tl.load(centers + 2 * glimpse), tl.load(centers + 2 * glimpse + 1)
    row = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(2) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    finite = (tl.abs(center_x) < float("inf")) & (tl.abs(center_y) < float("inf"))
    rows_read = tl.where(finite, SIZE, 0)

    for scale in tl.static_range(SCALES):
        left, top = _corner(center_x, SIZE * POOL << scale), _corner(center_y, SIZE * POOL << scale)
        total = tl.zeros((ROWS, COLUMNS), tl.float32)
        for dy in range(POOL << scale):
            y, y_read = _pad(top + row * (POOL << scale) + dy, height, row < rows_read, EDGE)
            lines = plane + y * row_stride
            for dx in range(POOL << scale):
                x, x_read = _pad(left + column * (POOL << scale) + dx, width, column < SIZE, EDGE)
                pixels = tl.load(lines + x * column_stride, y_read & x_read, other=0)
                if values is not None:
                    pixels = tl.load(values + pixels.to(tl.int32), y_read & x_read, other=0)
                total += pixels.to(tl.float32)
        first = ((glimpse * SCALES + scale) * CHANNELS + channel) * (SIZE * SIZE)
        mean = tl.div_rn(total, WHITE * (POOL * POOL << 2 * scale))  # "/" is not exact.
        tl.store(out + first + (row * SIZE + column), mean, (row < SIZE) & (column < SIZE))


@triton.jit
def _corner(center: tl.tensor, SIDE: tl.constexpr) -> tl.tensor:
    """A window's first pixel. One that is too far to be an integer, or NaN, is put nearer, but outside the image."""
    first = tl.floor(center - (SIDE - 1) / 2)
    return tl.where(first > -SIDE, tl.minimum(first, 2.0**40), -1.0 * SIDE).to(tl.int64)


@triton.jit
def _pad(index: tl.tensor, extent: tl.tensor, wanted: tl.tensor, EDGE: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Along one axis: the pixels to read, and which of them are not zeros."""
    if EDGE:
        index = tl.minimum(tl.maximum(index, 0), extent - 1)
    else:
        wanted &= (index >= 0) & (index < extent)
    return index, wanted


@cache
def _float8_values(dtype: torch.dtype, device: torch.device) -> Tensor:
    """What each byte stands for. Triton converts only some kinds of float8, and only on some GPUs."""
    return torch.arange(256, dtype=torch.uint8).view(dtype).float().to(device)


def constants(
    dtype: torch.dtype, channels: int, size: int, scales: int, pool: int, padding_mode: str
) -> dict[str, float]:
    """The kernel's compile-time arguments."""
    columns = min(triton.next_power_of_2(size), 64)
    tile = {"ROWS": min(columns, 32), "COLUMNS": columns}
    retina = {"SIZE": size, "SCALES": scales, "POOL": pool, "EDGE": padding_mode == "edge"}
    return {"CHANNELS": channels, "WHITE": white_level(dtype), **retina, **tile}


def crop(images: Tensor, centers: Tensor, size: int, scales: int, pool: int = 1, padding_mode: str = "zeros") -> Tensor:
    batch, channels, height, width = images.shape
    per_image = centers.shape[1]
    out = images.new_empty((batch, per_image, scales, channels, size, size), dtype=torch.float32)
    if out.numel():
        fixed = constants(images.dtype, channels, size, scales, pool, padding_mode)
        values = None
        if images.is_floating_point() and images.itemsize == 1:
            images, values = images.view(torch.uint8), _float8_values(images.dtype, images.device)
        grid = (batch * per_image * channels, triton.cdiv(size, fixed["ROWS"]), triton.cdiv(size, fixed["COLUMNS"]))
        with torch.cuda.device_of(images):  # Triton launches on the current device, not the tensor's.
            crop_kernel[grid](images, values, centers, out, per_image, height, width, *images.stride(), **fixed)
    return out
