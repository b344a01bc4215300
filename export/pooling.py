"""An image's thumbnail, as `fixcore.kernels.pooling`."""

import numpy as np

from fixcore.config import Config
from fixcore.export.builder import Value
from fixcore.export.crop import Image

# The values of each image that are taken at a time: enough to be worth a Loop's turn, and within the cache.
BAND = 2**20


def pool(image: Image, config: Config, block: int) -> Value:
    """The (N, channels, rows, columns) means of blocks. Sums are products, since ReduceSum takes ten times as long."""
    op, line = image.pixels.op, image.width * image.channels
    rows, columns = ((side + (block - 1)) / block for side in (image.height, image.width))
    bands = op.Min((rows * line * block - 1) / BAND + 1, rows)
    band_rows = (rows - 1) / bands + 1
    # (bands, band_rows, block): each row of pixels. Where those run out, the last is taken again with no weight.
    wanted = op.Range(0, op.Squeeze(bands * band_rows * block), 1).reshape(bands, -1, block)
    taken, is_bytes = op.Min(wanted, image.height - 1), image.white == 255
    weights = op.Unsqueeze(op.Less(wanted, image.height), [2]).to(np.uint8 if is_bytes else np.float32)
    weights = op.Expand(op.Unsqueeze(weights, [1]), op.vector(image.count, 1, 1, 1))
    lines, beside = image.pixels.reshape(-1, image.height, line), op.vector(0, columns * block * image.channels - line)
    blocks, colours = op.vector(-1, image.channels * block), op.Transpose(image.block_colours(block))
    with op.loop_body("band") as (body, i):
        band, ones = op.Gather(lines, op.Gather(taken, i), axis=1), op.Gather(weights, i)
        sums = op.MatMulInteger(ones, band).to(np.float32) if is_bytes else op.MatMul(ones, band.to(np.float32))
        means = op.Gemm(colours, op.Reshape(op.Pad(sums, beside, None, [3]), blocks), transB=1)
        op.output("band_means", means, np.float32, [config.channels, None])
    means = op.Loop(op.Squeeze(bands), True, body=body).reshape(bands, config.channels, -1, band_rows * columns)
    pooled = op.Reshape(
        op.Transpose(means, perm=[2, 1, 0, 3]), op.vector(-1, config.channels, bands * band_rows, columns)
    )
    pooled = op.Slice(pooled, [0], rows, [2])
    if config.padding_mode == "edge":
        pooled = pooled / (op.Unsqueeze(_filled(image.height, block), [1]) * _filled(image.width, block))
    return pooled


def _filled(extent: Value, block: int) -> Value:
    """The share of each block along one axis that lies inside the image."""
    op = extent.op
    return op.Min(op.Range(op.Squeeze(extent), 0, -block).to(np.float32) / float(block), 1.0)
