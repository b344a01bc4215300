"""A plan: a model as one flat file of named arrays. The native backend and the C library both load it.

It begins with "FIXCPLAN", the version, and the CRC-32 of all that follows. Each array then has the length of its name,
the name, its type's place in `_TYPES`, its count, and its values. Those numbers are uint32, and all is little-endian.
"""

import math
import struct
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fixcore import camera
from fixcore.config import STATISTICS, VISIT_COST, Config
from fixcore.graph import Node
from fixcore.layers import layers
from fixcore.modelfile import Weights
from fixcore.stopping import StopRule

MAGIC, VERSION = b"FIXCPLAN", 1

# What the native engine runs, in the order of its enums.
NATIVE = {
    "encoder": ("conv", "ram"),
    "core": ("transformer", "rnn", "lstm"),
    "action": ("polar", "xy_linear", "overview"),
    "position_code": ("concat_xy", "none"),
}

_TYPES = tuple(map(np.dtype, ("float32", "float64", "int8", "uint8", "int32", "int64")))
_WHOLE_NUMBERS = ("size", "scales", "channels", "width", "heads", "cache_length", "fixations", "overview_pool")
_NODE_KINDS = ("conv", "depthwise", "int8", "max_pool", "mean")
_ACTIVATIONS = ("none", "relu", "relu6", "hardswish")


def beyond_native(config: Config) -> str:
    """The setting that keeps a model off the native engine, or ""."""
    return ", ".join(f"{key} = {getattr(config, key)!r}" for key in NATIVE if getattr(config, key) not in NATIVE[key])


def compile_model(config: Config, weights: Weights) -> bytes:
    """The plan of a model that is not `beyond_native`."""
    return pack(model_arrays(config, weights))


def compile_checks(config: Config) -> bytes:
    """The part of any model's plan that judges whether an image is familiar. It has no weights."""
    return pack(_checks(config))


def model_arrays(config: Config, weights: Weights) -> dict[str, Any]:
    shapes = {f"{name}.layer": (layer.stride, layer.padding, *layer.shape) for name, layer in layers(config).items()}
    return _numbers(config) | _tables(config) | _checks(config) | shapes | weights


def pack(arrays: Mapping[str, ArrayLike]) -> bytes:
    parts: list[bytes | memoryview] = []
    for name, values in arrays.items():
        array, key = np.asarray(values), name.encode()
        header = struct.pack(f"<I{len(key)}sII", len(key), key, _TYPES.index(array.dtype), array.size)
        parts += [header, array.ravel().data]
    return sealed(*parts)


def sealed(*parts: bytes | memoryview) -> bytes:
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return b"".join([MAGIC, struct.pack("<II", VERSION, checksum), *parts])


def _numbers(config: Config) -> dict[str, int]:
    numbers = {key: getattr(config, key) for key in _WHOLE_NUMBERS}
    numbers |= {key: choices.index(getattr(config, key)) for key, choices in NATIVE.items()}
    return numbers | {
        "classes": len(config.classes),
        "background": config.background_index,
        "nodes": len(config.encoder_convs),
        "per_scale": int(config.per_scale),
        "multilabel": int(config.multilabel),
        "edge": int(config.padding_mode == "edge"),
        "frequencies": len(config.position_frequencies()),
        "relative_positions": int(config.position_unit == "image"),
        "relative_moves": int(config.move_unit == "image"),
        "clamp": int(config.clamp),
    }


def _tables(config: Config) -> dict[str, Any]:
    names = "".join(name.replace("\0", "?") + "\0" for name in config.classes)
    thresholds = StopRule.of(config, None).thresholds
    tables = {
        "class_names": np.frombuffer(names.encode(errors="replace"), np.uint8),
        "thresholds": [math.inf if threshold is None else threshold for threshold in thresholds],
        "max_move": config.max_move,
        "visit_cost": VISIT_COST,
        "revisit_cost": float(config.revisit_cost),
        "start": config.start,
        "mean": np.full(config.channels, config.mean, np.float32),
        "gain": np.reciprocal(np.full(config.channels, config.std, np.float32)),
        "from_grey": config.colour_matrix(1),
        "from_rgb": config.colour_matrix(3),
        "position_frequencies": config.position_frequencies(),
        "step_codes": config.step_codes(),
        "graph": np.array(list(map(_node_numbers, config.encoder_convs)), np.int32),
    }
    if config.is_for_photos and config.seen_widths:
        tables["photo_sizes"] = config.trained_sizes()
    return tables


def _node_numbers(node: Node) -> list[int]:
    """In the order of `NodeConfig` in csrc/core/graph.h."""
    kind = "depthwise" if node.depthwise else "int8" if node.dtype == "int8" else node.op
    choices = _NODE_KINDS.index(kind), _ACTIVATIONS.index(node.activation if node.op == "conv" else "none")
    return [*choices, node.channels, node.kernel, node.stride, node.padding, node.input, node.residual]


def _checks(config: Config) -> dict[str, Any]:
    tests, (gain, colour) = config.camera_tests, camera.settings(config)
    weights = np.zeros((len(tests), STATISTICS), np.float32)
    for row, test in zip(weights, tests, strict=True):
        row[: len(test.weights)] = test.weights
    return {
        "glimpse_pool": config.glimpse_pool,
        "for_photos": int(config.is_for_photos),
        "checks.longer_sides": list(map(max, config.seen_widths, config.seen_heights)) or (0, math.inf),
        "checks.brightness": config.seen_brightness or (-math.inf, math.inf),
        "checks.least_std": min(config.std),
        "checks.camera_gain": gain,
        "checks.camera_colour": int(colour),
        "checks.camera_block": camera.block_side(config) if tests else 1,
        "checks.camera_weights": weights,
        "checks.camera_limits": [test.limit for test in tests],
    }
