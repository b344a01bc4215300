"""Starting onnxruntime: without telemetry, without noise, on the device that was asked for, and safe to fork."""

import ctypes
import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from weakref import WeakSet

from fixcore.errors import FixcoreError, describe

_SESSIONS: WeakSet[Any] = WeakSet()


def runtime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Read when the library starts.
    import onnxruntime

    return onnxruntime


def has_cuda() -> bool:
    return bool(find_spec("onnxruntime")) and "CUDAExecutionProvider" in runtime().get_available_providers()


def current_gpu() -> int:
    """The GPU that "cuda" means in the calling thread. Only torch would have chosen another than the first."""
    torch = sys.modules.get("torch")
    return torch.cuda.current_device() if torch and torch.cuda.is_initialized() else 0


def open_session(graph: Path | bytes, gpu: int | None = None, threads: int = 1) -> Any:
    """On the CPU, or on the GPU with this index."""
    onnxruntime = runtime()
    provider, settings = "CPUExecutionProvider", {}
    missing = FixcoreError("device 'cuda' needs an NVIDIA GPU and onnxruntime-gpu (the [gpu] extra)")
    if gpu is not None:
        if not has_cuda():
            raise missing
        onnxruntime.preload_dlls()  # Finds CUDA and cuDNN in the wheels that came with torch.
        # TF32 keeps only three decimal digits.
        provider, settings = "CUDAExecutionProvider", {"device_id": str(gpu), "use_tf32": "0"}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Errors arrive as exceptions, and each optional input would draw a warning.
    try:
        session = onnxruntime.InferenceSession(graph, options, providers=[(provider, settings)])
    except Exception as error:  # onnxruntime's exceptions share no narrower base.
        raise FixcoreError(f"damaged or not ONNX ({describe(error)})") from error
    if provider not in session.get_providers():  # It falls back to the CPU without raising,
        raise missing
    session.disable_fallback()  # and would again after a failed run.
    _SESSIONS.add(session)
    return session


def _abandon_sessions() -> None:
    """A session's destructor joins its threads, which a forked process lacks: so there it must never run."""
    for session in _SESSIONS:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_abandon_sessions)
