"""Builds the C++ extensions and the C library. Everything else is in pyproject.toml."""

import os
import sys
from pathlib import Path

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import setup
from setuptools.command.build_ext import build_ext

SOURCES = Path("kernels/csrc")

# There is no -march flag: the AVX2 and AVX-512 kernels carry their own targets, and are chosen at run time.
FLAGS = ["-O3", "-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math", "-fopenmp-simd", "-pthread"]
EXTRA = os.environ.get("FIXCORE_FLAGS", "").split()  # For the compiler and the linker, such as a sanitiser's.
# MSVC cannot build the engine. Without it, fixcore runs only exported models.
HAS_ENGINE = os.environ.get("FIXCORE_ENGINE", "0" if sys.platform == "win32" else "1") != "0"

if sys.platform == "darwin":
    LIBRARY_FLAGS = ["-Wl,-exported_symbol,_fixcore_*", "-Wl,-install_name,@rpath/libfixcore.so"]
else:
    LIBRARY_FLAGS = [f"-Wl,--version-script={SOURCES / 'c' / 'exports.map'}", "-Wl,-soname,libfixcore.so"]


def files(*patterns: str) -> list[str]:
    return sorted(str(path) for pattern in patterns for path in SOURCES.glob(pattern))


def extension(name: str, sources: list[str], link_flags: list[str]) -> Pybind11Extension:
    return Pybind11Extension(
        f"fixcore.kernels.{name}",
        sources,
        depends=[*files("**/*.h", "**/*.cpp"), "kernels/include/fixcore.h"],
        include_dirs=["kernels/include"],
        cxx_std=17,
        extra_compile_args=[*FLAGS, "-Wall", "-Wextra", *EXTRA],
        extra_link_args=["-pthread", *link_flags, *EXTRA],
    )


CORE = files("core/*.cpp", "sources/*.cpp")
JPEG = files("sources/jpeg/*.cpp", "python/jpeg.cpp")
NATIVE = extension("_native", CORE + [path for path in files("python/*.cpp") if path not in JPEG], [])
LIBRARY = extension("libfixcore", files("c/*.cpp"), LIBRARY_FLAGS)


class BuildWithLibrary(build_ext):
    """The C library is built as an extension is, but under a plain name, and from the core's objects of `_native`."""

    def get_ext_filename(self, fullname: str) -> str:
        if fullname.rpartition(".")[2] == "libfixcore":
            return str(Path(*fullname.split(".")).with_suffix(".so"))
        return super().get_ext_filename(fullname)

    def build_extensions(self) -> None:
        self.parallel = None  # They go in order. ParallelCompile spreads each one's files over the cores.
        LIBRARY.extra_objects = self.compiler.object_filenames(CORE, output_dir=self.build_temp)
        self.force = self.force or not all(Path(path).exists() for path in LIBRARY.extra_objects)
        super().build_extensions()

    def build_extension(self, ext: Pybind11Extension) -> None:
        if ext is LIBRARY:  # On macOS an extension is a bundle, which no program can link to. So this one goes last.
            for linker in (self.compiler.linker_so, self.compiler.linker_so_cxx):
                linker[:] = ["-dynamiclib" if word == "-bundle" else word for word in linker]
        super().build_extension(ext)


ParallelCompile("FIXCORE_BUILD_JOBS").install()
setup(
    ext_modules=[NATIVE, extension("_jpeg", JPEG, []), LIBRARY] if HAS_ENGINE else [],
    cmdclass={"build_ext": BuildWithLibrary},
)
