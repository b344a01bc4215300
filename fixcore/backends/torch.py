"""The torch model: on a CPU by the rollout that trained it, and on a GPU by CUDA graphs."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fixcore import modelfile
from fixcore.backends import Backend, Episodes
from fixcore.backends.cuda import Buckets
from fixcore.devices import torch_device, torch_threads
from fixcore.images import Pixels
from fixcore.nn import Model, rollout


class TorchBackend(Backend):
    name = "torch"

    def __init__(
        self, metadata: modelfile.Metadata, weights: modelfile.Weights, device: str = "cpu", threads: int = 1
    ) -> None:
        self.metadata, self._device, self._threads = metadata, torch_device(device), threads
        self._model = Model.from_weights(metadata.config, weights).to(self._device)
        self._buckets = Buckets(self._model) if device == "cuda" else None

    def run(self, pixels: Any, starts: NDArray[np.float32], fixations: int, threshold: float) -> Episodes:
        images = (pixels if torch.is_tensor(pixels) else _as_tensor(pixels)).to(self._device).permute(0, 3, 1, 2)
        start = torch.tensor(starts)
        with torch_threads(self._threads), torch.inference_mode():
            if self._buckets:
                outputs = self._buckets.play(images, start, fixations, threshold)
            else:
                outputs = rollout(self._model, images, start, fixations, threshold).outputs()
        return Episodes(*(tensor.numpy() for tensor in outputs))


def open_model(path: Path, device: str, threads: int) -> TorchBackend:
    return TorchBackend(*modelfile.load(path), device, threads)


def _as_tensor(pixels: Pixels) -> torch.Tensor:
    if any(stride < 0 or stride % pixels.itemsize for stride in pixels.strides):  # torch has no such strides.
        pixels = pixels.copy()
    if pixels.flags.writeable:
        return torch.from_numpy(pixels)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # It is only read.
        return torch.from_numpy(pixels)
