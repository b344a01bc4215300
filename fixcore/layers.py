"""A model's layers, derived from its config. Their names and shapes belong to the file format.

The torch modules, the native engine and the ONNX graphs are all built from this one list.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from fixcore.config import Config
from fixcore.errors import UsageError
from fixcore.graph import Node, Shape

LARGEST = 2**28  # The floats in a model's weights, and in any one step of a fixation: 1 GB each.


class Layer(NamedTuple):
    name: str
    kind: Literal["conv", "linear", "norm"]  # A norm is a layer norm.
    shape: tuple[int, ...]  # (outputs, inputs, kernel, kernel), (outputs, inputs) or (outputs,)
    stride: int = 1
    padding: int = 0  # Zeros, on each side.
    groups: int = 1
    dtype: str = "float32"

    def tensors(self) -> dict[str, tuple[tuple[int, ...], str]]:
        """The shape and the type of each tensor that a model file holds for it, as `name.weight` and so on."""
        outputs = self.shape[:1]
        if self.dtype == "float32":
            return {"weight": (self.shape, "float32"), "bias": (outputs, "float32")}
        return {
            "weight": (self.shape, "int8"),
            "bias": (outputs, "int32"),
            "weight_scale": (outputs, "float32"),
            "input_scale": ((1,), "float32"),
            "input_zero_point": ((1,), "uint8"),
            "output_scale": ((1,), "float32"),
            "output_zero_point": ((1,), "uint8"),
        }


def layers(config: Config, prefix: str = "") -> dict[str, Layer]:
    """The layers whose names begin with `prefix`, by name. Within a part, they are in the order in which they run."""
    parts = (_encoder, _decoder, _heads, _overview, _familiarity)
    return {layer.name: layer for part in parts for layer in part(config) if layer.name.startswith(prefix)}


def tensor_types(config: Config) -> dict[str, tuple[tuple[int, ...], str]]:
    """The name, the shape and the type of every tensor in a model file."""
    types = {f"{name}.{part}": kind for name, layer in layers(config).items() for part, kind in layer.tensors().items()}
    return types | ({"start_token": ((config.width,), "float32")} if config.start_token else {})


def tensor_shapes(config: Config) -> dict[str, tuple[int, ...]]:
    """The name and shape of every tensor in a model file."""
    return {name: shape for name, (shape, _) in tensor_types(config).items()}


def parameter_count(config: Config) -> int:
    return sum(map(math.prod, tensor_shapes(config).values()))


def check_size(config: Config) -> Config:
    """Refuse a model that is too large to run, before anything is allocated for it."""
    if (count := parameter_count(config)) > LARGEST:
        raise UsageError(f"the model has {count:,} parameters, and the limit is {LARGEST:,}")
    shapes = config.encoder_shapes()
    for i, node in enumerate(config.encoder_convs, start=1):
        window = node.kernel**2 * shapes[i - node.input].channels
        if (floats := shapes[i].side ** 2 * max(window, shapes[i].channels)) > LARGEST:
            raise UsageError(f"a convolution would work on {floats:,} values a fixation, and the limit is {LARGEST:,}")
    return config


def overview_density(config: Config) -> float:
    """The values in the overview's largest map, for each pixel of the image. Without an overview, 0."""
    densest, side = 0.0, config.overview_pool
    for conv in _overview(config):
        (outputs, inputs, *_), before, side = conv.shape, side, side * conv.stride
        densest = max(densest, inputs / before**2, outputs / side**2)
    return densest


def graph_layers(nodes: Sequence[Node], shapes: Sequence[Shape], prefix: str = "") -> Iterator[Layer]:
    """A layer for each convolution of a graph whose maps have these shapes, named by its node's number."""
    for i, node in enumerate(nodes):
        if node.op == "conv":
            groups = node.channels if node.depthwise else 1
            shape = node.channels, shapes[i + 1 - node.input].channels // groups, node.kernel, node.kernel
            yield Layer(f"{prefix}{i}", "conv", shape, node.stride, node.padding, groups, node.dtype)


def _conv(name: str, inputs: int, outputs: int, kernel: int, stride: int = 1, padding: int = 0) -> Layer:
    return Layer(name, "conv", (outputs, inputs, kernel, kernel), stride, padding)


def _linear(name: str, inputs: int, outputs: int) -> Layer:
    return Layer(name, "linear", (outputs, inputs))


def _norm(name: str, width: int) -> Layer:
    return Layer(name, "norm", (width,))


def _mlp(name: str, inputs: int, hidden: int, outputs: int) -> Iterator[Layer]:
    if hidden:
        yield _linear(f"{name}.hidden", inputs, hidden)
    yield _linear(f"{name}.out", hidden or inputs, outputs)


def _encoder(config: Config) -> Iterator[Layer]:
    shapes, hidden = config.encoder_shapes(), config.glimpse_width
    features = shapes[-1].channels * shapes[-1].side ** 2 * (config.scales if config.per_scale else 1)
    if config.encoder == "ram":
        yield _linear("encoder.what", features, hidden)
        yield _linear("encoder.where", 2, hidden)
        yield _linear("encoder.join", 2 * hidden, config.width)
        return
    yield from graph_layers(config.convs, shapes, "encoder.convs.")
    yield _linear("encoder.project", features, config.width)
    yield _norm("encoder.norm", config.width)


def _decoder(config: Config) -> Iterator[Layer]:
    width = config.width
    if config.core != "transformer":
        gates = 4 if config.core == "lstm" else 1
        yield _linear("decoder.from_token", width, gates * width)
        yield _linear("decoder.from_state", width, gates * width)
        return
    for i in range(config.layers):
        block = f"decoder.blocks.{i}"
        yield _norm(f"{block}.attention_norm", width)
        yield _linear(f"{block}.qkv", width, 3 * width)
        yield _linear(f"{block}.attention_out", width, width)
        yield _norm(f"{block}.feedforward_norm", width)
        yield from _mlp(f"{block}.feedforward", width, config.feedforward, width)
    yield _norm("decoder.norm", width)


def _heads(config: Config) -> Iterator[Layer]:
    for head, outputs in config.head_outputs().items():
        yield from _mlp(head, config.width, config.head_width, outputs)
    if config.detection_head:
        yield _linear("detection_head", config.width, config.detection_size)


def _overview(config: Config) -> Iterator[Layer]:
    if config.has_overview:
        planes = [config.channels, *(conv.channels for conv in config.overview_convs)]
        for i, conv in enumerate(config.overview_convs):
            yield _conv(f"overview.convs.{i}", planes[i], conv.channels, conv.kernel, conv.stride, conv.kernel // 2)
        yield _conv("overview.out", planes[-1], 3, 1)  # A cell's shift in x and y, and its score.


def _familiarity(config: Config) -> Iterator[Layer]:
    if config.familiarity:
        features = sum(conv.shape[0] for conv in [*_overview(config)][:-1]) or config.width
        yield _linear("familiarity", features, features)
