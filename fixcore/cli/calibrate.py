import json
from pathlib import Path
from typing import Any

import click

from fixcore import modelfile
from fixcore.cli import common, data_flags
from fixcore.cli.info import operating_point_rows
from fixcore.errors import UsageError
from fixcore.evaluation import calibration
from fixcore.evaluation.unseen import background_of, rows_to_calibrate


@click.command("calibrate")
@click.argument("model")
@click.option(
    "--data", "folder", type=common.FOLDER, required=True, help="New labelled images, or the training folder."
)
@click.option("--recall", type=float, required=True, help="The share of non-background images to flag, such as 0.95.")
@click.option("--out", type=common.FILE, required=True, help="The new .safetensors file.")
@data_flags.flags
@common.as_json
@common.engine
def command(model: str, folder: Path, recall: float, out: Path, as_json: bool, **flags: Any) -> None:
    """Write a model that misses no more than a chosen share of the images that are not background."""
    if not 0 < recall < 1:
        raise UsageError(f"--recall must be a share above 0 and below 1, such as 0.95, not {recall:g}")
    if modelfile.is_onnx(file := modelfile.resolve(model)) or modelfile.is_onnx(out):
        raise UsageError("calibrate reads and writes .safetensors files: export the result afterwards")
    common.refuse_existing(out, "model")
    predictor = common.pop_predictor(file, flags)
    options = data_flags.pop_options(flags)
    if not (background := background_of(predictor.config, options.background)):
        raise UsageError(f"calibration needs a background: name one of {', '.join(predictor.classes)} as --background")
    manifest = data_flags.read_for_model(folder, options, background)
    rows = rows_to_calibrate(manifest, predictor._metadata, predictor.threads)
    point, failures = calibration.calibrate(predictor, rows, recall, background)
    calibration.save_calibrated(file, out, background, point)
    if as_json:
        click.echo(json.dumps({"model": str(out)} | point | {"errors": list(map(str, failures))}))
    else:
        common.echo_table([("model", out), *operating_point_rows(point)])
    common.finish(failures)
