"""The GPU's tests and benchmarks, into one JSON file. `make gpu-check` runs this from an uninstalled checkout."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import click
import torch

from benchmarks.pages import save
from benchmarks.speed.runtimes import Episode
from fixcore import FixcoreError, Predictor, load_image
from fixcore._utils.onnx_sessions import has_cuda
from fixcore._utils.timing import machine, time_in_turns
from fixcore._utils.torch_settings import torch_device
from fixcore.bench import bench
from fixcore.kernels import crop, profiler
from fixcore.modelfile import DEFAULT_MODEL

ROOT = Path(__file__).parent.parent


class Part(NamedTuple):
    """A process of its own, so that it can be timed out, and so that a CUDA fault in it spoils no other."""

    arguments: list[str]  # For Python.
    seconds: float  # It also gets whatever earlier parts left over.


def one_image(device: str, seconds: float) -> dict[str, float]:
    """Every fixation of an image that is on the device, with the answer brought back to the host."""
    image = torch.tensor(load_image(ROOT / "examples/digits/7.png"), device=device).movedim(2, 0)
    predictor, eager = Predictor(backend="torch", device=device), Episode(crop, device)
    calls: dict[str, Callable[[], object]] = {
        "fixcore_us": lambda: predictor(image, early_stop=False),
        "eager_us": torch.inference_mode()(lambda: eager(image[None]).cpu()),
    }
    times = _microseconds(calls, seconds)
    return times | {"speedup": times["eager_us"] / times["fixcore_us"]}


def other_models(device: str, seconds: float) -> dict[str, float]:
    """An overview model's episode, and one step of a stream, on images that are on the device."""
    overview, stream = Predictor("mnist-megapixel", "torch", device), Predictor("catch", "torch", device).stream()
    large, frame = (torch.eye(side, dtype=torch.uint8, device=device) for side in (1500, 24))
    return _microseconds(
        {"overview_us": lambda: overview(large, early_stop=False), "stream_step_us": lambda: stream.step(frame)},
        seconds,
    )


def _microseconds(calls: dict[str, Callable[[], object]], seconds: float) -> dict[str, float]:
    return {name: timing.p50 * 1e6 for name, timing in time_in_turns(calls, seconds).items()}


def backend(name: str, seconds: float) -> dict[str, Any]:
    if name == "onnx" and not has_cuda():
        return {"skipped": "onnxruntime-gpu is not installed"}
    return bench(DEFAULT_MODEL, name, "cuda", 1, seconds)


MEASURES: dict[str, Callable[[], Any]] = {
    "one_image": lambda: one_image("cuda", 1) | other_models("cuda", 1),
    "crop": lambda: profiler.profile("cuda", seconds=0.2),
    "torch": lambda: backend("torch", 0.5),
    "onnx": lambda: backend("onnx", 0.5),
    "crop_against_compile": lambda: profiler.profile(
        "cuda", seconds=0.2, compiled=True, cases=[profiler.Case(batch=1), profiler.Case(), *profiler.GPU_CASES]
    ),
}
_PYTEST = ["-m", "pytest", "-q", "--noconftest", "--tb=short", "--show-capture=no", "tests/backends/test_gpu.py", "-k"]
# 400 seconds in all, which leaves 80 of the eight minutes for the build. It has not been timed on a GPU.
PARTS = {
    "prediction_tests": Part([*_PYTEST, "not cpu and not training"], 120),
    "training_tests": Part([*_PYTEST, "not cpu and training"], 80),
    **{name: Part(["-m", "benchmarks.gpu_check", "--measure", name], 40) for name in MEASURES},
}


def run_part(arguments: list[str], seconds: float) -> dict[str, Any]:
    """Whether it passed, and either the figures that it printed as its last line, or the end of its output."""
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    try:
        done = subprocess.run(
            [sys.executable, *arguments], cwd=ROOT, env=offline, capture_output=True, text=True, timeout=seconds
        )
    except subprocess.TimeoutExpired as error:
        return {"passed": False, "output": [*os.fsdecode(error.stdout or b"").splitlines()[-80:], "out of time"]}
    if not done.returncode and done.stdout.endswith("}\n"):
        return {"passed": True} | json.loads(done.stdout.splitlines()[-1])
    return {"passed": not done.returncode, "output": (done.stdout + done.stderr).splitlines()[-80:]}


def check(parts: dict[str, Part], out: Path) -> bool:
    """Run each part, and say whether all went well. One that fails is recorded, and the rest go on."""
    results: dict[str, Any] = {"machine": machine()}
    deadline = time.monotonic()
    for name, part in parts.items():
        began, deadline = time.monotonic(), deadline + part.seconds
        results[name] = run_part(part.arguments, deadline - began)
        click.echo(f"{name}: {'ok' if results[name]['passed'] else 'FAILED'} in {time.monotonic() - began:.0f} s")
        save(out, results)
    return all(results[name]["passed"] for name in parts)


@click.command(context_settings={"show_default": True})
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), default="runs/gpu-check.json")
@click.option("--measure", type=click.Choice(list(MEASURES)), help="Only print these figures.")
def main(out: Path, measure: str | None) -> None:
    """Test and time the GPU paths."""
    try:
        torch_device("cuda")
    except FixcoreError as error:
        raise click.ClickException(str(error)) from error
    if measure:
        click.echo(json.dumps(MEASURES[measure]()))
        return
    passed = check(PARTS, out)
    click.echo(out)
    raise SystemExit(0 if passed else 1)


if __name__ == "__main__":
    main()
