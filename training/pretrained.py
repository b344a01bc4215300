"""First weights that are not random: those of an earlier model, or of a pretrained network."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fixcore import modelfile
from fixcore._utils.schema import parse
from fixcore.config import RECORDED, Config
from fixcore.errors import FixcoreError, describe, require
from fixcore.graph import Node, map_strides
from fixcore.nn import Model
from fixcore.training.conversion import convert
from fixcore.training.data.sample import Sample, used_range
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


def weights_of_model(own: Config, init: str) -> dict[str, Tensor]:
    """The weights of a model that is the same but for its episodes, and that may lack some classes and heads."""
    metadata, weights = modelfile.load(modelfile.resolve(init))
    config, weights = dequantize(metadata.config, weights)
    ours, theirs = asdict(own), asdict(config)
    free: tuple[str, ...] = (
        "fixations",
        "cache_length",
        "thresholds",
        "start",
        "stop_head",
        "background",
        "familiarity",
        *RECORDED,
    )
    if set(config.classes) <= set(own.classes):
        free += ("classes", "multilabel", "detection_head")
    if changes := [f"{key} = {theirs[key]}" for key in ours if key not in free and ours[key] != theirs[key]]:
        raise FixcoreError(f"cannot start from {init}: unlike the recipe's model, it has {'; '.join(changes)}")
    for name in weights:
        if name.startswith(("class_head.out.", "detection_head.")):
            weights[name] = _for_classes(weights[name], config.classes, own.classes)
    return {name: torch.from_numpy(array) for name, array in weights.items()}


def _for_classes(rows: NDArray[Any], before: Sequence[str], now: Sequence[str]) -> NDArray[Any]:
    """A layer's weight or bias, whose first rows are the classes'. A new class starts from zeros."""
    own = dict(zip(before, rows, strict=False))
    return np.stack([*(own.get(name, np.zeros_like(rows[0])) for name in now), *rows[len(before) :]])


def encoder_keys(source: str, samples: list[Sample]) -> dict[str, Any]:
    """The keys of a config whose encoder is the first stages of a pretrained network, and the mean of their map.

    The part of the range that the samples use is stretched to that of the network's photos.
    """
    network, stride = _network(source)
    nodes = [*convert(network, source, min(stride, STRIDE)).nodes, Node(op="mean")]
    mean, std = (np.array(getattr(network, "pretrained_cfg", IMAGENET)[key]) for key in IMAGENET)
    if not any(sample.coloured for sample in samples):
        mean, std = mean.mean(keepdims=True), std.mean(keepdims=True)
    black, span = used_range(samples)
    levels = {"channels": len(mean), "mean": (black + span * mean).tolist(), "std": (span * std).tolist()}
    return {"convs": list(map(asdict, nodes)), "per_scale": True} | levels


def weights_of_network(config: Config, source: str) -> dict[str, Tensor]:
    """Those of an encoder that has the first stages of this pretrained network."""
    nodes = config.convs[:-1]
    network, stride = _network(source)
    converted = convert(network, source, min(stride, map_strides(nodes)[-1]))
    if converted.nodes != nodes:
        raise FixcoreError(f"model.convs is not the first stages of {source}: leave it out, and it is made from them")
    weights = {f"encoder.convs.{name}": tensor.detach() for name, tensor in converted.weights.items()}
    if config.channels == 1:  # As if the grey were given for all three colours.
        weights["encoder.convs.0.weight"] = weights["encoder.convs.0.weight"].sum(dim=1, keepdim=True)
    return weights


def pretrained_model(config: Config, source: str, samples: list[Sample]) -> Model:
    """A model like this one, but with the pretrained network for its encoder. The rest of it is random."""
    config = parse(Config, asdict(config) | {"encoder": "conv"} | encoder_keys(source, samples))
    with torch.random.fork_rng(devices=[]):
        model = Model(config)
    model.load_state_dict(weights_of_network(config, source), strict=False)
    return model.eval().requires_grad_(False)


def _network(source: str) -> tuple[nn.Module, int]:
    """As timm builds it, and the greatest stride for which there are weights.

    A repository or a folder names its architecture in a config. Tensors alone must be those of a plain ResNet.
    """
    require("a pretrained encoder", timm="train")
    import timm

    path = find_weights(source)
    with torch.random.fork_rng(devices=[]):
        if path.name == WEIGHTS_FILE and path.with_name(CONFIG_FILE).exists():
            try:
                return timm.create_model(f"local-dir:{path.parent}", pretrained=True), 32
            except Exception as error:  # It reads two files of the user's, and runs the architecture's own code.
                raise FixcoreError(f"timm cannot build {source}: {describe(error)[:200]}") from error
        return _plain_resnet(source)


def _plain_resnet(source: str) -> tuple[nn.Module, int]:
    """timm's, with the blocks, the shortcuts and the widths that the tensors have."""
    from timm.models.resnet import BasicBlock, Bottleneck, ResNet, downsample_conv

    weights = read_weights(source)
    blocks = [block_count(weights, stage) for stage in (1, 2, 3, 4)]
    kind: Any = Bottleneck if "layer1.0.conv3.weight" in weights else BasicBlock
    network = ResNet(kind, tuple(max(count, 1) for count in blocks)).eval()
    stages = ("conv1", "bn1", *(f"layer{i}" for i, count in enumerate(blocks, start=1) if count))
    for name, block in list(network.named_modules()):
        if isinstance(block, kind) and f"{name}.downsample.0.weight" in weights:
            block.downsample = downsample_conv(1, 1, 1, block.stride).eval()
    for name, module in network.named_modules():
        if name.startswith(stages) and isinstance(module, nn.Conv2d | nn.BatchNorm2d):
            for key in module.state_dict().keys() - {"num_batches_tracked"}:
                if f"{name}.{key}" not in weights:
                    raise not_a_resnet(source, f"it has no {name}.{key}")
                getattr(module, key).data = weights[f"{name}.{key}"].float()
            if isinstance(module, nn.Conv2d):
                module.out_channels, module.in_channels = module.weight.shape[:2]
    trunk = [network.conv1, network.bn1, *map(network.get_submodule, stages[2:])]
    try:
        features = nn.Sequential(*trunk)(torch.ones(1, 3, 32, 32))
    except (RuntimeError, ValueError) as error:
        raise not_a_resnet(source, "the shapes of its tensors do not fit together") from error
    if not features.half().isfinite().all():
        raise FixcoreError(f"the teacher {source} is damaged, for its features overflow: fetch it again")
    return network, 2 ** (len(stages) - 1)
