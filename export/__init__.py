"""Export to ONNX, which needs the [train] extra and onnxruntime, or to C, which needs nothing more."""

from functools import partial
from pathlib import Path

from fixcore import modelfile
from fixcore._utils.files import StrPath, write_files
from fixcore.config import Config
from fixcore.errors import UsageError, require
from fixcore.export.c_bundle import to_c
from fixcore.kernels import require_engine

__all__ = ["export", "to_c", "to_onnx"]

FORMATS = ("onnx", "c")
INPUT_TYPES = ("uint8", "uint16", "float32")


def export(model: StrPath, out: StrPath, *, format: str = "onnx", input_type: str | None = None) -> list[Path]:
    """`to_onnx` or `to_c`, by the `format`. It returns the path of every file that it wrote."""
    if format not in FORMATS:
        raise UsageError(f"format must be {' or '.join(FORMATS)}, not {format!r}")
    if format == "onnx":
        return [*to_onnx(model, out, input_type=input_type), *Path(out).glob("overview.onnx")]
    if input_type is not None:
        raise UsageError("the input type is for ONNX alone: the C library takes every type of pixel")
    return to_c(model, out)


def to_onnx(model: StrPath, out_dir: StrPath, *, input_type: str | None = None) -> tuple[Path, Path]:
    """Write `model.onnx` and `step.onnx` for a bundled name or a .safetensors file, and return their paths.

    A model with an overview also gets `overview.onnx`, beside them. `input_type` is that of the graphs' `image`:
    "uint8", "uint16", or "float32" from 0 to 1. By default it is "uint8", or "float32" if 8 bits are too few for the
    images that the model learned from.
    The graphs are first checked against torch on whole episodes. If any differs, nothing is written.
    """
    if input_type is not None and input_type not in INPUT_TYPES:
        raise UsageError(f"input_type must be one of {', '.join(INPUT_TYPES)}, not {input_type!r}")
    metadata, weights = modelfile.load(modelfile.resolve(model))
    require_engine("exporting")
    require("exporting to ONNX", torch="train", onnx="train", onnxruntime="onnx")
    from fixcore.export.verify import verify
    from fixcore.nn import Model

    if input_type is None:
        input_type = "float32" if needs_depth(metadata.config) else "uint8"
    files = build_graphs(metadata, weights, input_type)
    verify(Model.from_weights(metadata.config, weights), files, input_type)
    # In this order, so that where there is a model.onnx the others are there too, and no earlier export's overview.
    write_files({Path(out_dir, name): files.get(name) for name in ("overview.onnx", "step.onnx", "model.onnx")})
    return Path(out_dir, "model.onnx"), Path(out_dir, "step.onnx")


def needs_depth(config: Config) -> bool:
    """Whether the training images had so little contrast that rounding to 8 bits would be noise beside it."""
    return min(config.std) < 7 / 255


def build_graphs(metadata: modelfile.Metadata, weights: modelfile.Weights, input_type: str) -> dict[str, bytes]:
    """By file name."""
    from fixcore.export.builder import Builder
    from fixcore.export.episode import write_episode
    from fixcore.export.network import Network
    from fixcore.export.overview import write_overview
    from fixcore.export.step import write_step

    writers = {"model": partial(write_episode, input_type=input_type), "step": partial(write_step)}
    if metadata.config.has_overview:
        writers["overview"] = partial(write_overview, input_type=input_type)
    files = {}
    for name, write in writers.items():
        write(Network(op := Builder(name), metadata.config, weights))
        files[f"{name}.onnx"] = op.serialize(metadata.encode())
    return files
