"""python -m benchmarks.c_library, from the checkout. It needs a C compiler."""

import ctypes
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import click
import numpy as np
import PIL.Image
from numpy.typing import NDArray

from benchmarks import pages
from benchmarks.pages import DOCS, Results, markdown
from fixcore import Predictor, modelfile
from fixcore._utils.timing import machine, time_in_turns
from fixcore.catch import Catch
from fixcore.cli import common
from fixcore.export.c_bundle import KERNELS, LIBRARY
from fixcore.export.c_client import Image, Library
from fixcore.plan import compile_model

EXAMPLES = DOCS.parent / "examples"
CALLS = 6  # In each sample, so that the step from Python into the C loop counts for little.


def cases() -> list[tuple[str, NDArray[np.uint8], bool]]:
    """The model, the pixels, and whether they are the frames of a stream."""
    street = PIL.Image.open(EXAMPLES / "streets" / "crosswalk.jpg")
    return [
        ("mnist-cued-50", np.array(PIL.Image.open(EXAMPLES / "digits" / "7.png")), False),
        ("crossing-signs", np.array(street), False),
        ("crossing-signs", np.array(street.resize((750, 1000))), False),
        ("coffee-leaves", np.array(PIL.Image.open(EXAMPLES / "leaves" / "rust.jpg")), False),
        ("catch", Catch(count=1, seed=0).frames[0], True),
        ("crossing-signs", np.array(street), True),
    ]


def build_loops() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_suffix(".c"), Path(folder, "loops.so")
        paths = [f"-I{KERNELS / 'include'}", f"-L{KERNELS}", f"-Wl,-rpath,{KERNELS}"]
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, *paths, "-lfixcore", "-o", built], check=True)
        return ctypes.CDLL(str(built))


def time_case(loop: Any, name: str, pixels: NDArray[np.uint8], is_stream: bool, seconds: float) -> dict[str, float]:
    """Microseconds for one call."""
    metadata, weights = modelfile.load(modelfile.resolve(name))
    library, predictor, image = Library(LIBRARY), Predictor(name), Image.of(np.atleast_3d(pixels))
    model = library.load(compile_model(metadata.config, weights))

    def from_c() -> None:
        if status := loop(model, ctypes.byref(image), CALLS):
            raise RuntimeError(f"the C library gave status {status} on {name}")

    def from_python() -> None:
        call = predictor.stream().step if is_stream else predictor
        for _ in range(CALLS):
            call(pixels)

    timings = time_in_turns({"c": from_c, "python": from_python}, seconds)
    library.call("model_free", model)
    return {caller: round(1e6 * timing.p50 / CALLS, 1) for caller, timing in timings.items()}


def measure(seconds: float) -> dict[str, dict[str, float]]:
    loops, times = build_loops(), {}
    for name, pixels, is_stream in cases():
        title = f"`{name}`, {pixels.shape[1]}×{pixels.shape[0]}" + (", a stream's frame" if is_stream else "")
        times[title] = time_case(loops.stream_frames if is_stream else loops.classify, name, pixels, is_stream, seconds)
    return times


def tables(results: Results) -> dict[str, str]:
    rows = [
        [title, f"{times['c']:,.0f}", f"{times['python']:,.0f}", f"{times['python'] / times['c']:.2f}×"]
        for title, times in results["microseconds"].items()
    ]
    return {"calls": markdown(["Microseconds", "From C", "From Python", "C's speed"], rows)}


@click.command(context_settings={"show_default": True})
@click.option("--out", type=common.FOLDER, default="runs/c-library", help="The folder for the results.")
@pages.docs
@common.seconds
def main(out: Path, docs: bool, seconds: float) -> None:
    """Time a call from C, and the same call from Python."""
    pages.save(out / "results.json", {"machine": machine(), "microseconds": measure(seconds)})
    pages.publish("c_library", out / "results.json", tables, docs)


if __name__ == "__main__":
    main()
