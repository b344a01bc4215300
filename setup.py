"""Builds the C++ extensions. Everything else is in pyproject.toml."""

import os
from pathlib import Path

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import setup

SOURCES = Path("kernels/csrc")

# There is no -march flag: the AVX2 and AVX-512 kernels carry their own targets, and are chosen at run time.
FLAGS = ["-O3", "-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math", "-fopenmp-simd", "-pthread"]
EXTRA = os.environ.get("FIXCORE_FLAGS", "").split()  # For the compiler and the linker, such as a sanitiser's.


def extension(name: str, folder: Path) -> Pybind11Extension:
    return Pybind11Extension(
        f"fixcore.kernels.{name}",
        sorted(map(str, folder.glob("*.cpp"))),
        depends=sorted(map(str, folder.glob("*.h"))),
        cxx_std=17,
        extra_compile_args=[*FLAGS, "-Wall", "-Wextra", *EXTRA],
        extra_link_args=["-pthread", *EXTRA],
    )


ParallelCompile("FIXCORE_BUILD_JOBS").install()
setup(ext_modules=[extension("_native", SOURCES), extension("_jpeg", SOURCES / "jpeg")])
