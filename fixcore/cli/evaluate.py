import io
import json
from pathlib import Path
from typing import Any

import click

from fixcore._utils.files import write_files
from fixcore.cli import common
from fixcore.errors import FixcoreError, UsageError, require
from fixcore.evaluation import Evaluation, labelled_files, play_catch, read_examples
from fixcore.predictor import Predictor

WIDEST_MATRIX = 20  # Classes. The JSON has the matrix for any number.


@click.command("evaluate")
@click.argument("model")
@common.data
@click.option(
    "--mistakes", type=click.Path(dir_okay=False, path_type=Path), help="Draw the worst into this new PNG file."
)
@common.as_json
@common.stopping
@common.fixes
@common.backend
@common.device
@common.threads
def command(
    model: str,
    data: Path | None,
    mistakes: Path | None,
    as_json: bool,
    backend: str,
    device: str,
    threads: int,
    **options: Any,
) -> None:
    """Score a model on a folder of classes, or on the test set of the task that it was trained for."""
    if mistakes and mistakes.exists():
        raise FixcoreError(f"{mistakes} is there already: choose another name for the sheet")
    predictor, failures = Predictor(model, backend, device, threads), list[FixcoreError]()
    report: dict[str, Any] = {"model": model, "backend": predictor.backend}
    task = predictor._metadata.recipe.get("task")
    kind = task.get("kind") if isinstance(task, dict) else None
    if kind == "catch":
        if mistakes:
            raise UsageError("--mistakes is for classifiers, and this model plays Catch")
        report |= play_catch(predictor, max(predictor.config.seen_widths, default=24))
        click.echo(json.dumps(report) if as_json else f"caught {report['accuracy']:.2%} in {report['games']} games")
        return

    if data and not any(data.glob("t10k-images*")) and (kind == "pictures" or any(data.glob("*/*"))):
        files = labelled_files(data, predictor.classes)
        evaluation = Evaluation(predictor, len(files), draw=bool(mistakes), **options)
        for examples in read_examples(files, failures.append):
            evaluation.add(examples)
        for failure in failures:
            common.complain(failure)
        if not evaluation.labels:
            raise FixcoreError(f"no image in {data} could be read")
    elif kind == "pictures":
        raise UsageError("this model was trained on your own images: give a folder of classes as --data")
    else:
        require("making the test scenes", torch="train")
        from fixcore.training.evaluation import on_digits

        evaluation = on_digits(predictor, data, draw=bool(mistakes), **options)

    report |= evaluation.report()
    if as_json:
        click.echo(json.dumps(report | {"errors": list(map(str, failures))}))
    else:
        _print(report)
    if mistakes:
        evaluation.sheet().save(png := io.BytesIO(), "PNG")
        write_files({mistakes: png.getvalue()})
    if failures:
        raise SystemExit(1)


def _print(report: dict[str, Any]) -> None:
    rows: list[list[object]] = [["test scenes", report["scenes"]]]
    rows += [[key.replace("_", " "), f"{report[key]:.2%}"] for key in ("accuracy", "balanced_accuracy")]
    common.echo_table([*rows, ["mean fixations", f"{report['mean_fixations']:.2f}"]])

    rows = [
        ["after fixation, never stopping", *range(1, len(report["accuracy_by_fixation"]) + 1)],
        ["accuracy", *_percents(report["accuracy_by_fixation"])],
        ["balanced accuracy", *_percents(report["balanced_accuracy_by_fixation"])],
    ]
    if control := report["random_fixations"]:
        rows.append(["the same, fixating at random", *_percents(control["balanced_accuracy_by_fixation"])])
    _table(rows)
    if len(classes := report["classes"]) <= WIDEST_MATRIX:
        rows = [[name, *counts] for name, counts in zip(classes, report["confusion"], strict=True)]
        _table([["truth, taken for", *classes], *rows])
    if worst := report["mistakes"][:5]:
        rows = [[one["path"], one["truth"], one["label"], f"{one['score']:.1%}"] for one in worst]
        _table([["worst mistakes", "truth", "taken for", "score"], *rows])


def _table(rows: list[list[object]]) -> None:
    click.echo()
    common.echo_table(rows, "<".ljust(len(rows[0]), ">"))


def _percents(shares: list[float]) -> list[str]:
    return [f"{share:.2%}" for share in shares]
