"""Fuzz the plan's loader under AddressSanitizer and UBSan. A failing input is saved as build/fuzz-plan/crash.plan."""

import os
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import click

from fixcore.config import CameraTest
from fixcore.plan import compile_model

from helpers import BRANCHING, KINDS, LIBRARY_SOURCES, ODD, PHOTO, ROOT, in_int8, random_model

BUILD = ROOT / "build" / "fuzz-plan"
COMPILE = ["g++", "-std=c++17", "-O1", "-g1", "-fopenmp-simd", "-pthread", "-D_GLIBCXX_ASSERTIONS"]
COMPILE += ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover"]
COMPILE += [f"-I{ROOT / 'kernels' / folder}" for folder in ("csrc", "include")]
UNTRACED = ("ops", "int8", "fuzz_plan")  # Counting the edges of the kernels' loops would take most of the time.


def write_seeds() -> Iterator[str]:
    seen = {"seen_widths": (24, 24), "seen_heights": (18, 18), "seen_brightness": (0.3, 0.6)}
    tests = (CameraTest("is noisy", (0.5, -1.0, 0.25), 0.1),)
    configs = [replace(ODD, heads=2, layers=2), *KINDS.values(), replace(PHOTO, **seen, detection_head=True), BRANCHING]
    configs += [replace(config, **seen, camera_tests=tests) for config in (PHOTO, KINDS["lstm"])]
    models = [random_model(replace(config, width=8, feedforward=9, head_width=5)) for config in configs]
    models.append(in_int8(random_model(replace(BRANCHING, width=8, feedforward=9, head_width=0))))
    for i, model in enumerate(models):
        (BUILD / f"seed-{i}.plan").write_bytes(compile_model(model.config, model.weights()))
        yield f"seed-{i}.plan"


def compiled(source: Path) -> str:
    tracing = [] if source.stem in UNTRACED else ["-fsanitize-coverage=trace-pc"]
    subprocess.run([*COMPILE, *tracing, "-c", source], cwd=BUILD, check=True)
    return f"{source.stem}.o"


@click.command()
@click.option("--seed", default=0)
@click.option("--runs", default=2**62)
@click.option("--seconds", default=1800, help="Of CPU time.")
def main(seed: int, runs: int, seconds: int) -> None:
    BUILD.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compiled, [*LIBRARY_SOURCES, ROOT / "tests" / "fuzz_plan.cpp"]))
    subprocess.run([*COMPILE, *objects, "-o", "fuzz_plan"], cwd=BUILD, check=True)
    # No plan here is over 100 kB, so a larger allocation than this is a fault.
    options = {"ASAN_OPTIONS": "handle_abort=1:quarantine_size_mb=16:max_allocation_size_mb=64"}
    command = ["./fuzz_plan", str(seed), str(runs), str(seconds), *write_seeds()]
    raise SystemExit(subprocess.run(command, cwd=BUILD, env=os.environ | options).returncode)


if __name__ == "__main__":
    main()
