"""The GPU's tests and benchmarks, into one JSON file. `make gpu-check` runs this from an uninstalled checkout."""

import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import torch

from benchmarks.pages import save
from benchmarks.speed.runtimes import Episode
from fixcore import FixcoreError, Predictor, load_image
from fixcore._utils.timing import machine, time_in_turns
from fixcore.bench import bench
from fixcore.devices import torch_device
from fixcore.kernels import crop, profiler
from fixcore.modelfile import DEFAULT_MODEL
from fixcore.sessions import has_cuda

ROOT = Path(__file__).parent.parent
TEST_SECONDS = 200  # The whole check is meant to fit in eight minutes. It has not been timed on a GPU.


def run_tests() -> dict[str, Any]:
    command = [sys.executable, "-m", "pytest", "-q", "--noconftest", "--tb=short", "--show-capture=no"]
    done = subprocess.run(
        [*command, "tests/backends/test_gpu.py", "-k", "not cpu"],
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=TEST_SECONDS,
    )
    return {"passed": done.returncode == 0, "output": (done.stdout + done.stderr).splitlines()[-80:]}


def one_image(device: str, seconds: float) -> dict[str, float]:
    """Every fixation of an image that is on the device, with the answer brought back to the host."""
    image = torch.tensor(load_image(ROOT / "examples/digits/7.png"), device=device).movedim(2, 0)
    predictor, eager = Predictor(backend="torch", device=device), Episode(crop, device)
    calls: dict[str, Callable[[], object]] = {
        "fixcore_us": lambda: predictor(image, early_stop=False),
        "eager_us": torch.inference_mode()(lambda: eager(image[None]).cpu()),
    }
    times = {name: timing.p50 * 1e6 for name, timing in time_in_turns(calls, seconds).items()}
    return times | {"speedup": times["eager_us"] / times["fixcore_us"]}


def backend(name: str, seconds: float) -> dict[str, Any]:
    if name == "onnx" and not has_cuda():
        return {"skipped": "onnxruntime-gpu is not installed"}
    return bench(DEFAULT_MODEL, name, "cuda", 1, seconds)


def check(parts: dict[str, Callable[[], Any]], out: Path) -> bool:
    """Run each part, and say whether all went well. One that fails is recorded, and the rest go on."""
    results: dict[str, Any] = {"machine": machine()}
    for name, part in parts.items():
        began = time.monotonic()
        try:
            results[name] = part()
        except Exception:
            results[name] = {"passed": False, "output": traceback.format_exc().splitlines()}
        click.echo(
            f"{name}: {'ok' if results[name].get('passed', True) else 'FAILED'} in {time.monotonic() - began:.0f} s"
        )
        save(out, results)
    return all(result.get("passed", True) for result in results.values())


@click.command(context_settings={"show_default": True})
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), default="runs/gpu-check.json")
def main(out: Path) -> None:
    """Test and time the GPU paths."""
    try:
        torch_device("cuda")
    except FixcoreError as error:
        raise click.ClickException(str(error)) from error
    compiled_cases = [profiler.Case(batch=1), profiler.Case(), *profiler.GPU_CASES]
    parts: dict[str, Callable[[], Any]] = {
        "tests": run_tests,
        "one_image": lambda: one_image("cuda", 1),
        "crop": lambda: profiler.profile("cuda", seconds=0.2),
        "torch": lambda: backend("torch", 0.5),
        "onnx": lambda: backend("onnx", 0.5),
        "crop_against_compile": lambda: profiler.profile("cuda", seconds=0.2, compiled=True, cases=compiled_cases),
    }
    passed = check(parts, out)
    click.echo(out)
    raise SystemExit(0 if passed else 1)


if __name__ == "__main__":
    main()
