"""The tensors of a pretrained ResNet: finding their file, reading it, and refusing other architectures."""

import argparse
import errno
import hashlib
import io
import json
import pickle
import re
import sys
import zipfile
from collections.abc import Callable
from contextlib import redirect_stderr, suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from fixcore.errors import FixcoreError, describe, require
from fixcore.training.photos import DEFAULT_TEACHER
from fixcore.training.recipes import flatten

REVISIONS = {DEFAULT_TEACHER: "491b427b45c94c7fb0e78b5474cc919aff584bbf"}
WEIGHTS_FILE, CONFIG_FILE = "model.safetensors", "config.json"
CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model")  # Where training scripts keep the network.
LANDMARK = "layer1.0.conv1.weight"  # Every ResNet has it, so whatever stands before it is a wrapper's prefix.

TRUNK = re.compile(r"(conv|bn|layer)\d|maxpool")  # The other tensors are a classifier's, and are not used.
PLAIN_TENSOR = re.compile(
    r"(conv1|layer\d\.\d+\.(conv[123]|downsample\.0))\.weight"
    r"|(bn1|layer\d\.\d+\.(bn[123]|downsample\.1))\.(weight|bias|running_mean|running_var|num_batches_tracked)"
)
# These have the tensors of a plain ResNet and compute something else, so only their name tells them apart.
ANTI_ALIASED = re.compile(r"resne(t|xt)(blur|aa)\d*", re.IGNORECASE)


def find_weights(source: str, report: Callable[[str], None] = lambda text: None) -> Path:
    """A file, a folder with a model.safetensors, or a repository on Hugging Face, which is downloaded once."""
    path = Path(source, WEIGHTS_FILE) if Path(source).is_dir() else Path(source)
    if path.exists() or source.count("/") != 1 or path.suffix in (".safetensors", ".pth", ".pt", ".bin"):
        return path
    require("downloading pretrained weights", huggingface_hub="train")
    from huggingface_hub import try_to_load_from_cache

    try:
        if isinstance(found := try_to_load_from_cache(source, WEIGHTS_FILE, revision=REVISIONS.get(source)), str):
            return Path(found)
        report(f"Downloading {source} from Hugging Face, once.")
        return _download(source)
    except Exception as error:  # The hub's client can raise almost anything.
        raise FixcoreError(
            f"cannot download the pretrained weights {source} ({describe(error)[:200]}): check the name and the"
            " connection, give a file of them as --teacher FILE, or pass --teacher none for a less accurate model"
        ) from error


def read_weights(source: str) -> dict[str, Tensor]:
    """The tensors of the stem and the stages, named as in timm and torchvision."""
    path = find_weights(source)
    contents = _load(path)
    weights = _trunk(source, contents)
    for name in (Path(source).name, _configured_architecture(path), contents.get("arch")):
        if variant := ANTI_ALIASED.search(str(name)):
            raise not_a_resnet(source, f"it is a {variant[0]}, which is anti-aliased")
    for name, tensor in weights.items():
        if not PLAIN_TENSOR.fullmatch(name):
            raise not_a_resnet(source, f"it has the tensor {name}")
        if not tensor.isfinite().all() or (name.endswith("running_var") and (tensor < 0).any()):
            raise _damaged(path, f"{name} has impossible values")
    if "conv1.weight" not in weights or weights["conv1.weight"].shape[1:] != (3, 7, 7):
        raise not_a_resnet(source, "it does not begin with a 7×7 convolution of three colours")
    return weights


def block_count(weights: dict[str, Tensor], stage: int) -> int:
    """Going by the last block that has a tensor. Stages count from 1."""
    return max((int(name.split(".")[1]) + 1 for name in weights if name.startswith(f"layer{stage}.")), default=0)


def not_a_resnet(source: str, cause: str) -> FixcoreError:
    layout = "timm's or torchvision's plain layout"
    return FixcoreError(f"{source} is not a ResNet in {layout} ({cause}): name one such as {DEFAULT_TEACHER}")


def _download(repository: str) -> Path:
    from huggingface_hub import constants, hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    homeless = FixcoreError(f"cannot write {constants.HF_HUB_CACHE}: set HF_HOME to a folder that you can write")
    if constants.HF_HUB_CACHE.startswith("~"):  # With no home, the client would make a folder of that name.
        raise homeless
    try:
        with redirect_stderr(sys.stderr or io.StringIO()):  # Its bar fails where there is no console.
            if repository not in REVISIONS:
                with suppress(EntryNotFoundError):  # It names the architecture, but a repository need not have one.
                    hf_hub_download(repository, CONFIG_FILE)
            return Path(hf_hub_download(repository, WEIGHTS_FILE, revision=REVISIONS.get(repository)))
    except LocalEntryNotFoundError as error:
        raise FixcoreError("Hugging Face cannot be reached, and they are not in its cache") from error
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EROFS):
            raise homeless from error
        raise


def _load(path: Path) -> dict[Any, Any]:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise FixcoreError(f"cannot load the pretrained weights {path} ({describe(error)}): check the path") from error
    stored_as = path.resolve().name  # Hugging Face's cache names a file by its checksum.
    if re.fullmatch("[0-9a-f]{64}", stored_as) and hashlib.sha256(data).hexdigest() != stored_as:
        raise _damaged(path, "its checksum is wrong")
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load(data)
        if data.startswith(b"PK") and zipfile.ZipFile(io.BytesIO(data)).testzip():
            raise ValueError("its checksum is wrong")
        with torch.serialization.safe_globals([argparse.Namespace]):  # Checkpoints often keep their script's flags.
            return dict(torch.load(io.BytesIO(data), map_location="cpu", weights_only=True))
    except pickle.UnpicklingError as error:
        raise FixcoreError(
            f"cannot load the pretrained weights {path}, which are damaged or hold more than tensors:"
            " fetch them again, or save the network's state_dict() alone"
        ) from error
    except Exception as error:  # A damaged file can make the unpickler raise almost anything.
        raise _damaged(path, describe(error)[:200]) from error


def _damaged(path: Path, cause: str) -> FixcoreError:
    return FixcoreError(
        f"cannot load the pretrained weights {path.resolve()}, which are damaged ({cause}):"
        " delete that file, and fetch it again"
    )


def _trunk(source: str, contents: dict[Any, Any]) -> dict[str, Tensor]:
    """The ResNet's tensors, out of a checkpoint's tables and without prefixes such as DataParallel's `module.`."""
    for key in CHECKPOINT_KEYS:
        if isinstance(contents.get(key), dict):
            contents = contents[key]
            break
    tensors = {name: value for name, value in flatten(contents) if isinstance(value, Tensor)}
    prefixes = sorted(name.removesuffix(LANDMARK) for name in tensors if name.endswith(LANDMARK))
    if not prefixes:
        raise not_a_resnet(source, f"it has no {LANDMARK}")
    if len(prefixes) > 1:
        raise FixcoreError(f"{source} holds ResNets under the prefixes {prefixes}: save the state_dict() of one alone")
    own = {name.removeprefix(prefixes[0]): value for name, value in tensors.items() if name.startswith(prefixes[0])}
    return {name: tensor for name, tensor in own.items() if TRUNK.match(name)}


def _configured_architecture(weights: Path) -> str:
    """What timm's config says, if the weights are those of a repository that has one."""
    if weights.name not in (WEIGHTS_FILE, "pytorch_model.bin"):
        return ""
    try:
        return str(json.loads(weights.with_name(CONFIG_FILE).read_bytes())["architecture"])
    except (OSError, ValueError, KeyError, TypeError):
        return ""
