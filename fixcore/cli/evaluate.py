import json
from pathlib import Path
from typing import Any

import click

from fixcore.cli import common
from fixcore.errors import require
from fixcore.predictor import Predictor


@click.command("evaluate")
@click.argument("model")
@common.data
@common.as_json
@common.stopping
@common.backend
@common.device
@common.threads
def command(
    model: str, data: Path | None, as_json: bool, backend: str, device: str, threads: int, **options: Any
) -> None:
    """Score a model on the test digits of its task, from a random first fixation."""
    predictor = Predictor(model, backend, device, threads)
    require("making the test scenes", torch="train")
    from fixcore.training.evaluation import evaluate

    report = {"model": model, "backend": predictor.backend} | evaluate(predictor, data, **options)
    if as_json:
        click.echo(json.dumps(report))
        return
    common.echo_table(
        [
            ("test scenes", report["scenes"]),
            ("accuracy", f"{report['accuracy']:.2%}"),
            ("balanced accuracy", f"{report['balanced_accuracy']:.2%}"),
            ("mean fixations", f"{report['mean_fixations']:.2f}"),
            ("accuracy by fixation, never stopping", "  ".join(f"{x:.2%}" for x in report["accuracy_by_fixation"])),
        ]
    )
