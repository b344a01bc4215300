"""python -m benchmarks.export OTHER: times this checkout's `model.onnx` against that of another, built, checkout."""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from benchmarks.pages import DOCS, markdown, put_tables
from fixcore import Predictor, load_image
from fixcore._utils.onnx_sessions import open_session
from fixcore._utils.timing import machine, time_in_turns
from fixcore.export import to_onnx
from fixcore.modelfile import DEFAULT_MODEL

# Runs in the other checkout, which may not read this one's files. The weights are random: time does not depend on them.
EXPORT_THERE = """
import pathlib, sys, torch
from fixcore import modelfile
from fixcore.config import Config
from fixcore.graph import Node
from fixcore.export import to_onnx
from fixcore.nn import Model

folder = pathlib.Path(sys.argv[1])
config = Config(
    classes=tuple("abcde"), size=32, scales=4, channels=3, convs=(Node(24, 4, 2), Node(48, 3, 2), Node(64, 3, 2)),
    layers=1, position_code="none", cache_length=6,
    action="overview", overview_pool=16, overview_convs=(Node(16, 3, 2), Node(32, 3, 2), Node(16, 3)),
)
torch.manual_seed(0)
modelfile.save(folder / "photo.safetensors", modelfile.Metadata(config), Model(config).requires_grad_(False).weights())
to_onnx(folder / "photo.safetensors", folder / "photo")
to_onnx(modelfile.DEFAULT_MODEL, folder / "default")
"""


@click.command(context_settings={"show_default": True})
@click.argument("other", type=click.Path(exists=True, file_okay=False, resolve_path=True))
@click.option("--seconds", default=3.0, help="How long to time each call.")
@click.option("--publish", is_flag=True, help="Put the table in docs/export.md.")
def main(other: str, seconds: float, publish: bool) -> None:
    """Time this checkout's graphs against those that the OTHER exports, and against the native engine."""
    samples = np.stack([load_image(path) for path in sorted((DOCS.parent / "examples" / "digits").glob("*.png"))])
    photo = np.random.default_rng(0).integers(0, 256, (1, 1024, 2048, 3), np.uint8)
    rows = []
    with TemporaryDirectory() as name:
        environment, folder = os.environ | {"PYTHONPATH": other}, Path(name)
        subprocess.run([sys.executable, "-c", EXPORT_THERE, folder], cwd=other, env=environment, check=True)
        models = {"default": DEFAULT_MODEL, "photo": str(folder / "photo.safetensors")}
        for work, key, images, early_stop in [
            ("Default model, one image, 6 fixations", "default", samples[:1], False),
            ("Default model, an image in a batch of 250, 6 fixations", "default", samples.repeat(25, axis=0), False),
            ("The same batch, stopping early", "default", samples.repeat(25, axis=0), True),
            ("Overview and a 256 px retina, 2048×1024 RGB, 6 fixations", "photo", photo, False),
        ]:
            calls = _calls(models[key], folder / key, images, early_stop)
            theirs, ours, native = (1e6 * time.p50 / len(images) for time in time_in_turns(calls, seconds).values())
            rows.append([work, f"{theirs:,.0f}", f"{ours:,.0f}", f"{theirs / ours:.2f}×", f"{native:,.0f}"])
    host = machine()
    table = markdown(["Work", "Traced graph, µs", "`model.onnx`, µs", "Speed-up", "Native engine, µs"], rows)
    table += f"\n\n{host['processor']}, one thread, onnxruntime {host['versions']['onnxruntime']}."
    click.echo(table)
    if publish:
        put_tables("export", {"speed": table})


def _calls(model: str, theirs: Path, images: NDArray[Any], early_stop: bool) -> dict[str, Callable[[], Any]]:
    """The other's graph, this one's, and the native engine, once their first beliefs are seen to agree."""
    native, feeds = Predictor(model, "native"), {"image": images, "early_stop": np.array(early_stop)}
    expected = native.batch(images).beliefs[:, 0]
    calls: dict[str, Callable[[], Any]] = {}
    for name, graph in {"theirs": theirs / "model.onnx", "ours": to_onnx(model, theirs / "ours")[0]}.items():
        calls[name] = partial(open_session(graph).run, None, feeds)
        np.testing.assert_allclose(calls[name]()[3][:, 0], expected, atol=1e-4, err_msg=name)
    call, given = (native, images[0]) if len(images) == 1 else (native.batch, images)
    return calls | {"native": partial(call, given, early_stop=early_stop)}


if __name__ == "__main__":
    main()
