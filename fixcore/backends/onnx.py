"""The exported graph, in onnxruntime."""

import hashlib
import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fixcore import modelfile
from fixcore.backends import Episodes
from fixcore.errors import FixcoreError
from fixcore.files import cache_dir
from fixcore.images import Pixels, to_uint8
from fixcore.sessions import open_session


class OnnxBackend:
    name = "onnx"

    def __init__(self, path: Path, device: str = "cpu", threads: int = 1) -> None:
        with modelfile.loading(path):
            self._session = open_session(path, device, threads)
            self.metadata = modelfile.Metadata.decode(self._session.get_modelmeta().custom_metadata_map)
            if tuple(output.name for output in self._session.get_outputs()) != Episodes._fields:
                raise FixcoreError("it is not the graph of whole episodes: use the model.onnx of the same export")

    def run(self, pixels: Pixels, starts: NDArray[np.float32], fixations: int, threshold: float) -> Episodes:
        inputs = {"image": to_uint8(pixels), "start": starts, "max_fixations": np.array(fixations, np.int64)}
        if not math.isnan(threshold):
            inputs["threshold"] = np.array(threshold, np.float32)
        return Episodes(*self._session.run(Episodes._fields, inputs))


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
