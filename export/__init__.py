"""ONNX export. Needs the [train] extra, and onnxruntime to check the result."""

from pathlib import Path

from fixcore import modelfile
from fixcore._utils.files import StrPath, write_files
from fixcore.errors import require

__all__ = ["to_onnx"]


def to_onnx(model: StrPath, out_dir: StrPath) -> tuple[Path, Path]:
    """Write `model.onnx` and `step.onnx` for a bundled name or a .safetensors file, and return their paths.

    A model with an overview also gets `overview.onnx`, beside them.
    The graphs are first checked against torch on whole episodes. If any differs, nothing is written.
    """
    metadata, weights = modelfile.load(modelfile.resolve(model))
    require("exporting to ONNX", torch="train", onnx="train", onnxscript="train", onnxruntime="onnx")
    from fixcore.export.episode import episode_graph
    from fixcore.export.graphs import serialize
    from fixcore.export.overview import overview_graph
    from fixcore.export.step import step_graph
    from fixcore.export.verify import verify
    from fixcore.nn import Model

    network = Model.from_weights(metadata.config, weights)
    step, overview = step_graph(network), overview_graph(network) if metadata.config.has_overview else None
    # Written in this order, so that where there is a model.onnx, the others are there too.
    graphs = {
        "overview.onnx": overview,
        "step.onnx": step,
        "model.onnx": episode_graph(step, overview, metadata.config),
    }
    files = {name: serialize(graph, metadata) for name, graph in graphs.items() if graph}
    verify(network, files)
    write_files({Path(out_dir, name): data for name, data in files.items()})
    return Path(out_dir, "model.onnx"), Path(out_dir, "step.onnx")
