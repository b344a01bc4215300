"""The crop in Triton, for CUDA tensors."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fixcore.kernels.reference import white_level


# Triton would compile again whenever one of these changed its divisibility by 16: that is, for most new images.
@triton.jit(do_not_specialize=["per_image", "height", "width", "image_stride", "channel_stride", "row_stride"])
def crop_kernel(
    images: tl.tensor,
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
    WHITE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A program makes a tile of one channel of one glimpse, at every scale.

    The 64-bit arithmetic is done for each row and each column of the tile, which leaves one addition for a pixel.
    """
    program = tl.program_id(0).to(tl.int64)  # Offsets pass 2**31 at 60 photos of 12 megapixels.
    glimpse, channel = program // CHANNELS, program % CHANNELS
    plane = images + (glimpse // per_image) * image_stride + channel * channel_stride
    center_x, center_y = tl.load(centers + 2 * glimpse), tl.load(centers + 2 * glimpse + 1)
    row = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(2) * COLUMNS + tl.arange(0, COLUMNS)[None, :]

    for scale in tl.static_range(SCALES):
        left, top = _corner(center_x, SIZE << scale), _corner(center_y, SIZE << scale)
        total = tl.zeros((ROWS, COLUMNS), tl.float32)
        for dy in range(1 << scale):
            y = top + (row << scale) + dy
            lines, y_inside = plane + y * row_stride, (row < SIZE) & (y >= 0) & (y < height)
            for dx in range(1 << scale):
                x = left + (column << scale) + dx
                x_inside = (column < SIZE) & (x >= 0) & (x < width)
                total += tl.load(lines + x * column_stride, y_inside & x_inside, other=0).to(tl.float32)
        first = ((glimpse * SCALES + scale) * CHANNELS + channel) * (SIZE * SIZE)
        mean = tl.div_rn(total, WHITE * (1 << 2 * scale))  # "/" is not exact.
        tl.store(out + first + (row * SIZE + column), mean, (row < SIZE) & (column < SIZE))


@triton.jit
def _corner(center: tl.tensor, SIDE: tl.constexpr) -> tl.tensor:
    """A window's first pixel. One that is too far to be an integer, or NaN, is put just outside the image."""
    first = tl.floor(center - (SIDE - 1) / 2)
    return tl.where(tl.abs(first) < 2.0**40, first, -1.0 * SIDE).to(tl.int64)


def constants(dtype: torch.dtype, channels: int, size: int, scales: int) -> dict[str, float]:
    """The kernel's compile-time arguments."""
    columns = min(triton.next_power_of_2(size), 64)
    tile = {"ROWS": min(columns, 32), "COLUMNS": columns}
    return {"CHANNELS": channels, "SIZE": size, "SCALES": scales, "WHITE": white_level(dtype), **tile}


def crop(images: Tensor, centers: Tensor, size: int, scales: int) -> Tensor:
    batch, channels, height, width = images.shape
    per_image = centers.shape[1]
    out = images.new_empty((batch, per_image, scales, channels, size, size), dtype=torch.float32)
    if out.numel():
        fixed = constants(images.dtype, channels, size, scales)
        grid = (batch * per_image * channels, triton.cdiv(size, fixed["ROWS"]), triton.cdiv(size, fixed["COLUMNS"]))
        with torch.cuda.device_of(images):  # Triton launches on the current device, not the tensor's.
            crop_kernel[grid](images, centers, out, per_image, height, width, *images.stride(), **fixed)
    return out
