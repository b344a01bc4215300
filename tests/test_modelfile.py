import json
import os
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy

from fixcore import FixcoreError, Predictor, modelfile
from fixcore.config import Conv
from fixcore.files import write_files

from helpers import ODD, random_model


def test_a_model_comes_back_whole(tmp_path):
    metadata, weights = modelfile.Metadata(ODD, {"seed": 3}, {"accuracy": 0.5}), random_model(ODD).weights()
    modelfile.save(tmp_path / "m.safetensors", metadata, weights)
    loaded_metadata, loaded = modelfile.load(tmp_path / "m.safetensors")
    assert loaded_metadata == metadata
    np.testing.assert_equal(loaded, weights)


def set_architecture(strings, **changes):
    strings["architecture"] = json.dumps(json.loads(strings["architecture"]) | changes)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda strings, weights: strings.clear(), "not a fixcore model"),
        (lambda strings, weights: strings.update(format_version="2"), "upgrade fixcore"),
        (lambda strings, weights: strings.update(classes="[1,"), "damaged 'classes'"),
        (lambda strings, weights: set_architecture(strings, depth=3), "unknown key 'depth'"),
        (lambda strings, weights: set_architecture(strings, width="36"), "width must be a whole number"),
        (lambda strings, weights: set_architecture(strings, width=24), "the config needs"),
        (lambda strings, weights: weights.pop("decoder.norm.bias"), "'decoder.norm.bias' is missing"),
        (lambda strings, weights: weights.update(extra=np.zeros(1)), "'extra' is not in the config"),
        (lambda strings, weights: weights.update({"decoder.norm.bias": np.zeros(36)}), "F64"),
        (lambda strings, weights: weights["decoder.norm.bias"].fill(np.nan), "NaN"),
    ],
)
def test_a_wrong_file_is_named_with_its_fault(tmp_path, damage, cause):
    strings, weights = modelfile.Metadata(ODD).encode(), random_model(ODD).weights()
    damage(strings, weights)
    (tmp_path / "wrong.safetensors").write_bytes(safetensors.numpy.save(weights, strings or None))
    with pytest.raises(FixcoreError, match=rf"^cannot load model .*wrong\.safetensors: .*{cause}.*$"):
        Predictor(tmp_path / "wrong.safetensors")


@pytest.mark.parametrize("name", ["cut.safetensors", "cut.onnx"])
@pytest.mark.parametrize("length", [0, 5, 5000, None])
def test_an_unreadable_file_is_named_on_one_line(tmp_path, odd_file, name, length):
    if length is not None:
        (tmp_path / name).write_bytes(odd_file.read_bytes()[:length])
    with pytest.raises(FixcoreError, match=rf"^cannot load model .*{name}: .+$"):
        Predictor(tmp_path / name)


@pytest.mark.parametrize(
    "changes",
    [
        {"classes": ("a", "a")},
        {"channels": 2},
        {"std": (0.0,)},
        {"mean": (0.1, 0.2)},
        {"heads": 5},
        {"convs": (Conv(4, 8),)},
        {"fixations": 8},
        {"thresholds": (0.5,)},
    ],
)
def test_a_config_that_cannot_run_is_refused(changes):
    with pytest.raises(FixcoreError, match=next(iter(changes))):
        replace(ODD, **changes)


def test_a_failed_write_leaves_the_old_files_and_nothing_else(tmp_path, monkeypatch):
    old = {tmp_path / "a": b"old a", tmp_path / "b": b"old b"}
    write_files(old)
    outcomes = iter([None, OSError(28, "No space left on device")])

    def fsync(descriptor):
        if error := next(outcomes):
            raise error

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(FixcoreError, match=r"cannot write .*b: No space"):
        write_files(dict.fromkeys(old, b"new"))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == old
