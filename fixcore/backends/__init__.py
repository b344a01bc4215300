"""The engines behind `Predictor`, and the choice among them. `base.py` has what they share."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from fixcore import modelfile
from fixcore.backends.base import Backend
from fixcore.backends.native import NativeBackend
from fixcore.errors import FixcoreError, UsageError, require
from fixcore.kernels import require_engine
from fixcore.plan import beyond_native

BACKENDS = ("native", "onnx", "torch")
DEVICES = ("cpu", "cuda")


def require_backend(name: str, device: str = "cpu") -> None:
    """Raise, naming the fix, unless this backend is installed."""
    if name != "onnx":
        require_engine(f"the {name} backend")
    if name == "native" and device != "cpu":
        raise FixcoreError(f"the native backend runs on the CPU: use the torch or onnx backend on {device!r}")
    if name == "onnx":
        require("the onnx backend", onnxruntime="onnx" if device == "cpu" else "gpu")
    if name == "torch":
        require("the torch backend", torch="train" if device == "cpu" else "gpu")


def open_backend(path: Path, name: str, device: str, threads: int) -> Backend:
    if name != "auto" and name not in BACKENDS:
        raise UsageError(f"backend must be auto, {', '.join(BACKENDS)}, not {name!r}")
    if device not in DEVICES:
        raise UsageError(f"device must be {' or '.join(DEVICES)}, not {device!r}")
    if not modelfile.is_onnx(path):
        require_engine(f"opening {path.name}")
    if name == "auto" and modelfile.is_onnx(path):
        name = "onnx"
    elif name == "auto" and device != "cpu":
        name = "torch"
    elif name == "auto":
        metadata, weights = modelfile.load(path)
        if not beyond_native(metadata.config):
            return NativeBackend(metadata, weights, threads)
        name = "onnx" if find_spec("onnxruntime") and find_spec("onnx") else "torch"
    require_backend(name, device)
    return import_module(f"{__name__}.{name}").open_model(path, device, threads)
