"""A model's layers, derived from its config. Their names and shapes belong to the file format.

The torch modules, the native engine and the ONNX graphs are all built from this one list.
"""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from fixcore.config import Config
from fixcore.errors import UsageError

LARGEST = 2**28  # The floats in a model's weights, and in any one step of a fixation: 1 GB each.


class Layer(NamedTuple):
    """A model file holds `name.weight`, of this `shape`, and `name.bias`, with a value for each output."""

    name: str
    kind: Literal["conv", "linear", "norm"]  # A norm is a layer norm.
    shape: tuple[int, ...]  # (outputs, inputs, kernel, kernel), (outputs, inputs) or (outputs,)
    stride: int = 1
    padding: int = 0  # Zeros, on each side.


def layers(config: Config, prefix: str = "") -> dict[str, Layer]:
    """The layers whose names begin with `prefix`, by name. Within a part, they are in the order in which they run."""
    parts = (_encoder, _decoder, _heads, _overview, _familiarity)
    return {layer.name: layer for part in parts for layer in part(config) if layer.name.startswith(prefix)}


def tensor_shapes(config: Config) -> dict[str, tuple[int, ...]]:
    """The name and shape of every tensor in a model file."""
    weights = {f"{name}.weight": layer.shape for name, layer in layers(config).items()}
    biases = {f"{name}.bias": layer.shape[:1] for name, layer in layers(config).items()}
    return weights | biases | ({"start_token": (config.width,)} if config.start_token else {})


def parameter_count(config: Config) -> int:
    return sum(map(math.prod, tensor_shapes(config).values()))


def check_size(config: Config) -> Config:
    """Refuse a model that is too large to run, before anything is allocated for it."""
    if (count := parameter_count(config)) > LARGEST:
        raise UsageError(f"the model has {count:,} parameters, and the limit is {LARGEST:,}")
    for side, conv in zip(config.feature_sides()[1:], layers(config, "encoder.convs.").values(), strict=True):
        if (floats := side**2 * max(math.prod(conv.shape[1:]), conv.shape[0])) > LARGEST:
            raise UsageError(f"a convolution would work on {floats:,} values a fixation, and the limit is {LARGEST:,}")
    return config


def overview_density(config: Config) -> float:
    """The values in the overview's largest map, for each pixel of the image. Without an overview, 0."""
    densest, side = 0.0, config.overview_pool
    for conv in _overview(config):
        (outputs, inputs, *_), before, side = conv.shape, side, side * conv.stride
        densest = max(densest, inputs / before**2, outputs / side**2)
    return densest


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
    planes, hidden = config.feature_channels(), config.glimpse_width
    features = planes[-1] * config.feature_sides()[-1] ** 2
    if config.encoder == "ram":
        yield _linear("encoder.what", features, hidden)
        yield _linear("encoder.where", 2, hidden)
        yield _linear("encoder.join", 2 * hidden, config.width)
        return
    for i, conv in enumerate(config.encoder_convs):
        yield _conv(f"encoder.convs.{i}", planes[i], conv.channels, conv.kernel, conv.stride, conv.padding)
    if config.encoder == "resnet":
        yield _conv("encoder.resnet.stem", 3, 64, 7, stride=2, padding=3)
        for i, (inputs, outputs) in enumerate(config.resnet_layout()):
            block = f"encoder.resnet.blocks.{i}"
            yield _conv(f"{block}.first", inputs, outputs, 3, stride=outputs // inputs, padding=1)
            yield _conv(f"{block}.second", outputs, outputs, 3, padding=1)
            if inputs != outputs:
                yield _conv(f"{block}.shortcut", inputs, outputs, 1, stride=2)
            features = config.scales * outputs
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
