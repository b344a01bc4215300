"""Starting onnxruntime: without telemetry, without noise, and on the device that was asked for."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fixcore.errors import FixcoreError, describe


def runtime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Read when the library starts.
    import onnxruntime

    return onnxruntime


def has_cuda() -> bool:
    return bool(find_spec("onnxruntime")) and "CUDAExecutionProvider" in runtime().get_available_providers()


def open_session(graph: Path | bytes, device: str = "cpu", threads: int = 1) -> Any:
    onnxruntime = runtime()
    provider = "CUDAExecutionProvider" if device == "cuda" else "CPUExecutionProvider"
    missing = FixcoreError("device 'cuda' needs an NVIDIA GPU and onnxruntime-gpu (the [gpu] extra)")
    if device == "cuda":
        if not has_cuda():
            raise missing
        onnxruntime.preload_dlls()  # Finds CUDA and cuDNN in the wheels that came with torch.
    settings = {"use_tf32": "0"} if device == "cuda" else {}  # TF32 keeps only three decimal digits.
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
    return session
