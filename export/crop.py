"""The crop as ONNX operators. `fixcore.kernels.crop` defines it."""

from typing import Any

import numpy as np
import onnx_ir as ir

from fixcore.config import Config
from fixcore.export.graphs import FLOAT, INT64, colour_columns, constant


class Crop:
    """Gathers from the flat image and converts only what it took, so its cost ignores the image's size.

    What depends on the image alone is added to the graph of `op` once, here. Each call adds one fixation.
    """

    def __init__(self, op: Any, image: ir.Value, config: Config) -> None:
        self._config = config
        self._pixels = op.Reshape(image, [-1])
        count, height, width, channels = op.Split(op.Shape(image), num_outputs=4, _outputs=4)
        self.count = count  # (1,)
        self.rows = op.Range(0, op.Squeeze(count), 1)  # (N,)
        self.image_size = op.Cast(op.Concat(width, height, axis=0), to=FLOAT)
        self._last_pixel = op.Unsqueeze(op.Sub(self.image_size, 1.0), [1])  # (2, 1)

        row_stride = op.Mul(width, channels)
        self._strides = op.Unsqueeze(op.Concat(channels, row_stride, axis=0), [0])  # (1, 2): of x and y
        image_offsets = op.Unsqueeze(op.Mul(self.rows, op.Mul(height, row_stride)), [1, 2])
        self._planes = op.Add(image_offsets, op.Unsqueeze(op.Range(0, op.Squeeze(channels), 1), [1]))  # (N, C, 1)
        self._colours = colour_columns(op, config, channels)

    def __call__(self, op: Any, rows: ir.Value, center: ir.Value) -> ir.Value:
        """(n,) image numbers and (n, 2) centres to (n, scales, channels, size, size)."""
        size, channels = self._config.size, self._config.channels
        planes, center = op.Gather(self._planes, rows), op.Unsqueeze(center, [2])
        glimpses = []
        for scale in range(self._config.scales):
            block, side = 2**scale, size * 2**scale
            grid = constant(op, f"grid_{scale}", np.indices((side, side), np.float32)[::-1].reshape(2, -1))
            wanted = op.Add(op.Floor(op.Sub(center, (side - 1) / 2)), grid)  # (n, 2, side²): x, then y
            nearest = op.Min(op.Relu(wanted), self._last_pixel)
            indices = op.Add(planes, op.MatMul(self._strides, op.Cast(nearest, to=INT64)))  # (n, C, side²)
            window = op.MatMul(self._colours, op.Cast(op.Gather(self._pixels, indices), to=FLOAT))
            window = op.Mul(window, op.ReduceMin(op.Cast(op.Equal(wanted, nearest), to=FLOAT), [1]))
            if scale:
                window = op.Reshape(window, [-1, channels, side, side])
                window = op.AveragePool(window, kernel_shape=[block, block], strides=[block, block])
            glimpses.append(op.Reshape(window, [-1, 1, channels, size, size]))
        return op.Concat(*glimpses, axis=1) if len(glimpses) > 1 else glimpses[0]
