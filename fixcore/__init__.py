"""Classify an image from a few small crops instead of all its pixels."""

from importlib import import_module
from types import ModuleType

from fixcore.errors import FixcoreError
from fixcore.io.loading import load_image
from fixcore.io.sources import ImageSource
from fixcore.predictor import Predictor
from fixcore.results import Batch, Finding, Prediction
from fixcore.stream import Stream

__version__ = "0.1.0"
__all__ = ["Batch", "Finding", "FixcoreError", "ImageSource", "Prediction", "Predictor", "Stream", "load_image"]


def __getattr__(name: str) -> ModuleType:
    # These load torch, so they wait until they are used.
    if name in ("export", "kernels", "training"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
