import io
import json
import warnings
from pathlib import Path
from typing import Any

import click

from fixcore._utils.files import write_files
from fixcore._utils.text import counted
from fixcore.cli import common, data_flags
from fixcore.datasets import Options
from fixcore.errors import FixcoreError, UsageError, require
from fixcore.evaluation import Evaluation, play_catch
from fixcore.evaluation.mistakes import answer_of
from fixcore.evaluation.unseen import background_of, rows_to_score
from fixcore.kernels import require_engine
from fixcore.predictor import Predictor

DIGIT_TASKS = ("digit", "megapixel")
WIDEST_MATRIX, LONGEST_LIST = 20, 50  # Classes. The JSON has both for any number.

Rows = list[list[object]]


@click.command("evaluate")
@click.argument("model")
@common.data
@data_flags.flags
@click.option("--mistakes", type=common.FILE, help="Draw a variety of the worst into this new PNG file.")
@common.as_json
@common.call_options
@common.engine
def command(model: str, data: Path | None, mistakes: Path | None, as_json: bool, **options: Any) -> None:
    """Score a model on labelled images, or on the test set of the task that it was trained for."""
    common.refuse_existing(mistakes, "sheet")
    reading = data_flags.pop_options(options)
    if reading != Options() and not data:
        raise UsageError("--labels, --annotations and the other data flags need the folder of images as --data")
    predictor, failures = common.pop_predictor(model, options), list[FixcoreError]()
    report: dict[str, Any] = {"model": model, "backend": predictor.backend}
    task = predictor._metadata.recipe.get("task")
    kind = task.get("kind", "digit") if isinstance(task, dict) else None
    if kind == "catch":
        if mistakes:
            raise UsageError("--mistakes is for classifiers, and this model plays Catch")
        report |= play_catch(predictor, max(predictor.config.seen_widths, default=24))
        click.echo(json.dumps(report) if as_json else f"caught {report['accuracy']:.2%} in {report['games']} games")
        return

    if data and (kind not in DIGIT_TASKS or reading != Options() or not _is_for_mnist(data)):
        evaluation, failures = _on_folder(predictor, data, reading, options)
    elif kind in DIGIT_TASKS:
        require_engine("making the test images of digits")
        require("making the test images of digits", torch="train")
        from fixcore.training.papers.digit_report import on_digits

        evaluation = on_digits(predictor, data, **options)
    else:
        raise UsageError("this model has no test set of its own: give a folder of labelled images as --data")

    report |= evaluation.report()
    if as_json:
        click.echo(json.dumps(report | {"errors": list(map(str, failures))}))
    else:
        _print(report)
    if mistakes:
        evaluation.mistakes.sheet().save(png := io.BytesIO(), "PNG")
        write_files({mistakes: png.getvalue()})
    common.finish(failures)


def _is_for_mnist(folder: Path) -> bool:
    """Whether it holds MNIST's files. So does one with no classes, so that their absence is what gets reported."""
    return any(folder.glob("t10k-images*")) or not any(folder.glob("*/*"))


def _on_folder(
    predictor: Predictor, data: Path, reading: Options, options: dict[str, Any]
) -> tuple[Evaluation, list[FixcoreError]]:
    background = background_of(predictor.config, reading.background)
    manifest = data_flags.read_for_model(data, reading, background)
    rows = rows_to_score(manifest, predictor._metadata, predictor.threads)
    if predictor.config.multilabel and all(row.path.parent.name in row.labels for row in rows) and not reading.labels:
        warnings.warn("this model gives several labels, and folders give one: pass --labels", stacklevel=1)
    if reading.annotations and not any(row.boxes for row in rows):
        warnings.warn("none of the images to score has a box, so the findings are not scored", stacklevel=1)
    evaluation = Evaluation(predictor, len(rows), background, **options)
    failures = evaluation.add_files(rows)
    if not len(evaluation):
        raise FixcoreError(f"no image in {data} could be read, as in: {failures[0]}")
    return evaluation, failures


def _print(report: dict[str, Any]) -> None:
    common.echo_table(_summary(report))
    for rows in filter(
        None, (_classes(report), _findings(report), _confusion(report), _curves(report), _mistakes(report))
    ):
        click.echo()
        common.echo_table(rows, "<".ljust(len(rows[0]), ">"))


def _summary(report: dict[str, Any]) -> Rows:
    several = report["confusion"] is None
    ranking = "mean average precision" if several else "AUROC"
    interval = " to ".join(map(_percent, report["balanced_accuracy_interval"]))
    images = f"{report['images']:,}"
    if report["unfamiliar"]:
        images += f", {report['unfamiliar']:,} unfamiliar"
    rows: Rows = [
        ["images", images],
        ["all labels right" if several else "accuracy", _percent(report["accuracy"])],
        ["balanced accuracy", f"{_percent(report['balanced_accuracy'])} (95% interval: {interval})"],
        [ranking, _percent(report["mean_average_precision" if several else "auroc"])],
        ["mean fixations", f"{report['mean_fixations']:.2f}"],
    ]
    if flagged := report["flagged"]:
        recall, alarms = _percent(flagged["recall"]), _percent(flagged["false_alarms"])
        rows.append(["flagged", f"{recall} of the images with {_either(report['flag'])}, and {alarms} of the rest"])
    if subjects := report["subjects"]:
        boxed = counted(subjects["images"], "image")
        rows.append(["a fixation in a true box", f"{_percent(subjects['fixation_in_box'])} of {boxed} with boxes"])
        rows.append(["a true box in view", _percent(subjects["in_view"])])
        rows.append(["the first finding in a true box", _percent(subjects["first_finding_in_box"])])
        rows.append(["mistakes: did not look there", subjects["mistakes_unseen"]])
        rows.append(["mistakes: looked and misjudged", subjects["mistakes_misjudged"]])
    return rows


def _classes(report: dict[str, Any]) -> Rows:
    """A row for each class or, if there are many, for those with the lowest recall."""
    each = report["per_class"]
    if len(each) > LONGEST_LIST:
        each = sorted((row for row in each if row["images"]), key=lambda row: row["recall"])[:LONGEST_LIST]
    columns = {"recall": "recall", "precision": "precision", "auroc": "AUROC", "average_precision": "average precision"}
    title = "class" if len(each) == len(report["classes"]) else "weakest classes"
    rows: Rows = [[row["class"], row["images"], *(_percent(row[key]) for key in columns)] for row in each]
    return [[title, "images", *columns.values()], *rows]


def _findings(report: dict[str, Any]) -> Rows:
    columns = {
        "fixation_in_box": "a fixation in its box",
        "first_finding_in_box": "the first finding in it",
        "finding_recall": "boxes found",
        "finding_precision": "findings true",
        "finding_iou": "their IoU",
    }
    boxed = [row for row in report["per_class"] if row["fixation_in_box"] is not None]
    rows: Rows = [[row["class"], *(_percent(row[key]) for key in columns)] for row in boxed[:LONGEST_LIST]]
    return rows and [["class with boxes", *columns.values()], *rows]


def _either(classes: list[str]) -> str:
    return " or ".join(classes) if len(classes) <= 4 else f"any of {len(classes):,} classes"


def _confusion(report: dict[str, Any]) -> Rows:
    if len(classes := report["classes"]) > WIDEST_MATRIX or report["confusion"] is None:
        return []
    rows = [[name, *counts] for name, counts in zip(classes, report["confusion"], strict=True)]
    return [["truth, taken for", *classes], *rows]


def _curves(report: dict[str, Any]) -> Rows:
    rows: Rows = [
        ["after fixation, never stopping", *range(1, len(report["accuracy_by_fixation"]) + 1)],
        ["accuracy", *map(_percent, report["accuracy_by_fixation"])],
        ["balanced accuracy", *map(_percent, report["balanced_accuracy_by_fixation"])],
    ]
    if control := report["random_fixations"]:
        rows.append(["the same, fixating at random", *map(_percent, control["balanced_accuracy_by_fixation"])])
    return rows


def _mistakes(report: dict[str, Any]) -> Rows:
    rows: Rows = [[one["path"], one["truth"], answer_of(one), f"{one['score']:.1%}"] for one in report["mistakes"][:5]]
    return rows and [["worst mistakes", "truth", "taken for", "score"], *rows]


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"
