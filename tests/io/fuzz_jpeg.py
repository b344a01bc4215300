"""Fuzz the JPEG index under AddressSanitizer and UBSan. A failing input is saved as build/fuzz/crash.jpg."""

import itertools
import os
import subprocess
from pathlib import Path

import click

from jpegs import SAMPLINGS, jpeg, picture

ROOT = Path(__file__).resolve().parents[2]
SOURCES, BUILD = ROOT / "kernels" / "csrc" / "sources" / "jpeg", ROOT / "build" / "fuzz"
COMPILE = ["g++", "-std=c++17", "-O2", "-g1", "-fopenmp-simd", f"-I{SOURCES}", "-D_GLIBCXX_ASSERTIONS"]
COMPILE += ["-D_GLIBCXX_SANITIZE_VECTOR", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover"]


def write_seeds():
    kinds = itertools.product(SAMPLINGS, [((1, 1), 0, 50), ((19, 35), 4, 75), ((17, 18), 400, 100)], [0, 1])
    for i, (sampling, (shape, grain, quality), variant) in enumerate(kinds):
        data = jpeg(picture(*shape, grain, seed=i), sampling, quality, optimize=variant == 1, restart=i // 2 % 2)
        (BUILD / f"seed-{i}.jpg").write_bytes(data)
        yield f"seed-{i}.jpg"


@click.command()
@click.option("--seed", default=0)
@click.option("--runs", default=2**62)
@click.option("--seconds", default=1800)
def main(seed, runs, seconds):
    BUILD.mkdir(parents=True, exist_ok=True)
    for name in ("header", "index"):
        subprocess.run([*COMPILE, "-fsanitize-coverage=trace-pc", "-c", SOURCES / f"{name}.cpp"], cwd=BUILD, check=True)
    driver = Path(__file__).resolve().with_suffix(".cpp")
    subprocess.run([*COMPILE, driver, "header.o", "index.o", "-o", "fuzz_jpeg"], cwd=BUILD, check=True)
    command = ["./fuzz_jpeg", str(seed), str(runs), str(seconds), *write_seeds()]
    options = {"ASAN_OPTIONS": "handle_abort=1:quarantine_size_mb=16"}
    raise SystemExit(subprocess.run(command, cwd=BUILD, env=os.environ | options).returncode)


if __name__ == "__main__":
    main()
