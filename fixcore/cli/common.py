"""The options and the output that the commands share."""

import math
import os
from collections.abc import Callable, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

import click

from fixcore._utils.files import StrPath
from fixcore._utils.text import plain
from fixcore.backends import BACKENDS, DEVICES
from fixcore.errors import FixcoreError
from fixcore.predictor import Predictor

F = TypeVar("F", bound=Callable[..., Any])

FOLDER = click.Path(file_okay=False, path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Several options as one decorator."""
    return lambda command: reduce(lambda decorated, option: option(decorated), reversed(options), command)


def _refuse_nan(context: click.Context, option: click.Parameter, value: float) -> float:
    if math.isnan(value):  # It passes click's test of a range.
        raise click.BadParameter("nan is not a number")
    return value


device = click.option("--device", type=click.Choice(DEVICES), default="cpu", help="Where to compute.")
threads = click.option("--threads", type=click.IntRange(1, 1024), default=1, help="CPU threads.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
data = click.option(
    "--data", type=FOLDER, help="A folder of labelled images, or of MNIST's IDX files, which are otherwise downloaded."
)
seconds = click.option(
    "--seconds", type=click.FloatRange(0, 3600), default=1.0, callback=_refuse_nan, help="Time for each measurement."
)
engine = together(
    click.option("--backend", type=click.Choice(["auto", *BACKENDS]), default="auto", help="The engine."),
    device,
    threads,
)
# These are named as the keywords of a predictor's call.
call_options = together(
    click.option("--max-fixations", type=int, help="The budget, if not the model's own."),
    click.option("--early-stop/--no-early-stop", default=True, help="Stop once enough is seen."),
    click.option("--threshold", type=float, help="Stop at this confidence instead of by the model's own stop."),
    click.option(
        "--resize/--no-resize",
        default=None,
        help="Scale every image to a size that the model has seen, or none. By default, photos of its shape are.",
    ),
    click.option("--invert", is_flag=True, help="Swap light and dark."),
)


def pop_predictor(model: StrPath, arguments: dict[str, Any]) -> Predictor:
    """Open a model, taking the options of `engine` out of a command's arguments."""
    return Predictor(model, arguments.pop("backend"), arguments.pop("device"), arguments.pop("threads"))


def refuse_existing(path: Path | None, what: str) -> None:
    if path and os.path.lexists(path):
        raise FixcoreError(f"{path} is there already: choose another name for the {what}")


def complain(error: object) -> None:
    click.echo(f"error: {plain(error)}", err=True)


def finish(failures: Sequence[object]) -> None:
    """Report the inputs that failed, and exit with 1 if there are any."""
    for failure in failures:
        complain(failure)
    if failures:
        raise SystemExit(1)


def echo_table(rows: Sequence[Sequence[object]], align: str = "") -> None:
    """Print columns. `align` has < or > for each, and those that it leaves out go to the left."""
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sides = align.ljust(len(widths), "<")
    for row in cells:
        click.echo("  ".join(f"{cell:{sides[i]}{widths[i]}}" for i, cell in enumerate(row)).rstrip())


def echo_machine(report: dict[str, Any]) -> None:
    machine = report["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    click.echo(f"{machine['processor']}, device {report['device']}, threads {report['threads']}; {versions}")
