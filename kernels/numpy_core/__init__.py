"""What a `Predictor` needs around `model.onnx`, in NumPy, for an install that has no C++ engine.

It stands in for these names of `_native`, and tests/kernels/test_numpy_core.py holds each to the engine's answers.
"""

from fixcore.kernels.numpy_core.answers import (
    PRESENT,
    Path,
    Tracker,
    best_class,
    best_classes,
    findings,
    present_classes,
)
from fixcore.kernels.numpy_core.checks import Checks, Verdict
from fixcore.kernels.numpy_core.images import CallbackSource, Resampling, block_means, crop, glimpse, place

__all__ = [
    "PRESENT",
    "CallbackSource",
    "Checks",
    "Path",
    "Resampling",
    "Tracker",
    "Verdict",
    "best_class",
    "best_classes",
    "block_means",
    "crop",
    "findings",
    "glimpse",
    "place",
    "present_classes",
]
