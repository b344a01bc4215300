"""ONNX export. Needs the [train] extra, and onnxruntime to check the result."""

from pathlib import Path

from fixcore import modelfile
from fixcore.errors import require
from fixcore.files import StrPath, write_files

__all__ = ["to_onnx"]


def to_onnx(model: StrPath, out_dir: StrPath) -> tuple[Path, Path]:
    """Write `model.onnx` and `step.onnx` for a bundled name or a .safetensors file, and return their paths.

    Both graphs are first checked against torch on whole episodes. If either differs, nothing is written.
    """
    metadata, weights = modelfile.load(modelfile.resolve(model))
    require("exporting to ONNX", torch="train", onnx="train", onnxscript="train", onnxruntime="onnx")
    from fixcore.export.episode import episode_graph
    from fixcore.export.graphs import serialize
    from fixcore.export.step import step_graph
    from fixcore.export.verify import verify
    from fixcore.nn import Model

    network = Model.from_weights(metadata.config, weights)
    step = step_graph(network)
    episode_bytes, step_bytes = serialize(episode_graph(step, metadata.config), metadata), serialize(step, metadata)
    verify(network, episode_bytes, step_bytes)

    episode_path, step_path = Path(out_dir, "model.onnx"), Path(out_dir, "step.onnx")
    write_files({step_path: step_bytes, episode_path: episode_bytes})
    return episode_path, step_path
