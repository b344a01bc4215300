"""The plan, and its loader, which the native backend and the C library share."""

import struct
from dataclasses import replace

import numpy as np
import pytest

from fixcore import plan
from fixcore.graph import Node
from fixcore.kernels import _native
from fixcore.layers import parameter_count

from helpers import BRANCHING, KINDS, ODD, in_int8, random_model

HEADER = len(plan.sealed(b""))


@pytest.fixture(scope="module")
def arrays():
    return plan.model_arrays(KINDS["rnn"], random_model(KINDS["rnn"]).weights())


def refusal(data):
    with pytest.raises(ValueError) as caught:
        _native.Engine(data, "")
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_int8_weights_take_one_byte_each():
    model = random_model(replace(BRANCHING, convs=(Node(64, 3), Node(64, 3), Node(op="mean"))))
    small = in_int8(model)
    rounded = sum(array.size for array in small.weights().values() if array.dtype == np.int8)
    saved = len(plan.compile_model(model.config, model.weights())) - len(
        plan.compile_model(small.config, small.weights())
    )
    assert rounded > parameter_count(model.config) / 2 and 2.9 * rounded < saved <= 3 * rounded


def test_any_changed_byte_is_noticed(arrays):
    data = plan.pack(arrays)
    for place in [*range(HEADER), *np.random.default_rng(0).integers(HEADER, len(data), 200), len(data) - 1]:
        damaged = bytearray(data)
        damaged[place] ^= 0x10
        assert ("not a fixcore plan" if place < 8 else "version" if place < 12 else "checksum") in refusal(
            bytes(damaged)
        )


def test_a_plan_that_is_cut_short_is_refused_though_its_checksum_is_right(arrays):
    data = plan.pack({name: array for name, array in arrays.items() if not name.startswith("value_head")})
    for length in range(HEADER):
        assert refusal(data[:length]).startswith(("not a fixcore plan", "the plan is cut short"))
    for length in range(HEADER, len(data), 13):
        assert any(cause in refusal(plan.sealed(data[HEADER:length])) for cause in ("cut short", "missing"))


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (struct.pack("<I", 2**32 - 1), "cut short"),
        (struct.pack("<I1sII", 1, b"x", 5, 2**32 - 1), "cut short"),
        (struct.pack("<I1sII", 1, b"x", 6, 0), "type of array is out of range"),
        (plan.pack({"size": 6})[HEADER:], "two arrays of one name"),
    ],
)
def test_a_damaged_array_is_refused(arrays, extra, cause):
    assert cause in refusal(plan.sealed(plan.pack(arrays)[HEADER:] + extra))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("background", 3),
        ("fixations", 6),
        ("thresholds", []),
        ("class_names", np.frombuffer(b"a\0b\0c", np.uint8)),
        ("photo_sizes", (9, 9, 8, 9)),
        ("checks.camera_block", 0),
        ("checks.camera_limits", [1.0]),
        ("width", 20.0),
        ("heads", 3),
    ],
)
def test_a_part_that_does_not_fit_the_rest_is_named(arrays, name, value):
    assert name.replace("limits", "weights") in refusal(plan.pack(arrays | {name: value}))


def test_a_small_plan_cannot_ask_for_gigabytes():
    config = replace(ODD, per_scale=True, convs=(Node(200, 1), Node(op="mean")))
    arrays = plan.model_arrays(config, random_model(config).weights())
    assert "working memory" in refusal(
        plan.pack(
            arrays
            | {
                "size": 1024,
                "scales": 4,
                "encoder.project.layer": (1, 0, 36, 800),
                "encoder.project.weight": np.zeros((36, 800), np.float32),
            }
        )
    )
