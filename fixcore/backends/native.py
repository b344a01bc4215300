"""The C++ engine."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fixcore import modelfile
from fixcore.backends import Backend, Episode, Episodes, beyond_native
from fixcore.config import Config
from fixcore.errors import FixcoreError
from fixcore.images import Pixels
from fixcore.kernels import _native


class NativeBackend(Backend):
    name = "native"

    def __init__(
        self, metadata: modelfile.Metadata, weights: modelfile.Weights, threads: int = 1, instruction_set: str = ""
    ) -> None:
        config = metadata.config
        if setting := beyond_native(config):
            raise FixcoreError(f"the native backend cannot run a model with {setting}: use the onnx or torch backend")
        self.metadata, self._threads = metadata, threads
        self._engine = _native.Engine(config, weights | engine_tables(config), instruction_set)

    def run(self, pixels: Pixels, starts: NDArray[np.float32], fixations: int, threshold: float) -> Episodes:
        return Episodes(*self._engine.run(pixels, starts, fixations, threshold, self._threads))

    def run_one(self, pixels: Pixels, start: NDArray[np.float32], fixations: int, threshold: float) -> Episode:
        """Making and trimming the arrays of a batch would cost as much as half a fixation."""
        return self._engine.run_one(pixels, start, fixations, threshold)


def engine_tables(config: Config) -> modelfile.Weights:
    """What the engine takes beside the weights."""
    return {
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
