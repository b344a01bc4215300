"""The overview, as `fixcore.nn.overview`. It opens `model.onnx`, and is the whole of `overview.onnx`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fixcore.config import VISIT_COST, Config
from fixcore.export.builder import Value
from fixcore.export.crop import Image
from fixcore.export.decoders import state_shapes
from fixcore.export.familiarity import looks_familiar
from fixcore.export.network import Network
from fixcore.export.pooling import pool


class Places(NamedTuple):
    """Cells come last, so that each operator runs along them."""

    points: Value  # (N, 2, cells)
    scores: Value  # (N, 1, cells)

    @classmethod
    def unpack(cls, state: Value) -> "Places":
        """From (N, cells, 3), as the graphs' inputs and outputs have it."""
        return cls(*state.op.Split(state.op.Transpose(state, perm=[0, 2, 1]), [2, 1], axis=1, outputs=2))

    def pack(self) -> Value:
        op = self.points.op
        return op.Transpose(op.Concat(*self, axis=1), perm=[0, 2, 1])

    def visit(self, center: Value, config: Config) -> "Places":
        op = center.op
        distance = op.Max(*op.Split(op.Abs(self.points - op.Unsqueeze(center, [2])), axis=1, num_outputs=2, outputs=2))
        cost: Value | float = VISIT_COST
        if config.revisit_cost != VISIT_COST:
            cost = op.Where(op.Less(distance, float(config.glimpse_pool)), VISIT_COST, float(config.revisit_cost))
        return Places(self.points, self.scores - op.Less(distance, config.window / 2).to(np.float32) * cost)

    def best(self) -> Value:
        op = self.points.op
        cell = op.ArgMax(self.scores, axis=2)
        return op.Flatten(op.GatherElements(self.points, op.Concat(cell, cell, axis=1), axis=2))


def survey(net: Network, pooled: Value, image_size: Value) -> tuple[Places, Value | None]:
    """The places of pooled images and, for a model with familiarity, their (N, any) features."""
    op, config = net.op, net.config
    *convs, out = names = net.names("overview.")
    x, means = net.standardise(pooled, names[0], config.channels), []
    for name in convs:
        x = op.Relu(net(name, x))
        means += [op.GlobalAveragePool(x)] if config.familiarity else []
    cells = net(out, x)
    shifts, scores = op.Split(cells.reshape(-1, 3, _product(op.Shape(cells, start=2))), [2, 1], axis=1, outputs=2)

    index, columns = op.Range(0, op.Squeeze(op.Shape(scores, start=2)), 1), op.Shape(cells, start=3)
    grid = op.Concat(op.Mod(index, columns), index / columns, axis=0).reshape(2, -1).to(np.float32)
    side = float(config.cell_side)
    points = (grid * side + config.overview_pool / 2) + op.Tanh(shifts) * side
    places = Places(op.Min(op.Relu(points), op.Unsqueeze(image_size, [1])), scores)
    return places, op.Flatten(op.Concat(*means, axis=1)) if means else None


def _product(sizes: Value) -> Value:
    return sizes.op.Mul(*sizes.op.Split(sizes, num_outputs=2, outputs=2))


def write_overview(net: Network, input_type: DTypeLike) -> None:
    """`overview.onnx`. Given `pooled`, it takes nothing from `image` but the size."""
    op, config = net.op, net.config
    image, shape = Image(op, config, input_type), [None, config.channels, None, None]
    given = op.input("pooled", np.float32, shape, default=np.full((1, config.channels, 1, 1), np.nan))
    with op.subgraph("whole") as whole:
        op.output("pooled_here", pool(image, config, config.overview_pool), np.float32, shape)
    with op.subgraph("given") as other:
        op.output("pooled_already", given, np.float32, shape)
    pooled = op.If(op.IsNaN(op.Gather(given.reshape(-1), 0)), then_branch=whole, else_branch=other)

    places, features = survey(net, pooled, image.size)
    op.output("center", places.best(), np.float32, [None, 2])
    op.output(f"state_{len(state_shapes(config))}", places.pack(), np.float32, [None, "cells", 3])
    if features:
        familiar = net.is_familiar(features)
        if config.camera_tests:  # They need the thumbnail alone.
            familiar = op.And(familiar, looks_familiar(image, config, pooled))
        op.output("familiar", familiar, bool, [None])
