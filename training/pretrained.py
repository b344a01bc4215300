"""First weights that are not random: those of an earlier model, or of a pretrained network."""

from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from fixcore import modelfile
from fixcore.config import RECORDED
from fixcore.errors import FixcoreError, describe, require
from fixcore.graph import Node
from fixcore.nn import Model
from fixcore.training.conversion import convert
from fixcore.training.quantization import dequantize
from fixcore.training.resnet_weights import (
    CONFIG_FILE,
    WEIGHTS_FILE,
    block_count,
    find_weights,
    not_a_resnet,
    read_weights,
)

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
STRIDE = 16  # An encoder ends with the last map that is this many times smaller than its glimpse.
NORM = ("running_mean", "running_var", "weight", "bias")


def start_from(model: Model, init: str) -> None:
    """Take the weights of a model that is the same but for its episodes. A new stop head starts fresh."""
    metadata, weights = modelfile.load(modelfile.resolve(init))
    config, weights = dequantize(metadata.config, weights)
    ours, theirs = asdict(model.config), asdict(config)
    free = ("fixations", "cache_length", "thresholds", "start", "stop_head", "background", "familiarity", *RECORDED)
    if changes := [f"{key} = {theirs[key]}" for key in ours if key not in free and ours[key] != theirs[key]]:
        raise FixcoreError(f"cannot start from {init}: unlike the recipe's model, it has {'; '.join(changes)}")
    model.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()}, strict=False)


def encoder_keys(source: str) -> dict[str, Any]:
    """The keys of a config whose encoder is the first stages of a pretrained network, and the mean of their map."""
    network, stride = _network(source)
    nodes = [*convert(network, source, min(stride, STRIDE)).nodes, Node(op="mean")]
    levels = {key: list(getattr(network, "pretrained_cfg", IMAGENET)[key]) for key in IMAGENET}
    return {"convs": list(map(asdict, nodes)), "per_scale": True, "channels": 3} | levels


def start_from_network(model: Model, source: str) -> None:
    """Fill the encoder from a pretrained network whose first stages it has."""
    nodes, strides = model.config.convs[:-1], [1]
    for node in nodes:
        strides.append(strides[-node.input] * node.stride)
    network, stride = _network(source)
    converted = convert(network, source, min(stride, strides[-1]))
    if converted.nodes != nodes:
        raise FixcoreError(f"model.convs is not the first stages of {source}: leave it out, and it is made from them")
    model.encoder.get_submodule("convs").load_state_dict(converted.weights)


def _network(source: str) -> tuple[nn.Module, int]:
    """As timm builds it, and the greatest stride for which there are weights.

    A repository or a folder names its architecture in a config. Tensors alone must be those of a plain ResNet.
    """
    require("a pretrained encoder", timm="train")
    import timm
    from timm.models.resnet import BasicBlock, Bottleneck, ResNet

    path = find_weights(source)
    with torch.random.fork_rng(devices=[]):
        if path.name == WEIGHTS_FILE and path.with_name(CONFIG_FILE).exists():
            try:
                return timm.create_model(f"local-dir:{path.parent}", pretrained=True), 32
            except Exception as error:  # It reads two files of the user's, and runs the architecture's own code.
                raise FixcoreError(f"timm cannot build {source}: {describe(error)[:200]}") from error
        weights = read_weights(source)
        blocks = [block_count(weights, stage) for stage in (1, 2, 3, 4)]
        block: Any = Bottleneck if "layer1.0.conv3.weight" in weights else BasicBlock
        network = ResNet(block, tuple(max(count, 1) for count in blocks))
    stages = ("conv1", "bn1", *(f"layer{i}" for i, count in enumerate(blocks, start=1) if count))
    ours = {name: tensor for name, tensor in network.state_dict().items() if name.startswith(stages)}
    for name in sorted(ours.keys() | weights.keys()):
        fits = name in ours and name in weights and ours[name].shape == weights[name].shape
        if not (fits or name.endswith("num_batches_tracked")):
            raise not_a_resnet(source, f"its {name} does not fit")
    network.load_state_dict(weights, strict=False)
    return network, 2 ** (len(stages) - 1)


def fold_norm(weights: dict[str, Tensor], conv: str, norm: str) -> tuple[Tensor, Tensor]:
    """The weight and the bias of one convolution that does the work of these two layers."""
    mean, variance, gain, bias = (weights[f"{norm}.{key}"].float() for key in NORM)
    weight, bias = fuse_conv_bn_weights(weights[f"{conv}.weight"].float(), None, mean, variance, 1e-5, gain, bias)
    return weight.detach(), bias.detach()
