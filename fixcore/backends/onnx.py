"""The exported graph, in onnxruntime."""

import hashlib
import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fixcore import modelfile
from fixcore.backends import Backend, Episodes
from fixcore.errors import FixcoreError
from fixcore.files import cache_dir
from fixcore.images import to_uint8
from fixcore.sessions import open_session, runtime


class OnnxBackend(Backend):
    name = "onnx"

    def __init__(self, path: Path, device: str = "cpu", threads: int = 1) -> None:
        self._bind = device == "cuda"
        with modelfile.loading(path):
            self._session = open_session(path, device, threads)
            self.metadata = modelfile.Metadata.decode(self._session.get_modelmeta().custom_metadata_map)
            if tuple(output.name for output in self._session.get_outputs()) != Episodes._fields:
                raise FixcoreError("it is not the graph of whole episodes: use the model.onnx of the same export")

    def run(self, pixels: Any, starts: NDArray[np.float32], fixations: int, threshold: float) -> Episodes:
        image = np.ascontiguousarray(to_uint8(pixels)) if isinstance(pixels, np.ndarray) else _bytes_on_device(pixels)
        inputs = {"image": image, "start": starts, "max_fixations": np.array(fixations, np.int64)}
        if not math.isnan(threshold):
            inputs["threshold"] = np.array(threshold, np.float32)
        return Episodes(*(self._run_bound(inputs) if self._bind else self._session.run(Episodes._fields, inputs)))

    def _run_bound(self, inputs: dict[str, Any]) -> list[NDArray[Any]]:
        """With I/O binding, by which a tensor on the GPU is read where it is."""
        binding = self._session.io_binding()
        for name, x in inputs.items():
            if isinstance(x, np.ndarray):  # bind_cpu_input refuses an input that has a default.
                binding.bind_ortvalue_input(name, runtime().OrtValue.ortvalue_from_numpy(x))
            else:
                binding.bind_input(name, x.device.type, x.device.index or 0, np.uint8, tuple(x.shape), x.data_ptr())
        for name in Episodes._fields:
            binding.bind_output(name)
        self._session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()


def _bytes_on_device(pixels: Any) -> Any:
    """A tensor as contiguous uint8, complete by the time that onnxruntime's own stream reads it."""
    import torch

    from fixcore.kernels.reference import white_level

    if pixels.dtype != torch.uint8:
        pixels = (pixels.float() * (255 / white_level(pixels.dtype))).nan_to_num().clamp(0, 255).round().to(torch.uint8)
    pixels = pixels.contiguous()
    if pixels.is_cuda:
        torch.cuda.current_stream(pixels.device).synchronize()
    return pixels


def open_model(path: Path, device: str, threads: int) -> OnnxBackend:
    return OnnxBackend(path if modelfile.is_onnx(path) else exported(path), device, threads)


def exported(weights: Path) -> Path:
    """The `model.onnx` of these weights in the user's cache, exported on first use."""
    modelfile.load(weights)  # A bad file is reported as such, ahead of any missing extra.
    key = hashlib.sha256(weights.read_bytes())
    # The code that shapes the graph is part of the key, so an upgrade never runs a stale export.
    package = Path(__file__).parent.parent
    for source in sorted([package / "config.py", *package.glob("nn/*.py"), *package.glob("export/*.py")]):
        key.update(source.read_bytes())
    graph = cache_dir() / "onnx" / key.hexdigest()[:32] / "model.onnx"
    if not graph.exists():
        from fixcore.export import to_onnx

        to_onnx(weights, graph.parent)
    return graph
