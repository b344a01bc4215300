"""Finding and reading a pretrained ResNet, and refusing what is none."""

import argparse
import errno
import hashlib
import json
import sys

import huggingface_hub
import pytest
import safetensors.torch
import torch

from fixcore import FixcoreError
from fixcore.training.photos import DEFAULT_TEACHER
from fixcore.training.pretrained import encoder_keys
from fixcore.training.resnet_weights import find_weights, read_weights

from helpers import resnet_weights

PLAIN = resnet_weights((2, 1, 1), width=4)


def prefixed(prefix):
    return {prefix + name: tensor for name, tensor in PLAIN.items()}


def renamed(old, new):
    return {new + name.removeprefix(old) if name.startswith(old) else name: value for name, value in PLAIN.items()}


def refusal(path):
    with pytest.raises(FixcoreError) as error:
        encoder_keys(str(path), [])
    assert "\n" not in str(error.value) and path.name in str(error.value)
    return str(error.value)


@pytest.mark.parametrize(
    "contents",
    [
        PLAIN | {"fc.weight": torch.ones(2, 16)},
        prefixed("module."),
        {"epoch": 3, "arch": "resnet18", "state_dict": prefixed("module."), "optimizer": {"state": {0: {}}}},
        {"args": argparse.Namespace(lr=0.1), "state_dict": PLAIN, "state_dict_ema": PLAIN},
        {"state_dict": prefixed("model.backbone.") | {"model.head.weight": torch.ones(2)}},
        {"model_state_dict": prefixed("_orig_mod.")},
        {"net": PLAIN, "best": 0.9},
    ],
)
def test_ordinary_checkpoints_give_the_bare_tensors(contents, tmp_path):
    torch.save(contents, file := tmp_path / "last.pth.tar")
    torch.testing.assert_close(read_weights(str(file)), PLAIN, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (PLAIN | {"layer1.0.se.fc1.weight": torch.ones(1, 4, 1, 1)}, "it has the tensor layer1.0.se.fc1.weight"),
        (PLAIN | {"maxpool.1.filt": torch.ones(4, 1, 3, 3)}, "it has the tensor maxpool.1.filt"),
        (PLAIN | {"conv1.bias": torch.ones(4)}, "it has the tensor conv1.bias"),
        (renamed("conv1.", "conv1.0."), "it has the tensor conv1.0.weight"),
        (renamed("layer2.0.downsample.1.", "layer2.0.downsample.2."), "it has the tensor layer2.0.downsample.2"),
        (PLAIN | {"conv1.weight": torch.ones(4, 3, 3, 3)}, "7×7"),
        (PLAIN | {"layer2.0.conv2.weight": torch.ones(8, 2, 3, 3)}, "shapes"),
        (renamed("layer1.1.", "layer1.2."), "it has no layer1.1"),
        ({"arch": "resnetaa50", "state_dict": PLAIN}, "anti-aliased"),
        ({"blocks.0.attn.qkv.weight": torch.ones(3)}, "it has no layer1.0.conv1.weight"),
        (prefixed("student.") | prefixed("teacher."), "of one alone"),
        (PLAIN | {"bn1.bias": torch.full((4,), torch.nan)}, "damaged (bn1.bias has impossible values)"),
        (PLAIN | {"conv1.weight": PLAIN["conv1.weight"] * 1e20}, "damaged"),
        (torch.nn.Linear(2, 2), "state_dict() alone"),
    ],
)
def test_other_architectures_and_impossible_values_are_refused(contents, cause, tmp_path):
    torch.save(contents, file := tmp_path / "weights.pth")
    assert cause in refusal(file)


def test_an_anti_aliased_resnet_is_known_by_its_config_or_its_name(tmp_path):
    for name in ("model", "resnetblur18"):
        safetensors.torch.save_file(PLAIN, tmp_path / f"{name}.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "resnet18"}))
    assert read_weights(str(tmp_path)).keys() == PLAIN.keys()
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "resnetblur50"}))
    torch.save(PLAIN, tmp_path / "pytorch_model.bin")
    assert "resnetblur50" in refusal(tmp_path / "pytorch_model.bin")
    assert "anti-aliased" in refusal(tmp_path / "resnetblur18.safetensors")


@pytest.mark.parametrize("suffix", [".safetensors", ".pth"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.9])
def test_a_file_that_is_cut_short_is_refused(suffix, kept, tmp_path):
    file = tmp_path / f"weights{suffix}"
    (torch.save if suffix == ".pth" else safetensors.torch.save_file)(PLAIN, file)
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    assert "damaged" in refusal(file)


def test_a_changed_byte_is_refused_where_there_is_a_checksum(tmp_path):
    torch.save(PLAIN, checkpoint := tmp_path / "last.pth")
    (blob := tmp_path / hashlib.sha256(data := safetensors.torch.save(PLAIN)).hexdigest()).write_bytes(data)
    (cached := tmp_path / "model.safetensors").symlink_to(blob)
    for file in (checkpoint, cached):
        assert read_weights(str(file)).keys() == PLAIN.keys()
        damaged = bytearray(file.read_bytes())
        damaged[damaged.index(PLAIN["conv1.weight"].numpy().tobytes())] ^= 1
        file.write_bytes(damaged)
        with pytest.raises(FixcoreError, match=rf"{file.resolve().name}, which are damaged \(its checksum"):
            read_weights(str(file))


def test_the_default_teachers_revision_is_pinned(monkeypatch):
    asked, said = [], []
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, revision: asked.append(revision) or "file")
    find_weights(DEFAULT_TEACHER, said.append)
    assert [len(revision) for revision in asked] == [40] and f"Downloading {DEFAULT_TEACHER}" in said[0]


def test_the_download_needs_no_console(monkeypatch):
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda *_, **__: "".join(huggingface_hub.utils.tqdm("file"))
    )
    monkeypatch.setattr(sys, "stderr", None)
    assert find_weights("owner/name").name == "file"


@pytest.mark.parametrize("cache", ["~/.cache/huggingface/hub", "/read-only/hub"])
def test_the_download_names_the_remedy_for_a_missing_home(cache, monkeypatch):
    def refuse(*arguments, **options):
        assert not cache.startswith("~")
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", cache)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(FixcoreError, match="set HF_HOME to a folder"):
        find_weights("owner/name")
