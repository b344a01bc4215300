"""The C++ engine."""

from pathlib import Path
from typing import Any

import numpy as np

from fixcore import modelfile, plan
from fixcore.backends import Backend, Episode, Episodes, Floats, Step, StepResult
from fixcore.errors import FixcoreError
from fixcore.frames import Frame
from fixcore.io.pixels import Pixels
from fixcore.io.sources import callback_source
from fixcore.kernels import _native
from fixcore.stopping import StopRule


class NativeBackend(Backend):
    name = "native"

    def __init__(
        self, metadata: modelfile.Metadata, weights: modelfile.Weights, threads: int = 1, instruction_set: str = ""
    ) -> None:
        config = metadata.config
        if setting := plan.beyond_native(config):
            raise FixcoreError(f"the native backend cannot run a model with {setting}: use the onnx or torch backend")
        self.metadata, self._threads = metadata, threads
        self._arguments = metadata, weights, threads
        self._engine = _native.Engine(plan.compile_model(config, weights), instruction_set)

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
        episodes, statistics = self._engine.run_measured(pixels, starts, rule, self._threads)
        return Episodes(*episodes), statistics

    def run_frame(self, frame: Frame, pooled: Pixels | None, start: Floats, rule: StopRule) -> Episode:
        return self._engine.run_one(_for_core(frame, pooled), start, rule)

    def begin(self, frame: Frame, pooled: Pixels | None, rule: StopRule) -> tuple[Floats, Step]:
        stepper = _native.Stepper(self._engine, _for_core(frame, pooled), rule)

        def step(frame: Frame, center: Floats) -> StepResult:
            return stepper.step(frame if type(frame) is np.ndarray else _for_core(frame, None), center)

        return stepper.center(), step


def _for_core(frame: Frame, pooled: Pixels | None) -> Pixels | _native.CallbackSource:
    """A pooled image may be of any type of pixel, so that a large thumbnail is never held as floats."""
    return frame if isinstance(frame, np.ndarray) else callback_source(frame, pooled)


def open_model(path: Path, device: str, threads: int) -> NativeBackend:
    return NativeBackend(*modelfile.load(path), threads)
