import itertools
import json
import os
from dataclasses import replace
from functools import reduce

import numpy as np
import pytest
import safetensors.numpy

from fixcore import FixcoreError, Predictor, modelfile
from fixcore._utils.files import write_files
from fixcore._utils.schema import parse
from fixcore.config import Config
from fixcore.graph import Node

from helpers import KINDS, ODD, noise, random_model, save_model


def test_a_model_comes_back_whole(tmp_path):
    metadata, weights = modelfile.Metadata(ODD, {"seed": 3}, {"accuracy": 0.5}), random_model(ODD).weights()
    modelfile.save(tmp_path / "m.safetensors", metadata, weights)
    loaded_metadata, loaded = modelfile.load(tmp_path / "m.safetensors")
    assert loaded_metadata == metadata
    np.testing.assert_equal(loaded, weights)


WIDE = [{"channels": 1, "kernel": 500}, {"channels": 1, "kernel": 1, "stride": 999}]
THIN = [{"channels": 1, "kernel": 1}]


def set_architecture(strings, **changes):
    strings["architecture"] = json.dumps(json.loads(strings["architecture"]) | changes)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda strings, weights: strings.clear(), "not a fixcore model"),
        (lambda strings, weights: strings.update(format_version="3"), "upgrade fixcore"),
        (lambda strings, weights: strings.update(classes="[1,"), "damaged 'classes'"),
        (lambda strings, weights: set_architecture(strings, depth=3), "unknown key 'depth'"),
        (lambda strings, weights: set_architecture(strings, width="36"), "width must be a whole number"),
        (lambda strings, weights: set_architecture(strings, width=24), "the config needs"),
        (lambda strings, weights: set_architecture(strings, width=12288), "parameters, and the limit is"),
        (lambda strings, weights: set_architecture(strings, size=1024, convs=WIDE), "values a fixation, and the limit"),
        (lambda strings, weights: set_architecture(strings, layers=100_000), "layers must be from 1 to 256"),
        (lambda strings, weights: set_architecture(strings, convs=WIDE * 200), "convs must be from 0 to 256"),
        (lambda strings, weights: set_architecture(strings, overview_convs=THIN * 300), "convs must be from 0 to 256"),
        (lambda strings, weights: set_architecture(strings, size=2**24), "size must be from 1 to 1024"),
        (lambda strings, weights: set_architecture(strings, size=1024, scales=8), "must be from 1 to 16384"),
        (lambda strings, weights: set_architecture(strings, fixations=10**400), "not a number of about 401 digits"),
        (lambda strings, weights: set_architecture(strings, max_move=10**400), "not a number of about 401 digits"),
        (lambda strings, weights: set_architecture(strings, core="x" * 9999), r"not 'x+\.\.\.x+'"),
        (lambda strings, weights: strings.update(format_version="9" * 5000), "damaged 'format_version'"),
        (lambda strings, weights: strings.update(classes="[" * 2000 + "]" * 2000), "(damaged|limit of 32 levels)"),
        (lambda strings, weights: strings.update(recipe='{"a":' * 400 + "1" + "}" * 400), "limit of 32 levels"),
        (lambda strings, weights: strings.update(metrics=" " * 2**24 + "{}"), "limit of 16,777,216 characters"),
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
    with pytest.raises(FixcoreError, match=rf"^cannot load model .*wrong\.safetensors: .*{cause}.*$") as caught:
        Predictor(tmp_path / "wrong.safetensors")
    assert len(str(caught.value)) < len(str(tmp_path)) + 200


def test_a_value_that_python_cannot_print_is_still_refused_in_one_line():
    nested = reduce(lambda inner, _: [inner], range(5000), [])
    for value in (10**5000, nested, [10**5000]):
        with pytest.raises(FixcoreError, match=r"^size must be .{,80}$"):
            parse(Config, {"classes": ["a", "b"], "size": value})


def test_a_model_cannot_make_an_image_cost_gigabytes(tmp_path):
    wide = replace(KINDS["overview"], overview_pool=1, overview_convs=(Node(1024, 1),))
    with pytest.raises(FixcoreError, match="overview of 2000×2000 pixels would hold 4,096,000,000 values"):
        Predictor(save_model(tmp_path / "wide.safetensors", random_model(wide)))(np.zeros((2000, 2000), np.uint8))
    long = replace(ODD, seen_widths=(2**24, 2**24), seen_heights=(50, 50))
    with pytest.raises(FixcoreError, match="resize would make 16777216×50 pixels"):
        Predictor(save_model(tmp_path / "long.safetensors", random_model(long)))(noise(50, 50), resize=True)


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
        {"background": "cow"},
        {"glimpse_pool": 129},
        {"convs": (Node(4, 3, padding=2),)},
        {"convs": (Node(4, 8),)},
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


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("config", [ODD, KINDS["overview"]], ids=["odd", "overview"])
def test_any_value_for_any_key_is_refused_clearly_or_runs(tmp_path, config):
    values = [None, True, -1, 0, 3, 1e300, 10**400, "x", [], [0], [2, 1], [1e300, 1e300], [10**9, 10**9], [{}], {}]
    weights, refused = random_model(config).weights(), 0
    for key, value in itertools.product(vars(config), values):
        found = modelfile.Metadata(config).to_dict()
        next(table for table in (found, found["architecture"], found["preprocessing"]) if key in table)[key] = value
        strings = {name: json.dumps(entry) for name, entry in found.items()}
        (file := tmp_path / "m.safetensors").write_bytes(safetensors.numpy.save(weights, strings))
        try:
            assert len(Predictor(file, "native")(noise(9, 14), resize=key == "seen_widths").fixations) >= 1
        except FixcoreError:
            refused += 1
    assert refused > len(values) * len(vars(config)) / 2
