"""First weights that are not random: those of an earlier model, or of a pretrained ResNet."""

from dataclasses import asdict

import torch
from torch import Tensor
from torch.nn.utils.fusion import fuse_conv_bn_weights

from fixcore import modelfile
from fixcore.config import RECORDED
from fixcore.errors import FixcoreError
from fixcore.nn import Model
from fixcore.training.resnet_weights import block_count, read_weights

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
NORM = ("running_mean", "running_var", "weight", "bias")


def start_from(model: Model, init: str) -> None:
    """Take the weights of a model that is the same but for its episodes. A new stop head starts fresh."""
    metadata, weights = modelfile.load(modelfile.resolve(init))
    ours, theirs = asdict(model.config), asdict(metadata.config)
    free = ("fixations", "cache_length", "thresholds", "start", "stop_head", "background", "familiarity", *RECORDED)
    if changes := [f"{key} = {theirs[key]}" for key in ours if key not in free and ours[key] != theirs[key]]:
        raise FixcoreError(f"cannot start from {init}: unlike the recipe's model, it has {'; '.join(changes)}")
    model.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()}, strict=False)


def start_from_resnet(model: Model, source: str) -> None:
    """Fill the encoder from weights that are named as timm and torchvision name those of a ResNet-18 or -34."""
    resnet, blocks = model.encoder.get_submodule("resnet"), model.config.resnet_blocks
    layers = {"stem": ("conv1", "bn1")}
    for i, block in enumerate(f"layer{stage + 1}.{j}" for stage, count in enumerate(blocks) for j in range(count)):
        layers[f"blocks.{i}.first"] = f"{block}.conv1", f"{block}.bn1"
        layers[f"blocks.{i}.second"] = f"{block}.conv2", f"{block}.bn2"
        layers[f"blocks.{i}.shortcut"] = f"{block}.downsample.0", f"{block}.downsample.1"
    theirs, ours = read_weights(source), resnet.state_dict()
    found = [block_count(theirs, stage + 1) for stage in range(len(blocks))]
    if all(found) and found != list(blocks):
        depths = ",".join(map(str, found))
        raise FixcoreError(f"{source} has another depth than the encoder: pass --set model.resnet_blocks=[{depths}]")
    for name, (conv, norm) in layers.items():
        if f"{name}.weight" not in ours:
            continue
        try:
            weight, bias = fold_norm(theirs, conv, norm)
        except (KeyError, RuntimeError):
            weight = bias = torch.empty(0)
        if weight.shape != ours[f"{name}.weight"].shape:
            raise FixcoreError(f"{source} is not a ResNet of basic blocks, such as ResNet-18: its {conv} does not fit")
        ours[f"{name}.weight"], ours[f"{name}.bias"] = weight, bias
    resnet.load_state_dict(ours)


def fold_norm(weights: dict[str, Tensor], conv: str, norm: str) -> tuple[Tensor, Tensor]:
    """The weight and the bias of one convolution that does the work of these two layers."""
    mean, variance, gain, bias = (weights[f"{norm}.{key}"].float() for key in NORM)
    weight, bias = fuse_conv_bn_weights(weights[f"{conv}.weight"].float(), None, mean, variance, 1e-5, gain, bias)
    return weight.detach(), bias.detach()
