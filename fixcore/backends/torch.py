"""The torch model: on a CPU by the rollout that trained it, and on a GPU by CUDA graphs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fixcore import modelfile
from fixcore.backends import Backend, Episodes, Glance, Stepper
from fixcore.backends.cuda import Buckets
from fixcore.devices import torch_device, torch_threads
from fixcore.io.decode import Pixels, usual_type
from fixcore.nn import Model, rollout
from fixcore.nn.decoders import State
from fixcore.nn.glimpse import Images, image_sizes, look
from fixcore.nn.rollout import begin


class TorchBackend(Backend):
    name = "torch"

    def __init__(
        self, metadata: modelfile.Metadata, weights: modelfile.Weights, device: str = "cpu", threads: int = 1
    ) -> None:
        self.metadata, self._device, self._threads, self._process = metadata, torch_device(device), threads, os.getpid()
        self._model = Model.from_weights(metadata.config, weights).to(self._device)
        # An overview's state has as many places as the image has cells, which a graph's fixed shapes do not allow.
        self._buckets = Buckets(self._model) if device == "cuda" and not metadata.config.has_overview else None

    def __reduce__(self) -> tuple[Any, ...]:
        return TorchBackend, (self.metadata, self._model.weights(), self._device.type, self._threads)

    def run(self, pixels: Any, starts: NDArray[np.float32], fixations: int, threshold: float) -> Episodes:
        images, start = self._images(pixels), torch.tensor(starts)
        with self._inferring():
            if self._buckets and torch.is_tensor(images):
                outputs = self._buckets.play(images, start, fixations, threshold)
            else:
                outputs = rollout(self._model, images, start.to(self._device), fixations, threshold).outputs()
        return Episodes(*(tensor.cpu().numpy() for tensor in outputs))

    def stream(self) -> Stepper:
        model, steps = self._model, 0
        state: State = []

        def step(pixels: Pixels, at: NDArray[np.float32]) -> Glance:
            nonlocal state, steps
            image, center = self._images(pixels[None]), torch.tensor(at[None], device=self._device)
            with self._inferring():
                if not steps:
                    center, state = begin(model, image, center)
                size, index = image_sizes(image), torch.tensor(steps, device=self._device)
                outputs, state = model.step(look(model, image, center), center, index, size, state)
                steps += 1
                belief, following = outputs.logits.softmax(dim=1), model.land(outputs.aims, size)
            return belief[0].cpu().numpy(), center[0].cpu().numpy(), following[0].cpu().numpy()

        return step

    def _images(self, pixels: Any) -> Images:
        """NHWC to NCHW. On a CPU an array stays one, since torch has neither all its types nor all its strides."""
        if isinstance(pixels, np.ndarray):
            if self._device.type == "cpu":
                return pixels.transpose(0, 3, 1, 2)
            pixels = torch.from_numpy(np.require(usual_type(pixels), requirements=["C", "A", "W"]))
        return pixels.to(self._device).permute(0, 3, 1, 2)

    @contextmanager
    def _inferring(self) -> Iterator[None]:
        # A forked process lacks the threads of OpenMP's pool, and would wait for them for ever.
        with torch_threads(self._threads if os.getpid() == self._process else 1), torch.inference_mode():
            yield


def open_model(path: Path, device: str, threads: int) -> TorchBackend:
    return TorchBackend(*modelfile.load(path), device, threads)
