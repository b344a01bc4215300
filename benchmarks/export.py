"""python -m benchmarks.export: `model.onnx` in onnxruntime, against the native engine."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np

from benchmarks import pages
from fixcore import Predictor, load_image
from fixcore._utils.onnx_sessions import open_session
from fixcore._utils.timing import machine, time_in_turns
from fixcore.cli import common
from fixcore.export import to_onnx
from fixcore.io.pixels import Pixels

# Each model's samples, and the images in its batch.
SAMPLES = {
    "mnist-cued-50": ("digits", 250),
    "crossing-signs": ("streets", 8),
    "coffee-leaves": ("leaves", 8),
    "drones": ("drones", 8),
}
SESSIONS = 9  # Two sessions of one graph can differ in speed by a tenth.


def measure(model: str, seconds: float) -> dict[str, float]:
    """Microseconds for an image, as the median of some sessions."""
    folder, count = SAMPLES[model]
    paths = sorted((pages.DOCS.parent / "examples" / folder).glob("*.[jp][pn]g"))
    native, samples = Predictor(model), [load_image(path) for path in paths]
    batch = np.stack([samples[i % len(samples)] for i in range(count)])
    with TemporaryDirectory() as out:
        graph = to_onnx(model, out)[0].read_bytes()
    each = [_time(open_session(graph), native, batch, seconds) for _ in range(SESSIONS)]
    return {name: round(1e6 * median(times[name] for times in each), 1) for name in each[0]}


def _time(session: Any, native: Predictor, batch: Pixels, seconds: float) -> dict[str, float]:
    def exported(images: Pixels, early_stop: bool) -> Any:
        return session.run(None, {"image": images, "early_stop": np.array(early_stop)})

    np.testing.assert_array_equal(exported(batch, True)[0].argmax(axis=1), native.batch(batch).index)
    one: dict[str, Callable[[], Any]] = {
        "onnx": partial(exported, batch[:1], False),
        "native": partial(native, batch[0], early_stop=False),
    }
    many: dict[str, Callable[[], Any]] = {
        "in_turn": lambda: [exported(image[None], True) for image in batch],
        "batch": partial(exported, batch, True),
    }
    times = {name: timing.p50 for name, timing in time_in_turns(one, seconds).items()}
    return times | {name: timing.p50 / len(batch) for name, timing in time_in_turns(many, seconds).items()}


def tables(results: pages.Results) -> dict[str, str]:
    rows = []
    for model, us in results["microseconds"].items():
        times = [f"{us[key]:,.0f}" for key in ("onnx", "native", "in_turn", "batch")]
        rows.append([f"`{model}`", *times[:2], f"{us['onnx'] / us['native']:.1f}×", *times[2:]])
    header = ["Microseconds", "`model.onnx`", "Native", "Ratio", "Stopping early", "The same, batched"]
    return {"speed": pages.markdown(header, rows)}


@click.command(context_settings={"show_default": True})
@click.option("--out", type=common.FOLDER, default="runs/export", help="The folder for results.json.")
@common.seconds
@pages.docs
def main(out: Path, seconds: float, docs: bool) -> None:
    """Time the bundled models' graphs on their samples."""
    warnings.filterwarnings("ignore", "this image is unlike")
    pages.save(
        out / "results.json", {"machine": machine(), "microseconds": {name: measure(name, seconds) for name in SAMPLES}}
    )
    pages.publish("export", out / "results.json", tables, docs)


if __name__ == "__main__":
    main()
