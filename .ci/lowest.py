"""Build fixcore from its sdist, then train, export and predict, with each dependency at its lowest declared version."""

import argparse
import shutil
import subprocess
import sys
import tarfile
import tomllib
import venv
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parent.parent.absolute()
EXTRAS = ("train", "onnx", "heic", "video")
QUICK = ("--set", "steps=4", "--set", "batch_size=4")
WRITE_DATA = """
import helpers, pathlib
helpers.write_folder(pathlib.Path("../photos"), {"a": 6, "b": 6}, (200, 90))
helpers.tiny_teacher(pathlib.Path("..")).rename("../teacher.safetensors")
"""
TRAININGS = {
    "digits": ("mnist-cued-50", "--data", "tests/data/mnist"),
    "taught": ("photos", "--teacher", "teacher.safetensors"),
    "untaught": ("photos", "--teacher", "none"),
}


def lowest_pins(keep: list[str]) -> list[str]:
    """`name==floor` for what the build, the package and its `EXTRAS` need, but for the pins to `keep`."""
    tables = tomllib.loads((ROOT / "pyproject.toml").read_text())
    extras = [line for extra in EXTRAS for line in tables["project"]["optional-dependencies"][extra]]
    pins = {}
    for needed in map(Requirement, [*tables["build-system"]["requires"], *tables["project"]["dependencies"], *extras]):
        (floor,) = (bound.version for bound in needed.specifier if bound.operator == ">=")
        pins[needed.name] = f"{needed.name}=={floor}"
    return list((pins | {Requirement(line).name: line for line in keep}).values())


def run(*command: object, cwd: Path) -> None:
    print("+", *command, flush=True)
    subprocess.run(list(map(str, command)), cwd=cwd, check=True)


def main(folder: Path, keep: Path) -> None:
    shutil.rmtree(folder / "work", ignore_errors=True)
    (work := folder / "work").mkdir(parents=True)
    venv.create(folder / "venv", with_pip=True)
    python, fixcore = folder / "venv" / "bin" / "python", folder / "venv" / "bin" / "fixcore"
    install = (python, "-m", "pip", "install", "--quiet", "--no-compile")
    run(*install, *lowest_pins(keep.read_text().split()), "hypothesis", "pytest", cwd=work)
    run(sys.executable, "setup.py", "--quiet", "sdist", "--dist-dir", work, cwd=ROOT)
    (sdist,) = work.glob("*.tar.gz")
    run(*install, "--no-build-isolation", "--no-deps", "--force-reinstall", sdist, cwd=work)

    # The sdist's own tests and data, away from its sources, so that the installed package is the one that runs.
    with tarfile.open(sdist) as archive:
        archive.extractall(work, filter="data")
    for name in ("examples", "tests"):
        shutil.move(work / sdist.name.removesuffix(".tar.gz") / name, work)
    run(python, "-c", WRITE_DATA, cwd=work / "tests")
    for name, data in TRAININGS.items():
        run(fixcore, "train", *data, "--out", name, *QUICK, cwd=work)
        run(fixcore, "export", f"{name}/model.safetensors", "--out", name, cwd=work)
        for model in ("model.safetensors", "model.onnx"):
            run(fixcore, "predict", "photos/a/frame0.png", "--model", f"{name}/{model}", "--plot", "plots", cwd=work)
    run(python, "-m", "pytest", "-q", "tests/export/test_graphs.py", "tests/io", cwd=work)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the virtual environment and the runs")
    parser.add_argument("--keep", type=Path, required=True, help="a file of pins to take in place of the lowest")
    arguments = parser.parse_args()
    main(arguments.folder.absolute(), arguments.keep)
