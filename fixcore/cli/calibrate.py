import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from fixcore import modelfile
from fixcore.cli import common, data_flags
from fixcore.cli.info import operating_point_rows
from fixcore.errors import UsageError
from fixcore.evaluation import calibration
from fixcore.evaluation.operating_point import Rate
from fixcore.evaluation.unseen import background_of, rows_to_calibrate


@click.command("calibrate")
@click.argument("model")
@click.option(
    "--data", "folder", type=common.FOLDER, required=True, help="New labelled images, or the training folder."
)
@click.option(
    "--flag",
    metavar="CLASS",
    multiple=True,
    help="A class that raises the alarm.",
    show_default="all but the background",
)
@click.option("--recall", type=float, help="The least share of those images to flag, such as 0.95.")
@click.option("--false-alarms", type=float, help="Or the largest share of the other images to flag, such as 0.01.")
@click.option("--out", type=common.FILE, required=True, help="The new .safetensors file.")
@data_flags.flags
@common.as_json
@common.engine
def command(model: str, folder: Path, flag: tuple[str, ...], out: Path, as_json: bool, **flags: Any) -> None:
    """Write a model whose alarm keeps to a recall, or to a budget of false alarms."""
    rate, target = _target(flags.pop("recall"), flags.pop("false_alarms"))
    if modelfile.is_onnx(file := modelfile.resolve(model)) or modelfile.is_onnx(out):
        raise UsageError("calibrate reads and writes .safetensors files: export the result afterwards")
    common.refuse_existing(out, "model")
    predictor = common.pop_predictor(file, flags)
    options = data_flags.pop_options(flags)
    background = background_of(predictor.config, options.background)
    flagged = calibration.classes_to_flag(replace(predictor.config, background=background), flag)
    manifest = data_flags.read_for_model(folder, options, background)
    rows = rows_to_calibrate(manifest, predictor._metadata, predictor.threads)
    point, failures = calibration.calibrate(predictor, rows, flagged, rate, target)
    calibration.save_calibrated(file, out, background, point)
    if as_json:
        click.echo(json.dumps({"model": str(out)} | point | {"errors": list(map(str, failures))}))
    else:
        common.echo_table([("model", out), *operating_point_rows(point)])
    common.finish(failures)


def _target(recall: float | None, false_alarms: float | None) -> tuple[Rate, float]:
    if recall is not None and false_alarms is None:
        return "recall", _share("--recall", recall, 0.95)
    if false_alarms is not None and recall is None:
        return "false_alarms", _share("--false-alarms", false_alarms, 0.01)
    raise UsageError("give either --recall or --false-alarms: one is promised, and the other is its price")


def _share(option: str, value: float, example: float) -> float:
    if not (0 < value < 1 and 1 - value < 1):
        raise UsageError(f"{option} must be a share above 0 and below 1, such as {example}, not {value:g}")
    return value
