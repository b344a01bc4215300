"""The name and shape of every tensor in a model file. They belong to the format."""

import math

from fixcore.config import Config
from fixcore.errors import UsageError

Shapes = dict[str, tuple[int, ...]]

LARGEST = 2**28  # The floats in a model's weights, and in any one step of a fixation: 1 GB each.


def tensor_shapes(config: Config) -> Shapes:
    """Each layer has a weight, outputs first, and a bias."""
    layers = _encoder(config) | _core(config) | _heads(config) | (_overview(config) if config.has_overview else {})
    weights = {f"{name}.weight": shape for name, shape in layers.items()}
    biases = {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    return weights | biases | ({"start_token": (config.width,)} if config.start_token else {})


def parameter_count(config: Config) -> int:
    return sum(map(math.prod, tensor_shapes(config).values()))


def check_size(config: Config) -> Config:
    """Refuse a model that is too large to run, before anything is allocated for it."""
    if (count := parameter_count(config)) > LARGEST:
        raise UsageError(f"the model has {count:,} parameters, and the limit is {LARGEST:,}")
    layers = zip(config.feature_sides()[1:], config.feature_channels(), config.encoder_convs, strict=False)
    for side, planes, conv in layers:
        if (floats := side**2 * max(planes * conv.kernel**2, conv.channels)) > LARGEST:
            raise UsageError(f"a convolution would work on {floats:,} values a fixation, and the limit is {LARGEST:,}")
    return config


def _encoder(config: Config) -> Shapes:
    width, planes, hidden = config.width, config.feature_channels(), config.glimpse_width
    features = planes[-1] * config.feature_sides()[-1] ** 2
    if config.encoder == "ram":
        return {"encoder.what": (hidden, features), "encoder.where": (hidden, 2), "encoder.join": (width, 2 * hidden)}
    layers: Shapes = {
        f"encoder.convs.{i}": (conv.channels, planes[i], conv.kernel, conv.kernel)
        for i, conv in enumerate(config.encoder_convs)
    }
    if config.encoder == "resnet":
        layers["encoder.resnet.stem"] = (64, 3, 7, 7)
        for i, (inputs, outputs) in enumerate(config.resnet_layout()):
            layers[f"encoder.resnet.blocks.{i}.first"] = (outputs, inputs, 3, 3)
            layers[f"encoder.resnet.blocks.{i}.second"] = (outputs, outputs, 3, 3)
            if inputs != outputs:
                layers[f"encoder.resnet.blocks.{i}.shortcut"] = (outputs, inputs, 1, 1)
            features = config.scales * outputs
    return layers | {"encoder.project": (width, features), "encoder.norm": (width,)}


def _core(config: Config) -> Shapes:
    width = config.width
    if config.core != "transformer":
        shape = ((4 if config.core == "lstm" else 1) * width, width)
        return {"decoder.from_token": shape, "decoder.from_state": shape}
    layers: Shapes = {"decoder.norm": (width,)}
    for i in range(config.layers):
        layers |= {
            f"decoder.blocks.{i}.attention_norm": (width,),
            f"decoder.blocks.{i}.qkv": (3 * width, width),
            f"decoder.blocks.{i}.attention_out": (width, width),
            f"decoder.blocks.{i}.feedforward_norm": (width,),
            f"decoder.blocks.{i}.feedforward.hidden": (config.feedforward, width),
            f"decoder.blocks.{i}.feedforward.out": (width, config.feedforward),
        }
    return layers


def _heads(config: Config) -> Shapes:
    layers: Shapes = {}
    for head, outputs in config.head_outputs().items():
        if config.head_width:
            layers[f"{head}.hidden"] = (config.head_width, config.width)
        layers[f"{head}.out"] = (outputs, config.head_width or config.width)
    return layers


def _overview(config: Config) -> Shapes:
    planes = [config.channels, *(conv.channels for conv in config.overview_convs)]
    layers: Shapes = {
        f"overview.convs.{i}": (conv.channels, planes[i], conv.kernel, conv.kernel)
        for i, conv in enumerate(config.overview_convs)
    }
    return layers | {"overview.out": (3, planes[-1], 1, 1)}
