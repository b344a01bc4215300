"""The C++ engine."""

from pathlib import Path
from typing import Any

import numpy as np

from fixcore import camera, modelfile
from fixcore.backends import NATIVE, Backend, Episode, Episodes, Floats, Step, beyond_native
from fixcore.config import VISIT_COST, Config
from fixcore.errors import FixcoreError
from fixcore.graph import Node
from fixcore.io.pixels import Pixels
from fixcore.kernels import _native
from fixcore.layers import layers
from fixcore.stopping import StopRule

_WHOLE_NUMBERS = ("size", "scales", "glimpse_pool", "channels", "width", "heads", "cache_length", "overview_pool")
_NODE_KINDS = ("conv", "depthwise", "int8", "max_pool", "mean")
_ACTIVATIONS = ("none", "relu", "relu6", "hardswish")


class NativeBackend(Backend):
    name = "native"

    def __init__(
        self, metadata: modelfile.Metadata, weights: modelfile.Weights, threads: int = 1, instruction_set: str = ""
    ) -> None:
        config = metadata.config
        if setting := beyond_native(config):
            raise FixcoreError(f"the native backend cannot run a model with {setting}: use the onnx or torch backend")
        self.metadata, self._threads = metadata, threads
        self._arguments, self._camera = (metadata, weights, threads), camera.settings(config)
        tensors = weights | engine_tables(config)
        self._engine = _native.Engine(engine_numbers(config), engine_layers(config), tensors, instruction_set)

    def __reduce__(self) -> tuple[Any, ...]:
        return NativeBackend, self._arguments

    def run(self, pixels: Pixels, starts: Floats, rule: StopRule) -> Episodes:
        return Episodes(*self._engine.run(pixels, starts, rule, self._threads))

    def run_one(self, pixels: Pixels, start: Floats, rule: StopRule) -> Episode:
        """Making and trimming the arrays of a batch would cost as much as half a fixation."""
        return self._engine.run_one(pixels, start, rule)

    def run_measured(self, pixels: Pixels, starts: Floats, rule: StopRule) -> tuple[Episodes, Floats]:
        """An overview measures the thumbnail as it makes it, which saves reading the image twice."""
        if not self.metadata.config.has_overview:
            return super().run_measured(pixels, starts, rule)
        episodes, statistics = self._engine.run_measured(pixels, starts, rule, self._threads, self._camera)
        return Episodes(*episodes), statistics

    def begin(self, image_size: Floats, pooled: Pixels | None, rule: StopRule) -> tuple[Floats, Step]:
        """The pooled image may be of any type of pixel, so that a large thumbnail is never held as floats."""
        stepper = _native.Stepper(self._engine, image_size, pooled, rule)
        return stepper.center(), stepper.step


def engine_layers(config: Config) -> list[tuple[str, tuple[int, ...], int, int]]:
    return [(layer.name, layer.shape, layer.stride, layer.padding) for layer in layers(config).values()]


def engine_numbers(config: Config) -> dict[str, int]:
    """What the engine reads of the config, beside its layers."""
    numbers = {key: getattr(config, key) for key in _WHOLE_NUMBERS}
    numbers |= {key: choices.index(getattr(config, key)) for key, choices in NATIVE.items()}
    return numbers | {
        "classes": len(config.classes),
        "nodes": len(config.encoder_convs),
        "per_scale": config.per_scale,
        "multilabel": config.multilabel,
        "edge": config.padding_mode == "edge",
        "frequencies": len(config.position_frequencies()),
        "relative_positions": config.position_unit == "image",
        "relative_moves": config.move_unit == "image",
        "clamp": config.clamp,
    }


def engine_tables(config: Config) -> modelfile.Weights:
    """What the engine takes beside the weights."""
    return {
        "max_move": np.array(config.max_move, np.float32),
        "visit_cost": np.array(VISIT_COST, np.float32),
        "start": np.array(config.start, np.float32),
        "mean": np.full(config.channels, config.mean, np.float32),
        "gain": np.reciprocal(np.full(config.channels, config.std, np.float32)),
        "from_grey": config.colour_matrix(1),
        "from_rgb": config.colour_matrix(3),
        "frequencies": config.position_frequencies(),
        "step_codes": config.step_codes(),
        "nodes": np.array(list(map(_node_numbers, config.encoder_convs)), np.float32),
    }


def _node_numbers(node: Node) -> list[int]:
    """In the order of `NodeConfig` in csrc/graph.h."""
    kind = "depthwise" if node.depthwise else "int8" if node.dtype == "int8" else node.op
    choices = _NODE_KINDS.index(kind), _ACTIVATIONS.index(node.activation if node.op == "conv" else "none")
    return [*choices, node.channels, node.kernel, node.stride, node.padding, node.input, node.residual]


def open_model(path: Path, device: str, threads: int) -> NativeBackend:
    return NativeBackend(*modelfile.load(path), threads)
