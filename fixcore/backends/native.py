"""The C++ engine. It judges each image itself, in the pass over the pixels that its overview makes."""

from pathlib import Path
from typing import Any

import numpy as np

from fixcore import modelfile, plan
from fixcore.backends.base import Backend, Episode, Episodes, Floats, Step, StepResult
from fixcore.errors import FixcoreError
from fixcore.inputs.frames import Frame, pool_frame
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
        super().__init__(metadata)
        self._weights, self._threads = weights, threads
        self._engine = _native.Engine(plan.compile_model(config, weights), instruction_set)

    def __reduce__(self) -> tuple[Any, ...]:
        return NativeBackend, (self.metadata, self._weights, self._threads)

    def run(self, pixels: Pixels, starts: Floats, rule: StopRule) -> Episodes:
        episodes, faults = self._engine.run(pixels, starts, rule, self._threads)
        for fault in faults:
            self.validator.report(fault)
        return Episodes(*episodes)

    def run_one(self, frame: Frame, start: Floats, rule: StopRule, follows: bool = False) -> Episode:
        episode, fault = self._engine.run_one(self._first_frame(frame), start, rule, follows)
        if fault:
            self.validator.report(fault)
        return episode

    def follow(self, frame: Frame, point: Floats, rule: StopRule) -> Episode:
        return self.run_one(frame, point, rule, follows=True)

    def places(self, frame: Frame) -> Floats:
        return self._engine.places(self._first_frame(frame))

    def begin(self, frame: Frame, rule: StopRule) -> tuple[Floats, Step, bool]:
        stepper = _native.Stepper(self._engine, self._first_frame(frame), rule)

        def step(frame: Frame, center: Floats) -> StepResult:
            return stepper.step(frame if isinstance(frame, np.ndarray) else callback_source(frame), center)

        if fault := stepper.fault:
            self.validator.report(fault)
        return stepper.center(), step, not fault

    def _first_frame(self, frame: Frame) -> Pixels | _native.CallbackSource:
        """The frame as the core takes it. A source comes with the overview's thumbnail, which is read only once."""
        if isinstance(frame, np.ndarray):
            return frame
        return callback_source(frame, pool_frame(frame, self.metadata.config))


def open_model(path: Path, device: str, threads: int) -> NativeBackend:
    return NativeBackend(*modelfile.load(path), threads)
