"""(N, scales * channels, size, size) glimpses and (N, 2) centres to (N, width) tokens, as `fixcore.nn.encoders`."""

from collections.abc import Callable

import numpy as np

from fixcore.export.builder import Value
from fixcore.export.graph import encoder_graph
from fixcore.export.network import Network


def conv_encoder(net: Network, glimpse: Value, center: Value, image_size: Value) -> Value:
    config, nodes = net.config, net.config.convs
    planes = config.encoder_shapes()[0].channels
    x = glimpse.reshape(-1, planes, config.size, config.size) if config.per_scale else glimpse
    if all(node.is_plain for node in nodes) and (nodes or not config.per_scale):
        x = net.standardise(x, "encoder.convs.0" if nodes else "encoder.project", planes)
    else:
        mean, std = (np.resize(values, (planes, 1, 1)) for values in (config.mean, config.std))
        x = (x - mean) / std
    x = encoder_graph(net, x)
    features = x.reshape(-1, net.layers["encoder.project"].shape[1]) if config.per_scale else net.op.Flatten(x)
    return _token(net, features, center, image_size)


def ram_encoder(net: Network, glimpse: Value, center: Value, image_size: Value) -> Value:
    op = net.op
    x = net.standardise(glimpse, "encoder.what", net.config.scales * net.config.channels)
    weight, bias = net.parameters["encoder.where"]  # It takes 2 * center / image_size - 1.
    where = net.linear("encoder.where", center / image_size, 2 * weight, bias - weight.sum(axis=1))
    both = op.Concat(op.Relu(net("encoder.what", op.Flatten(x))), op.Relu(where), axis=1)
    return op.Relu(net("encoder.join", both))


ENCODERS: dict[str, Callable[[Network, Value, Value, Value], Value]] = {"conv": conv_encoder, "ram": ram_encoder}


def _token(net: Network, features: Value, center: Value, image_size: Value) -> Value:
    op, config = net.op, net.config
    what = net("encoder.norm", net("encoder.project", features))
    if config.position_code == "none":
        return what
    # Sin x, cos x, sin y and cos y, side by side. A cosine is a sine a quarter turn on, and padding is sin 0.
    frequencies = config.position_frequencies()
    rates = np.kron(np.eye(2), np.tile(frequencies, 2))
    phases = np.repeat([[0, np.pi / 2] * 2], len(frequencies), axis=1)
    padding = [(0, 0), (0, max(config.width - rates.shape[1], 0))]
    position = center / image_size if config.position_unit == "image" else center
    codes = op.Sin(op.affine(position, np.pad(rates, padding), np.pad(phases, padding)))
    if config.position_code == "sum_all":
        return op.Sum(what, *op.Split(codes, axis=1, num_outputs=2, outputs=2))
    return what + codes
