import json
import os
from pathlib import Path

import click

from fixcore import calibration, modelfile
from fixcore.cli import common
from fixcore.cli.info import operating_point_rows
from fixcore.errors import FixcoreError, UsageError
from fixcore.io.dataset import read_dataset
from fixcore.predictor import Predictor


@click.command("calibrate")
@click.argument("model")
@click.option("--data", type=common.FOLDER, required=True, help="New labelled images, or the training folder.")
@click.option("--recall", type=float, required=True, help="The share of non-background images to flag, such as 0.95.")
@click.option("--out", type=common.FILE, required=True, help="The new .safetensors file.")
@click.option("--background", metavar="CLASS", help="The class that is not flagged, if the model records none.")
@common.labelling
@common.as_json
@common.backend
@common.device
@common.threads
def command(
    model: str,
    data: Path,
    recall: float,
    out: Path,
    background: str | None,
    labels: Path | None,
    annotations: Path | None,
    as_json: bool,
    backend: str,
    device: str,
    threads: int,
) -> None:
    """Write a model that misses no more than a chosen share of the images that are not background."""
    if not 0 < recall < 1:
        raise UsageError(f"--recall must be a share above 0 and below 1, such as 0.95, not {recall:g}")
    if modelfile.is_onnx(file := modelfile.resolve(model)) or modelfile.is_onnx(out):
        raise UsageError("calibrate reads and writes .safetensors files: export the result afterwards")
    if os.path.lexists(out):
        raise FixcoreError(f"{out} is there already: choose another name for the model")
    predictor = Predictor(file, backend, device, threads)
    background = calibration.background_of(predictor.config, background)
    dataset = read_dataset(data, labels=labels, annotations=annotations, background=background)
    examples = calibration.unseen_examples(dataset, predictor._metadata)
    point, failures = calibration.calibrate(predictor, examples, recall, background)
    calibration.save_calibrated(file, out, background, point)
    if as_json:
        click.echo(json.dumps({"model": str(out)} | point | {"errors": list(map(str, failures))}))
    else:
        common.echo_table([("model", out), *operating_point_rows(point)])
    common.finish(failures)
