import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from fixcore._utils.files import writing
from fixcore._utils.parallel import ordered_map
from fixcore._utils.text import counted, on_terminal, plain, say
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

    def classify(found: tuple[Path, str]) -> tuple[Path, Prediction | FixcoreError]:
        path, problem = found
        if problem:
            return path, FixcoreError(f"cannot read folder {path}: {problem}")
        try:
            return path, predictor(path, **options)
        except UsageError:
            raise
        except FixcoreError as error:
            return path, error

    failed, passed_over = False, Counter[str]()
    with _progress(_images(paths, recursive, plot, Counter())) as one_done:
        for path, answer in ordered_map(classify, _images(paths, recursive, plot, passed_over), threads):
            if plot and isinstance(answer, Prediction):
                try:
                    _save_plot(answer, plot_style, plot, path.stem)
                except FixcoreError as error:
                    answer = error
            failed |= isinstance(answer, FixcoreError)
            with one_done():
                _report(path, answer, as_json)
    if passed_over:
        say(folders.describe_passed_over(passed_over))
    if failed:
        raise SystemExit(1)


def _images(
    paths: Iterable[Path], recursive: bool, plots: Path | None, passed_over: Counter[str]
) -> Iterator[tuple[Path, str]]:
    """The files that the paths stand for, each with "", and the folders that failed, each with the cause."""
    for path in paths:
        if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on some bad names)
            yield from _in_folder(path, recursive, plots, passed_over)
        else:
            yield path, ""


def _in_folder(
    path: Path, recursive: bool, plots: Path | None, passed_over: Counter[str]
) -> Iterator[tuple[Path, str]]:
    follow = folders.following_links()

    def enter(folder: Path) -> bool:
        return recursive and folder.resolve() != (plots and plots.resolve()) and follow(folder)

    errors: list[OSError] = []
    empty = True
    for file in folders.walk(path, errors.append, enter, passed_over):
        empty = False
        yield file, ""
    yield from ((Path(error.filename), describe(error)) for error in errors)
    if empty and not errors:
        yield path, "it holds no images" + ("" if recursive else " (-r looks in subfolders)")


@contextmanager
def _progress(images: Iterable[object]) -> Iterator[Callable[[], AbstractContextManager[None]]]:
    """Gives a context in which to print each answer. On a terminal it counts them, and keeps the bar below them."""
    if not on_terminal():
        yield nullcontext
        return
    with tqdm(total=sum(1 for _ in images), leave=False, unit=" images") as bar:

        def one_done() -> AbstractContextManager[None]:
            bar.update()
            return bar.external_write_mode()

        yield one_done


def _report(path: Path, answer: Prediction | FixcoreError, as_json: bool) -> None:
    if isinstance(answer, Prediction):
        click.echo(json.dumps({"path": str(path)} | answer.to_dict()) if as_json else _line(path, answer))
        return
    common.complain(answer)
    if as_json:
        click.echo(json.dumps({"path": str(path), "error": str(answer)}))


def _line(path: Path, prediction: Prediction) -> str:
    label = ", ".join(prediction.labels) or prediction.label
    remarks = [f"{prediction.score:.1%}", counted(len(prediction.fixations), "fixation")]
    return plain(f"{path}: {label} ({', '.join(remarks + ['unfamiliar'] * (not prediction.familiar))})")


def _save_plot(prediction: Prediction, style: str, folder: Path, stem: str) -> None:
    """Save under a name that is not taken: inputs may share a stem, and may be in this very folder."""
    target, number = folder / f"{stem}.plot.png", 1
    with writing(target):
        while target.exists():
            number += 1
            target = folder / f"{stem}.plot-{number}.png"
        prediction.plot(style).save(target)
