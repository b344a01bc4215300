"""`overview.onnx`: whole images to the first centres and the places. `fixcore.nn.overview` defines it."""

from typing import Any

import numpy as np
import onnx_ir as ir
from onnxscript import GraphBuilder

from fixcore.export.graphs import FLOAT, OPSET, UINT8, colour_columns, constant
from fixcore.nn import Model


def overview_graph(model: Model) -> ir.Graph:
    builder = GraphBuilder(ir.Graph([], [], nodes=[], opset_imports={"": OPSET}, name="overview"))
    op: Any = builder.op
    config, weights, block = model.config, model.weights(), model.config.overview_pool

    def conv(x: ir.Value, name: str, stride: int) -> ir.Value:
        weight, bias = (constant(op, key, weights[key]) for key in (f"overview.{name}.weight", f"overview.{name}.bias"))
        return op.Conv(
            x, weight, bias, strides=[stride] * 2, pads=[weights[f"overview.{name}.weight"].shape[2] // 2] * 4
        )

    image = builder.input("image", UINT8, ["N", "H", "W", "C"])
    count, height, width, channels = op.Split(op.Shape(image), num_outputs=4, _outputs=4)
    rows, columns = (op.Div(op.Add(side, block - 1), block) for side in (height, width))
    below, beside = op.Sub(op.Mul(rows, block), height), op.Sub(op.Mul(columns, block), width)
    # As (N, H, W * C), whose rows are long runs.
    lines = op.Reshape(image, op.Concat(count, height, op.Mul(width, channels), axis=0))
    lines = op.Pad(lines, op.Concat([0, 0, 0, 0], below, op.Mul(beside, channels), axis=0))
    bands = op.Concat(op.Mul(count, rows), [block], op.Mul(op.Mul(columns, block), channels), axis=0)
    sums = op.ReduceSum(op.Reshape(op.Cast(lines, to=FLOAT), bands), [1], keepdims=0)
    sums = op.Reshape(sums, op.Concat(count, rows, columns, op.Mul(channels, block), axis=0))
    mix = op.Tile(op.Transpose(colour_columns(op, config, channels)), [block, 1])  # Sums across, and recolours.
    x = op.Transpose(op.MatMul(sums, op.Div(mix, float(block**2))), perm=[0, 3, 1, 2])
    mean, std = (np.reshape(values, (-1, 1, 1)).astype(np.float32) for values in (config.mean, config.std))
    x = op.Div(op.Sub(x, constant(op, "mean", mean)), constant(op, "std", std))

    for i, layer in enumerate(config.overview_convs):
        x = op.Relu(conv(x, f"convs.{i}", layer.stride))
    x = conv(x, "out", 1)
    _, _, rows, columns = op.Split(op.Shape(x), num_outputs=4, _outputs=4)
    cells = op.Transpose(op.Reshape(x, op.Concat(count, [3], op.Mul(rows, columns), axis=0)), perm=[0, 2, 1])
    shifts, scores = op.Split(cells, [2, 1], axis=2, _outputs=2)
    index = op.Unsqueeze(op.Range(0, op.Squeeze(op.Mul(rows, columns)), 1), [1])
    anchors = op.Cast(op.Concat(op.Mod(index, columns), op.Div(index, columns), axis=1), to=FLOAT)
    side = float(config.cell_side)
    points = op.Add(op.Add(op.Mul(anchors, side), block / 2), op.Mul(op.Tanh(shifts), side))
    points = op.Min(op.Relu(points), op.Cast(op.Concat(width, height, axis=0), to=FLOAT))
    center = op.GatherND(points, op.ArgMax(scores, axis=1, keepdims=0), batch_dims=1)

    places, name = op.Concat(points, scores, axis=2), f"state_{len(model.decoder.initial_state(1))}"
    for value, label, shape in [(center, "center", ir.Shape(["N", 2])), (places, name, ir.Shape(["N", "cells", 3]))]:
        value.dtype, value.shape = FLOAT, shape
        builder.add_output(value, label)
    return builder.graph
