"""libfixcore.so through ctypes, called as a C program calls it. It is for checking the library, not for prediction."""

import ctypes
import os
from ctypes import POINTER, byref, c_char_p, c_float, c_int32, c_size_t, c_ssize_t, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fixcore.errors import FixcoreError, describe

TYPES = ("uint8", "uint16", "float32")
ORDERS = ("grey", "rgb", "bgr", "rgba", "bgra")
_MESSAGE_BYTES = 256


class Point(ctypes.Structure):
    _fields_ = (("x", c_float), ("y", c_float))


class Image(ctypes.Structure):
    _fields_ = (
        ("pixels", c_void_p),
        ("width", c_int32),
        ("height", c_int32),
        ("row_stride", c_ssize_t),
        ("type", c_int32),
        ("order", c_int32),
    )

    @classmethod
    def of(cls, pixels: NDArray[Any], order: str = "") -> "Image":
        """A view of (H, W, C) pixels whose rows are dense. They must outlive it."""
        height, width, channels = pixels.shape
        layout = TYPES.index(pixels.dtype.name), ORDERS.index(order or ("grey" if channels == 1 else "rgb"))
        return cls(pixels.ctypes.data, width, height, pixels.strides[0], *layout)


class Options(ctypes.Structure):
    _fields_ = (
        ("start", POINTER(Point)),
        ("max_fixations", c_int32),
        ("threshold", c_float),
        ("no_early_stop", c_int32),
        ("no_resize", c_int32),
    )


class Finding(ctypes.Structure):
    _fields_ = (("index", c_int32), ("score", c_float), ("x", c_float), ("y", c_float), ("box", c_float * 4))


class Answer(NamedTuple):
    """A copy of all that a `fixcore_prediction` holds."""

    best: int
    label: str
    score: float
    labels: list[int]
    probs: NDArray[np.float32]
    beliefs: NDArray[np.float32]
    fixations: NDArray[np.float32]
    stop_reason: int
    familiar: bool
    findings: list[tuple[int, float, float, float, tuple[float, ...]]]


class LibraryError(FixcoreError):
    status = 0  # A `fixcore_status`.


# Without the prefix "fixcore_". Any other function returns an int, or nothing.
_RESULTS: dict[str, Any] = {
    "model_class_name": c_char_p,
    "model_working_bytes": c_size_t,
    "prediction_label": c_char_p,
    "prediction_score": c_float,
    "prediction_labels": POINTER(c_int32),
    "prediction_probs": POINTER(c_float),
    "prediction_beliefs": POINTER(c_float),
    "prediction_fixations": POINTER(c_float),
    "prediction_findings": POINTER(Finding),
    "stream_gaze": Point,
}


class Library:
    def __init__(self, path: Path) -> None:
        try:
            self.functions = ctypes.CDLL(os.fspath(path.absolute()))
        except OSError as error:
            raise FixcoreError(f"cannot load the C library: {describe(error)}") from error
        for name, result in _RESULTS.items():
            getattr(self.functions, f"fixcore_{name}").restype = result

    def call(self, name: str, *arguments: Any) -> Any:
        return getattr(self.functions, f"fixcore_{name}")(*arguments)

    def attempt(self, name: str, *arguments: Any) -> None:
        """Call a function whose last argument is a `fixcore_error`, and raise if it fails."""
        message = ctypes.create_string_buffer(_MESSAGE_BYTES)
        if status := self.call(name, *arguments, message):
            error = LibraryError(message.value.decode(errors="replace"))
            error.status = status
            raise error

    def create(self, name: str, *arguments: Any) -> c_void_p:
        """The same for one that makes a handle, which the caller frees."""
        handle = c_void_p()
        self.attempt(name, *arguments, byref(handle))
        return handle

    def load(self, plan: bytes) -> c_void_p:
        return self.create("model_from_bytes", plan, c_size_t(len(plan)))

    def predict(self, model: c_void_p, image: Image, options: Options | None = None) -> Answer:
        return self.take(model, self.create("predict", model, byref(image), options and byref(options)))

    def take(self, model: c_void_p, prediction: c_void_p) -> Answer:
        """Copy a prediction, and free it."""

        def read(name: str) -> Any:
            return self.call(f"prediction_{name}", prediction)

        def floats(name: str, *shape: int) -> NDArray[np.float32]:
            return np.ctypeslib.as_array(read(name), shape).copy()

        classes, count = self.call("model_class_count", model), read("fixation_count")
        found = [read("findings")[i] for i in range(read("finding_count"))]
        answer = Answer(
            best=read("index"),
            label=read("label").decode(),
            score=read("score"),
            labels=read("labels")[: read("label_count")] if read("label_count") else [],
            probs=floats("probs", classes),
            beliefs=floats("beliefs", count, classes),
            fixations=floats("fixations", count, 2),
            stop_reason=read("stop_reason"),
            familiar=bool(read("familiar")),
            findings=[(one.index, one.score, one.x, one.y, tuple(one.box)) for one in found],
        )
        read("free")
        return answer
