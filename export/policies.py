"""Where to look next, as `fixcore.nn.policies`. Each action gives (N, 2) centres, which are not clamped yet."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fixcore.config import VISIT_COST, Config
from fixcore.export.builder import Value
from fixcore.export.network import Network
from fixcore.nn.policies import RANDOM_PLACES


class Heads:
    """The heads' hidden layers are one product, and each output is a product of its own, so none needs a Split."""

    def __init__(self, net: Network, hidden: Value) -> None:
        self._net, self._hidden = net, hidden
        self._names = [name for name in net.config.head_outputs() if name != "value_head"]
        if net.config.head_width:
            weights, biases = zip(*(net.parameters[f"{name}.hidden"] for name in self._names), strict=True)
            self._hidden = net.op.Relu(net.linear("heads.hidden", hidden, np.vstack(weights), np.hstack(biases)))

    def __call__(self, head: str, first: int = 0, stop: int | None = None) -> Value:
        """The outputs `[first:stop]` of one head."""
        weight, bias = (array[first:stop] for array in self._net.parameters[f"{head}.out"])
        if self._net.config.head_width:
            weight = np.kron([name == head for name in self._names], weight)
        return self._net.linear(f"{head}.out.{first}", self._hidden, weight, bias)


def polar(config: Config, heads: Heads, center: Value, image_size: Value) -> Value:
    op = center.op
    direction, distance = heads("move_head", 0, 2), op.Sigmoid(heads("move_head", 2))
    move = direction * (distance / (op.ReduceL2(direction, [1]) + 1e-3))
    units = image_size * np.eye(2) if config.move_unit == "image" else np.eye(2)
    return op.Gemm(move, units, center, alpha=float(config.max_move))


def xy(config: Config, heads: Heads, center: Value, image_size: Value) -> Value:
    return center.op.Sigmoid(heads("move_head")) * image_size


def xy_linear(config: Config, heads: Heads, center: Value, image_size: Value) -> Value:
    return (heads("move_head") + 1.0) * (image_size / 2.0)


def xy_discrete(config: Config, heads: Heads, center: Value, image_size: Value) -> Value:
    cells = center.op.ArgMax(heads("move_head").reshape(-1, 2, config.bins), axis=2, keepdims=0)
    return _cell_center(config, cells, image_size)


def grid(config: Config, heads: Heads, center: Value, image_size: Value) -> Value:
    op = center.op
    cells = op.Mod(op.ArgMax(heads("move_head"), axis=1) / [1, config.bins], config.bins)  # Numbered along the rows.
    return _cell_center(config, cells, image_size)


def random(config: Config, heads: Heads, center: Value, image_size: Value) -> Value:
    op = center.op
    x, y = op.Split(op.Floor(center * 16.0).to(np.int64), axis=1, num_outputs=2, outputs=2)
    return op.GatherND(RANDOM_PLACES, op.Mod(x + y * 1571, len(RANDOM_PLACES))) * image_size


ACTIONS: dict[str, Callable[[Config, Heads, Value, Value], Value]] = {
    action.__name__: action for action in (polar, xy, xy_linear, xy_discrete, grid, random)
}


def _cell_center(config: Config, cells: Value, image_size: Value) -> Value:
    return (cells.to(np.float32) + 0.5) * image_size / float(config.bins)


class Places(NamedTuple):
    """The overview's policy, as `fixcore.nn.overview`. Cells come last, so that each operator runs along them."""

    points: Value  # (N, 2, cells)
    scores: Value  # (N, 1, cells)

    @classmethod
    def unpack(cls, state: Value) -> "Places":
        """From (N, cells, 3), as the graphs' inputs and outputs have it."""
        return cls(*state.op.Split(state.op.Transpose(state, perm=[0, 2, 1]), [2, 1], axis=1, outputs=2))

    def pack(self) -> Value:
        op = self.points.op
        return op.Transpose(op.Concat(*self, axis=1), perm=[0, 2, 1])

    def visit(self, center: Value, window: int) -> "Places":
        op = center.op
        distance = op.Max(*op.Split(op.Abs(self.points - op.Unsqueeze(center, [2])), axis=1, num_outputs=2, outputs=2))
        return Places(self.points, self.scores - op.Less(distance, window / 2).to(np.float32) * VISIT_COST)

    def best(self) -> Value:
        op = self.points.op
        cell = op.ArgMax(self.scores, axis=2)
        return op.Flatten(op.GatherElements(self.points, op.Concat(cell, cell, axis=1), axis=2))
