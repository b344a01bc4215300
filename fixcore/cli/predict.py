import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from fixcore._utils.files import writing
from fixcore.cli import common
from fixcore.errors import FixcoreError, UsageError, describe
from fixcore.io import folders
from fixcore.modelfile import DEFAULT_MODEL
from fixcore.predictor import Predictor
from fixcore.results import Prediction


@click.command("predict")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(readable=False, path_type=Path))
@click.option("--model", default=DEFAULT_MODEL, help="A bundled name, or a .safetensors or .onnx file.")
@click.option("-r", "--recursive", is_flag=True, help="Look in subfolders too.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object on a line for each image.")
@click.option("--plot", type=common.FOLDER, help="Draw each episode into this folder.")
@click.option("--plot-style", type=click.Choice(["beliefs", "retina"]), default="beliefs", help="What --plot shows.")
@click.option("--start", type=(float, float), metavar="X Y", help="The first fixation, if not the model's own.")
@common.stopping
@common.fixes
@common.backend
@common.device
@common.threads
def command(
    paths: tuple[Path, ...],
    model: str,
    recursive: bool,
    as_json: bool,
    plot: Path | None,
    plot_style: str,
    backend: str,
    device: str,
    threads: int,
    **options: Any,
) -> None:
    """Classify image files, and the images in folders."""
    predictor = Predictor(model, backend, device, threads)
    failed = False
    for path, problem in (found for given in paths for found in _images(given, recursive, plot)):
        try:
            if problem:
                raise FixcoreError(f"cannot read folder {path}: {problem}")
            prediction = predictor(path, **options)
            if plot:
                _save_plot(prediction, plot_style, plot, path.stem)
        except UsageError:
            raise
        except FixcoreError as error:
            failed = True
            common.complain(error)
            if as_json:
                click.echo(json.dumps({"path": str(path), "error": str(error)}))
        else:
            click.echo(json.dumps({"path": str(path)} | prediction.to_dict()) if as_json else _line(path, prediction))
    if failed:
        raise SystemExit(1)


def _images(path: Path, recursive: bool, plots: Path | None) -> Iterator[tuple[Path, str]]:
    """The files that a path stands for, each with "", and the folders that failed, each with the cause."""
    if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on some bad names)
        yield path, ""
        return

    def enter(folder: Path) -> bool:
        return recursive and not folder.is_symlink() and folder.resolve() != (plots and plots.resolve())

    errors: list[OSError] = []
    empty = True
    for file in folders.walk(path, errors.append, enter):
        empty = False
        yield file, ""
    yield from ((Path(error.filename), describe(error)) for error in errors)
    if empty and not errors:
        yield path, "it holds no images" + ("" if recursive else " (-r looks in subfolders)")


def _line(path: Path, prediction: Prediction) -> str:
    count = len(prediction.fixations)
    return common.plain(f"{path}: {prediction.label} ({prediction.score:.1%}, {count} fixation{'s' * (count > 1)})")


def _save_plot(prediction: Prediction, style: str, folder: Path, stem: str) -> None:
    """Save under a name that is not taken: inputs may share a stem, and may be in this very folder."""
    target, number = folder / f"{stem}.plot.png", 1
    with writing(target):
        while target.exists():
            number += 1
            target = folder / f"{stem}.plot-{number}.png"
        prediction.plot(style).save(target)
