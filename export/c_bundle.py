"""The C export: the header, the library that the wheel carries, a model's plan and a small program."""

import ctypes
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fixcore import kernels, modelfile, plan
from fixcore._utils.files import StrPath, write_files
from fixcore.config import Config
from fixcore.errors import FixcoreError, describe
from fixcore.export.c_client import Answer, Image, Library, Options, Point
from fixcore.export.cases import Arrays, cases
from fixcore.kernels import _native, require_engine

KERNELS = Path(kernels.__file__).parent
LIBRARY = KERNELS / "libfixcore.so"


def to_c(model: StrPath, out_dir: StrPath) -> list[Path]:
    """Write `fixcore.h`, `libfixcore.so`, `classify.c` and `model.plan`, and return their paths.

    The library first plays whole episodes from the plan. If any differs from the native backend's or, where torch is
    installed, from the torch model's, nothing is written.
    """
    require_engine("exporting")
    metadata, weights = modelfile.load(modelfile.resolve(model))
    if setting := plan.beyond_native(metadata.config):
        raise FixcoreError(f"the C library cannot run a model with {setting}: export it to ONNX")
    parts = KERNELS / "include" / "fixcore.h", LIBRARY, KERNELS / "examples" / "classify.c"
    try:
        files = {path.name: path.read_bytes() for path in parts}
    except OSError as error:
        raise FixcoreError(f"this copy of fixcore lacks its C library ({describe(error)}): reinstall it") from error
    files["model.plan"] = plan.compile_model(metadata.config, weights)  # Last, so that where it is, the rest are too.
    verify(files["model.plan"], metadata.config, weights)
    write_files({Path(out_dir, name): data for name, data in files.items()})
    return [Path(out_dir, name) for name in files]


def verify(compiled: bytes, config: Config, weights: modelfile.Weights) -> None:
    """Raise if the library, on this plan, differs from the model."""
    library = Library(LIBRARY)
    handle = library.load(compiled)
    try:
        _check_against_engine(library, handle, config, weights)
        if find_spec("torch"):
            from fixcore.export.verify import verify_episodes
            from fixcore.nn import Model

            verify_episodes(Model.from_weights(config, weights), LIBRARY.name, partial(_run, library, handle, config))
    finally:
        library.call("model_free", handle)


def _check_against_engine(library: Library, handle: Any, config: Config, weights: modelfile.Weights) -> None:
    """They share their arithmetic, so they must agree to the bit."""
    engine = _native.Engine(plan.compile_model(config, weights), "")
    for feeds, rule in cases(config, np.dtype(np.uint8)):
        for pixels, start, got in zip(feeds["image"], _starts(feeds), _answers(library, handle, feeds), strict=True):
            (beliefs, fixations, reason, familiar, detections), _ = engine.run_one(pixels, start[None], rule)
            path = _native.Path(beliefs, fixations, detections, pixels.shape[1::-1], (config.window, config.window))
            expected = {
                "beliefs": beliefs,
                "fixations": fixations,
                "stop_reason": reason,
                "familiar": familiar,
                "best": _native.best_class(beliefs[-1], config.multilabel, config.background_index),
                "findings": _native.findings(path, len(config.classes), config.multilabel, config.background_index),
            }
            for what, value in expected.items():
                ours = getattr(got, what)
                if not (np.array_equal(ours, value) if isinstance(value, np.ndarray) else ours == value):
                    raise FixcoreError(f"{LIBRARY.name} differs from the engine in its {what}, so nothing was written")


def _starts(feeds: Arrays) -> NDArray[np.float32]:
    return feeds.get("start", np.full((len(feeds["image"]), 2), np.nan, np.float32))


def _answers(library: Library, handle: Any, feeds: Arrays) -> list[Answer]:
    """For the inputs of `model.onnx`, which does not scale."""
    options = Options(
        max_fixations=int(feeds.get("max_fixations", 0)),
        threshold=float(feeds.get("threshold", 0)),
        no_early_stop=not feeds.get("early_stop", True),
        no_resize=True,
    )
    answers = []
    for pixels, start in zip(feeds["image"], _starts(feeds), strict=True):
        options.start = ctypes.pointer(Point(*start))
        answers.append(library.predict(handle, Image.of(pixels), options))
    return answers


def _run(library: Library, handle: Any, config: Config, feeds: Arrays) -> Arrays:
    """The outputs of `model.onnx`, but for the findings."""
    answers, budget = _answers(library, handle, feeds), int(feeds.get("max_fixations", config.fixations))

    def padded(rows: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.pad(rows, [(0, budget - len(rows)), (0, 0)], constant_values=np.nan)

    return {
        "probs": np.array([answer.probs for answer in answers]),
        "steps": np.array([len(answer.beliefs) for answer in answers]),
        "fixations": np.array([padded(answer.fixations) for answer in answers]),
        "beliefs": np.array([padded(answer.beliefs) for answer in answers]),
        "stop_reason": np.array([answer.stop_reason for answer in answers]),
        "familiar": np.array([answer.familiar for answer in answers]),
    }
