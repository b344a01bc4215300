"""First weights that are not random: those of an earlier model, or of a pretrained ResNet."""

from dataclasses import asdict
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from fixcore import modelfile
from fixcore.config import SEEN
from fixcore.errors import FixcoreError, describe, require
from fixcore.nn import Model


def start_from(model: Model, init: str) -> None:
    """Take the weights of a model that is the same but for its episodes. A new stop head starts fresh."""
    metadata, weights = modelfile.load(modelfile.resolve(init))
    ours, theirs = asdict(model.config), asdict(metadata.config)
    free = ("fixations", "cache_length", "thresholds", "start", "stop_head", "background", "familiarity", *SEEN)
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
    theirs, ours = _read(source), resnet.state_dict()
    for name, (conv, norm) in layers.items():
        if f"{name}.weight" not in ours:
            continue
        keys = [f"{conv}.weight", *(f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var"))]
        if any(key not in theirs for key in keys) or theirs[keys[0]].shape != ours[f"{name}.weight"].shape:
            raise FixcoreError(f"{source} is not a ResNet of basic blocks, such as ResNet-18: its {conv} does not fit")
        weight, gain, bias, mean, variance = (theirs[key].float() for key in keys)
        gain = gain / (variance + 1e-5).sqrt()
        ours[f"{name}.weight"], ours[f"{name}.bias"] = weight * gain.view(-1, 1, 1, 1), bias - mean * gain
    resnet.load_state_dict(ours)


def _read(source: str) -> dict[str, Tensor]:
    """From a file, a folder with a model.safetensors, or a repository on Hugging Face."""
    path = Path(source, "model.safetensors") if Path(source).is_dir() else Path(source)
    try:
        if not path.exists() and source.count("/") == 1 and path.suffix not in (".safetensors", ".pth", ".pt", ".bin"):
            require("downloading a pretrained encoder", huggingface_hub="train")
            from huggingface_hub import hf_hub_download

            path = Path(hf_hub_download(source, "model.safetensors"))
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except Exception as error:  # The hub's client and the unpickler can raise almost anything.
        raise FixcoreError(f"cannot load the pretrained weights {source}: {describe(error)[:300]}") from error
