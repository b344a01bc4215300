"""python -m benchmarks.encoders, from the checkout."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import numpy as np
import timm
import torch
from onnxruntime import quantization

from benchmarks import pages
from benchmarks.pages import Results, markdown
from fixcore._utils.onnx_sessions import open_session
from fixcore._utils.timing import machine, time_in_turns
from fixcore.backends.native import NativeBackend
from fixcore.cli import common
from fixcore.config import Config
from fixcore.export.builder import Builder
from fixcore.export.graph import encoder_graph
from fixcore.export.network import Network
from fixcore.graph import Node
from fixcore.kernels import _native
from fixcore.modelfile import Metadata
from fixcore.nn import Model
from fixcore.stopping import StopRule
from fixcore.training.conversion import convert
from fixcore.training.quantization import quantize

SIZE, COUNTS = 64, (1, 6)
RIVAL = "onnxruntime"


def resnet_model() -> Model:
    """The first three stages of a ResNet-18 with random weights, in a model whose other parts take next to no time."""
    torch.manual_seed(0)
    nodes, weights = convert(timm.create_model("resnet18", zero_init_last=False), "resnet18")
    rest = Config(("a", "b"), size=SIZE, channels=3, width=16, layers=1, feedforward=16, head_width=0)
    overview = replace(rest, action="overview", overview_pool=SIZE, overview_convs=())
    model = Model(replace(overview, convs=(*nodes, Node(op="mean")))).eval().requires_grad_(False)
    model.encoder.get_submodule("convs").load_state_dict(weights)
    return model


def rival_graphs(model: Model, glimpses: np.ndarray) -> dict[str, bytes]:
    """The encoder alone. onnxruntime's own quantiser makes the int8 graph, so that it fuses all that it can."""
    op = Builder("encoder")
    x = op.input("x", np.float32, ["n", 3, SIZE, SIZE])
    op.output("y", encoder_graph(Network(op, model.config, model.weights()), x), np.float32, ["n", None, 1, 1])

    class Reader(quantization.CalibrationDataReader):
        get_next = staticmethod(partial(next, iter([{"x": glimpses}]), None))

    with tempfile.TemporaryDirectory() as folder:
        (plain := Path(folder, "float32.onnx")).write_bytes(op.serialize({}))
        rounded, types = Path(folder, "int8.onnx"), quantization.QuantType
        quantization.quantize_static(
            plain, rounded, Reader(), per_channel=True, reduce_range=True, activation_type=types.QUInt8
        )
        return {"float32": plain.read_bytes(), "int8": rounded.read_bytes()}


def measure(seconds: float) -> dict[str, float]:
    """By engine, type and the number of glimpses. The native engine plays a whole episode, and its rival does not."""
    model, rng = resnet_model(), np.random.default_rng(0)
    glimpses, image = (
        rng.random((max(COUNTS), 3, SIZE, SIZE), np.float32),
        rng.integers(0, 256, (192, 192, 3), np.uint8),
    )
    seen = torch.from_numpy(glimpses)[:, None], torch.zeros(len(glimpses), 2), torch.ones(len(glimpses), 2)
    models = {"float32": model, "int8": quantize(model, lambda one: one.encoder(*seen))}
    sessions = {dtype: open_session(graph) for dtype, graph in rival_graphs(model, glimpses).items()}
    start, calls = np.full((1, 2), np.nan, np.float32), dict[str, Callable[[], object]]()
    for dtype, one in models.items():
        for count in COUNTS:
            calls[f"{RIVAL}/{dtype}/{count}"] = partial(sessions[dtype].run, None, {"x": glimpses[:count]})
            for name in _native.instruction_sets():
                engine = NativeBackend(Metadata(one.config), one.weights(), instruction_set=name)
                calls[f"{name}/{dtype}/{count}"] = partial(engine.run_one, image, start, StopRule(count))
    return {name: round(1000 * timing.p50, 3) for name, timing in time_in_turns(calls, seconds).items()}


def tables(results: Results) -> dict[str, str]:
    times, columns = results["milliseconds"], [f"{dtype}/{count}" for dtype in ("float32", "int8") for count in COUNTS]
    engines = list(dict.fromkeys(key.partition("/")[0] for key in times))
    rows = [[RIVAL, *(f"{times[f'{RIVAL}/{column}']:.2f} ms" for column in columns)]]
    for name in engines[1:]:
        rows.append([name, *(f"{times[f'{RIVAL}/{c}'] / times[f'{name}/{c}']:.2f}×" for c in columns)])
    return {"speeds": markdown(["Speed", "float32, one glimpse", "Six", "int8, one glimpse", "Six"], rows)}


@click.command(context_settings={"show_default": True})
@click.option("--out", type=common.FOLDER, default="runs/encoders", help="The folder for the results.")
@pages.docs
@common.seconds
def main(out: Path, docs: bool, seconds: float) -> None:
    """Time a residual encoder on each of the native engine's instruction sets, and in onnxruntime."""
    torch.set_num_threads(1)
    pages.save(out / "results.json", {"machine": machine(), "milliseconds": measure(seconds)})
    pages.publish("encoders", out / "results.json", tables, docs)


if __name__ == "__main__":
    main()
