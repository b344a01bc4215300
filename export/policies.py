"""Where to look next, as `fixcore.nn.actions` and `policies`."""

from collections.abc import Callable, Sequence

import numpy as np

from fixcore.config import Config
from fixcore.export.builder import Shape, Value
from fixcore.export.crop import Image
from fixcore.export.network import Network
from fixcore.export.overview import Places, survey
from fixcore.nn.actions import RANDOM_PLACES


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


class LocationPolicy:
    """A policy without state: it begins at the config's `start`, and goes where its action says."""

    shapes: Sequence[Shape] = ()  # Of the tensors of its state,
    packed_shapes: Sequence[Shape] = ()  # and of those that `step.onnx` takes in their place.
    has_features = False  # Whether familiarity is judged by what `init` sees, rather than by the first token.

    def __init__(self, net: Network) -> None:
        self.net = net

    def init(self, image: Image, pooled: Value | None) -> tuple[Value, list[Value], Value | None]:
        """The first centres, the first state, and any features. `pooled` is what an overview takes."""
        return image.size * np.array(self.net.config.start), [], None

    def next(self, heads: Heads, center: Value, image_size: Value, state: list[Value]) -> tuple[Value, list[Value]]:
        op, config = self.net.op, self.net.config
        wanted = ACTIONS[config.action](config, heads, center, image_size)
        return op.Min(op.Relu(wanted), image_size) if config.clamp else wanted, state

    def unpack(self, state: list[Value]) -> list[Value]:
        return state

    def pack(self, state: list[Value]) -> list[Value]:
        return state


class OverviewPolicy(LocationPolicy):
    """Goes to the best of the overview's places, as earlier visits leave them. All of them lie inside the image."""

    shapes = (("N", 2, "cells"), ("N", 1, "cells"))
    packed_shapes = (("N", "cells", 3),)
    has_features = True

    def init(self, image: Image, pooled: Value | None) -> tuple[Value, list[Value], Value | None]:
        assert pooled
        places, features = survey(self.net, pooled, image.size)
        return places.best(), list(places), features

    def next(self, heads: Heads, center: Value, image_size: Value, state: list[Value]) -> tuple[Value, list[Value]]:
        places = Places(*state).visit(center, self.net.config)
        return places.best(), list(places)

    def unpack(self, state: list[Value]) -> list[Value]:
        return list(Places.unpack(*state))

    def pack(self, state: list[Value]) -> list[Value]:
        return [Places(*state).pack()]


def location_policy(net: Network) -> LocationPolicy:
    return {"overview": OverviewPolicy}.get(net.config.action, LocationPolicy)(net)
