"""The crop as ONNX operators. `fixcore.kernels.crop` defines it.

Only the pixels under the retina are converted, so the cost ignores the image's size. Each function here adds what
depends on the image alone, and returns another that adds one fixation: (N, 2) centres to the (N, channels, size, size)
glimpses of one scale.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from fixcore.config import Config
from fixcore.export.builder import Builder, Value
from fixcore.io.pixels import white_level

WIDEST_GATHER = 24  # Pixels. A wider window is cut sooner as a slice of each image than by an index for each pixel.

Crop = Callable[[Value, Value | None], Value]  # From the centres, and the (n,) images that are wanted, if not all.


class Image:
    """The input `image`, (N, H, W, C), and its sizes as int64 vectors of length 1."""

    def __init__(self, op: Builder, config: Config, dtype: DTypeLike) -> None:
        self.pixels = op.input("image", dtype, ["N", "H", "W", "C"])
        self.count, self.height, self.width, self.channels = op.Split(op.Shape(self.pixels), num_outputs=4, outputs=4)
        self.extent = op.vector(self.width, self.height)
        self.size, self.white = self.extent.to(np.float32), white_level(np.empty(0, dtype))
        # (C, model's channels): from the image's levels to the model's colours. A C other than 1 or 3 fails in use.
        both = np.vstack([config.colour_matrix(1), config.colour_matrix(3)]) / self.white
        self.colours = op.Compress(both, op.Equal(self.channels, [1, 3, 3, 3]), axis=0)

    def block_colours(self, block: int) -> Value:
        """(block * C, model's channels): from the sums of a block's columns to its mean colour."""
        return self.pixels.op.Tile(self.colours / float(block**2), [block, 1])


def retina(image: Image, config: Config) -> Crop:
    """All the scales, as (N, scales * channels, size, size)."""
    op, blocks = image.pixels.op, [config.glimpse_pool << scale for scale in range(config.scales)]
    gathered = [config.size * block <= WIDEST_GATHER and config.padding_mode == "zeros" for block in blocks]
    scales = [
        (by_pixels if few else by_slices)(image, config, block) for block, few in zip(blocks, gathered, strict=True)
    ]
    return scales[0] if len(scales) == 1 else lambda *given: op.Concat(*(crop(*given) for crop in scales), axis=1)


def by_pixels(image: Image, config: Config, block: int) -> Crop:
    """One Gather for the whole batch. Where the window leaves the image, it takes any pixel and masks it."""
    op, side = image.pixels.op, config.size * block
    y, x = np.indices((side, side)).reshape(2, -1)
    pixels = op.Flatten(image.pixels, axis=3)  # (N * H * W, C)
    area = image.height * image.width
    total = op.Squeeze(image.count * area)
    offsets = op.Unsqueeze(op.Range(0, total, op.Squeeze(area)), [1]) + (image.width * y + x)  # (N, side²)
    strides, last = op.vector(1, image.width), total - 1

    # How far each column of the window lies left of the image, each row above it, and then right of it and below it.
    signs = np.repeat(np.hstack([-np.eye(2), np.eye(2)]), side, axis=1)
    far, within = np.maximum(signs, 0), signs.sum(axis=0) * np.tile(np.arange(side), 4)
    margins = op.affine(op.Unsqueeze(image.size, [0]), -far, within + far.sum(axis=0))
    lines = np.tile(np.vstack([np.eye(side)[:, x], np.eye(side)[:, y]]), (2, 1))  # (4 * side, side²)

    def crop(center: Value, chosen: Value | None) -> Value:
        corner = op.Floor(center - (side - 1) / 2)
        beyond = op.Relu(op.Gemm(corner, -signs, margins, alpha=-1.0))
        inside = op.Relu(op.affine(beyond, -lines, 1))
        indices = op.Clip(op.ReduceSum(corner.to(np.int64) * strides, [1]) + offsets, 0, last)
        window = op.MatMul(op.Gather(pixels, indices).to(np.float32), image.colours)
        window = _planes(among(window * op.Unsqueeze(inside, [2]), chosen), config, side)
        return op.AveragePool(window, kernel_shape=[block] * 2, strides=[block] * 2) if block > 1 else window

    return crop


def by_slices(image: Image, config: Config, block: int) -> Crop:
    """A Loop over the batch, which slices the window out of each image, pads it, and sums its rows in blocks."""
    op, size, side = image.pixels.op, config.size, config.size * block
    colours, count = op.Transpose(image.block_colours(block)), op.Squeeze(image.count)
    mode = "edge" if config.padding_mode == "edge" else "constant"
    # A window's table: the image, x and y at which its slice starts, those at which it ends, and its four margins.
    # Each is the corner times a sign, plus an offset, and is never below 0.
    signs = np.hstack([np.eye(2, 3, 1), np.eye(2, 3, 1), -np.eye(2), np.eye(2)])
    is_image = np.array([[1.0, 0, 0, 1, 0, 0, 0, 0, 0, 0]])
    offsets = op.affine(op.Unsqueeze(image.size, [0]), -np.eye(2, 10, 8), [0, 0, 0, 1, side, side, 0, 0, side, side])
    offsets, last = offsets + op.Unsqueeze(op.Range(0, count, 1), [1]).to(np.float32) * is_image, image.size - 1.0

    def crop(center: Value, chosen: Value | None) -> Value:
        wanted = op.Floor(center - (side - 1) / 2)
        corner = op.Min(op.Max(wanted, 1.0 - side), last)  # So the slice is never empty.
        table = op.Max(op.Gemm(corner, -signs, offsets, alpha=-1.0).to(np.int64), 0)
        table, turns = among(table, chosen), op.Size(chosen) if chosen else count

        with op.loop_body(f"window_{side}") as (body, i):
            starts, ends, pads = op.Split(op.Gather(table, i), [3, 3, 4], outputs=3)
            window = op.Slice(image.pixels, starts, ends, [0, 2, 1])
            window = op.Pad(window.to(np.float32), pads, None, [2, 1], mode=mode)
            if block > 1:
                window = op.MatMul(np.ones((1, block)), window.reshape(size, block, -1))
            means = op.Gemm(colours, window.reshape(size**2, -1), transB=1)
            op.output(f"window_{side}_means", means, np.float32, [config.channels, size**2])
        glimpse = op.Loop(turns, True, body=body).reshape(-1, config.channels, size, size)
        if config.padding_mode == "zeros":  # A corner that had to be moved is that of a window wholly outside.
            glimpse = glimpse * among(op.ReduceMin(op.Equal(corner, wanted).to(np.float32), [1]), chosen).reshape(
                -1, 1, 1, 1
            )
        return glimpse

    return crop


def among(rows: Value, chosen: Value | None) -> Value:
    return rows.op.Gather(rows, chosen) if chosen else rows


def _planes(pixels: Value, config: Config, side: int) -> Value:
    """(N, side², channels) to (N, channels, side, side)."""
    if config.channels > 1:
        pixels = pixels.op.Transpose(pixels, perm=[0, 2, 1])
    return pixels.reshape(-1, config.channels, side, side)
