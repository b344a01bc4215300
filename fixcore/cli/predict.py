import io
import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import click
from tqdm import tqdm

from fixcore._utils.files import writing
from fixcore._utils.parallel import ordered_map
from fixcore._utils.text import counted, on_terminal, plain, say
from fixcore.cli import common
from fixcore.errors import FixcoreError, attempt, describe
from fixcore.io import folders, pipes
from fixcore.modelfile import DEFAULT_MODEL
from fixcore.results import Prediction

Answer = Prediction | FixcoreError
Paths = tuple[Path, ...]


class _Input(NamedTuple):
    """A file, one frame of a pipe, or a folder or pipe that failed."""

    path: Path
    frame: int | None = None
    data: bytes = b""  # Of a frame.
    problem: str = ""

    def image(self) -> Path | io.BytesIO:
        if self.frame is None:
            return self.path
        file = io.BytesIO(self.data)
        file.name = f"{self.path}, frame {self.frame}"  # For errors.
        return file


@click.command("predict")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(readable=False, path_type=Path))
@click.option("--model", default=DEFAULT_MODEL, help="A bundled name, or a .safetensors or .onnx file.")
@click.option("-r", "--recursive", is_flag=True, help="Look in subfolders too.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object on a line for each image.")
@click.option("--plot", type=common.FOLDER, help="Draw each episode into this folder.")
@click.option("--plot-style", type=click.Choice(["beliefs", "retina"]), default="beliefs", help="What --plot shows.")
@click.option("--start", type=(float, float), metavar="X Y", help="The first fixation, if not the model's own.")
@common.call_options
@common.engine
def command(
    paths: Paths, model: str, recursive: bool, as_json: bool, plot: Path | None, plot_style: str, **options: Any
) -> None:
    """Classify image files, the images in folders, and each image in a pipe such as /dev/stdin."""
    predictor, failed, passed_over = common.pop_predictor(model, options), False, Counter[str]()

    def classify(found: _Input) -> tuple[_Input, Answer]:
        return found, FixcoreError(found.problem) if found.problem else attempt(predictor, found.image(), **options)

    def answers() -> Iterator[tuple[_Input, Answer]]:
        for piped, group in groupby(paths, pipes.is_pipe):
            if piped:  # Threads would hold each answer back until more frames had come.
                yield from map(classify, _frames(group))
            else:
                yield from ordered_map(classify, _files(group, recursive, plot, passed_over), predictor.threads)

    total = None
    if on_terminal() and not any(map(pipes.is_pipe, paths)):
        total = sum(1 for _ in _files(paths, recursive, plot, Counter()))
    with tqdm(total=total, leave=False, unit=" images", disable=not on_terminal()) as bar:
        for found, answer in answers():
            if plot and isinstance(answer, Prediction):
                answer = attempt(_save_plot, answer, plot_style, plot, found) or answer
            failed |= isinstance(answer, FixcoreError)
            bar.clear()  # So that the answer is printed above it.
            _report(found, answer, as_json)
            bar.update()
            bar.refresh()
    if passed_over:
        say(folders.describe_passed_over(passed_over))
    if failed:
        raise SystemExit(1)


def _frames(paths: Iterable[Path]) -> Iterator[_Input]:
    for path in paths:
        try:
            with path.open("rb") as stream:
                for frame, data in enumerate(pipes.split_images(stream)):
                    yield _Input(path, frame, data)
        except OSError as error:
            yield _Input(path, problem=f"cannot read image {path}: {describe(error)}")


def _files(paths: Iterable[Path], recursive: bool, plots: Path | None, passed_over: Counter[str]) -> Iterator[_Input]:
    """The files that the paths stand for, and the folders that failed."""
    for path in paths:
        if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on some bad names)
            yield from _in_folder(path, recursive, plots, passed_over)
        else:
            yield _Input(path)


def _in_folder(path: Path, recursive: bool, plots: Path | None, passed_over: Counter[str]) -> Iterator[_Input]:
    def enter(folder: Path) -> bool:
        return recursive and folder.resolve() != (plots and plots.resolve())

    errors: list[OSError] = []
    empty = True
    for name in folders.walk(path, errors.append, enter):
        if folders.is_image(name):
            empty = False
            yield _Input(path / name)
        else:
            passed_over[Path(name).suffix.lower()] += 1
    for error in errors:
        yield _Input(Path(error.filename), problem=f"cannot read folder {error.filename}: {describe(error)}")
    if empty and not errors:
        hint = "" if recursive else " (-r looks in subfolders)"
        yield _Input(path, problem=f"cannot read folder {path}: it holds no images{hint}")


def _report(found: _Input, answer: Answer, as_json: bool) -> None:
    record: dict[str, Any] = {"path": str(found.path)}
    if found.frame is not None:
        record["frame"] = found.frame
    if isinstance(answer, Prediction):
        click.echo(json.dumps(record | answer.to_dict()) if as_json else _line(found, answer))
        return
    common.complain(answer)
    if as_json:
        click.echo(json.dumps(record | {"error": str(answer)}))


def _line(found: _Input, prediction: Prediction) -> str:
    label = ", ".join(prediction.labels) or prediction.label
    remarks = [f"{prediction.score:.1%}", counted(len(prediction.fixations), "fixation")]
    if found.frame is not None:
        remarks.append(f"frame {found.frame}")
    if not prediction.familiar:
        remarks.append("unfamiliar")
    return plain(f"{found.path}: {label} ({', '.join(remarks)})")


def _save_plot(prediction: Prediction, style: str, folder: Path, found: _Input) -> None:
    """Save under a name that is not taken: inputs may share a stem, and may be in this very folder."""
    stem = f"{found.path.stem}-{found.frame}" if found.frame else found.path.stem
    target, number = folder / f"{stem}.plot.png", 1
    with writing(target):
        while target.exists():
            number += 1
            target = folder / f"{stem}.plot-{number}.png"
        prediction.plot(style).save(target)
