"""The C++ engine."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fixcore import modelfile
from fixcore.backends import NATIVE, Backend, Episode, Episodes, Stepper, beyond_native, threshold_of
from fixcore.config import VISIT_COST, Config
from fixcore.errors import FixcoreError
from fixcore.io.decode import Pixels
from fixcore.kernels import _native
from fixcore.stopping import StopRule


class NativeBackend(Backend):
    name = "native"

    def __init__(
        self, metadata: modelfile.Metadata, weights: modelfile.Weights, threads: int = 1, instruction_set: str = ""
    ) -> None:
        config = metadata.config
        if setting := beyond_native(config):
            raise FixcoreError(f"the native backend cannot run a model with {setting}: use the onnx or torch backend")
        self.metadata, self._threads = metadata, threads
        self._arguments = metadata, weights, threads
        self._engine = _native.Engine(engine_numbers(config), weights | engine_tables(config), instruction_set)

    def __reduce__(self) -> tuple[Any, ...]:
        return NativeBackend, self._arguments

    def run(self, pixels: Pixels, starts: NDArray[np.float32], rule: StopRule) -> Episodes:
        outputs = self._engine.run(pixels, starts, rule.budget, threshold_of(rule, self.metadata.config), self._threads)
        return Episodes(*outputs, np.ones(len(pixels), bool))

    def run_one(self, pixels: Pixels, start: NDArray[np.float32], rule: StopRule) -> Episode:
        """Making and trimming the arrays of a batch would cost as much as half a fixation."""
        return *self._engine.run_one(pixels, start, rule.budget, threshold_of(rule, self.metadata.config)), True

    def stream(self) -> Stepper:
        return _native.Stream(self._engine).step


def engine_numbers(config: Config) -> dict[str, int]:
    """The config as the engine reads it."""
    numbers = {key: int(value) for key, value in vars(config).items() if isinstance(value, int)}
    numbers |= {key: choices.index(getattr(config, key)) for key, choices in NATIVE.items()}
    for key, convs in {"convs": config.encoder_convs, "overview_convs": config.overview_convs}.items():
        numbers[key] = len(convs)
        numbers |= {f"{key}.{i}.{name}": x for i, conv in enumerate(convs) for name, x in asdict(conv).items()}
    return numbers | {
        "classes": len(config.classes),
        "frequencies": len(config.position_frequencies()),
        "relative_positions": config.position_unit == "image",
        "relative_moves": config.move_unit == "image",
    }


def engine_tables(config: Config) -> modelfile.Weights:
    """What the engine takes beside the weights."""
    return {
        "max_move": np.array(config.max_move, np.float32),
        "visit_cost": np.array(VISIT_COST, np.float32),
        "start": np.array(config.start, np.float32),
        "mean": np.full(config.channels, config.mean, np.float32),
        "std": np.full(config.channels, config.std, np.float32),
        "from_grey": config.colour_matrix(1),
        "from_rgb": config.colour_matrix(3),
        "frequencies": config.position_frequencies(),
        "step_codes": config.step_codes(),
        "thresholds": config.stop_thresholds(),
    }


def open_model(path: Path, device: str, threads: int) -> NativeBackend:
    return NativeBackend(*modelfile.load(path), threads)
