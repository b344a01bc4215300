"""python -m benchmarks.photos --help"""

from pathlib import Path

import click

from benchmarks import pages
from benchmarks.photos import figure, measure, report
from benchmarks.tasks.study import Study
from fixcore._utils.timing import machine
from fixcore._utils.torch_settings import torch_threads
from fixcore.cli import common

TRAININGS = dict.fromkeys(measure.RUNS, measure.trained) | dict.fromkeys(measure.RIVAL_RUNS, measure.fine_tuned)


@click.command(context_settings={"show_default": True})
@click.option("--data", type=common.FOLDER, required=True, help="It holds a folder for each set.")
@click.option("--out", type=common.FOLDER, default="runs/photos", help="The folder for the runs and results.json.")
@click.option(
    "--train", type=click.Choice(list(TRAININGS)), multiple=True, help="Train only this, and measure nothing."
)
@click.option("--trained-only", is_flag=True, help="Train nothing, and measure the runs that are there.")
@common.seconds
@pages.docs
def main(data: Path, out: Path, train: tuple[str, ...], trained_only: bool, seconds: float, docs: bool) -> None:
    """Train whatever is missing, on one thread, and then measure everything."""
    study = Study(data, out, seconds)
    with torch_threads(1):
        for run in () if trained_only else train or TRAININGS:
            TRAININGS[run](study, run)
        if not train:
            ours, theirs = (
                [run for run in runs if measure.is_trained(study, run)] for runs in (measure.RUNS, measure.RIVAL_RUNS)
            )
            results = {
                "machine": machine(),
                "runs": {run: measure.score(study, run) for run in ours},
                "rivals": {run: measure.score_rival(study, run) for run in theirs},
                "microseconds": {run: us for name in measure.SETS for run, us in measure.speed(study, name).items()},
                "export_microseconds": measure.export_speed(study),
            }
            pages.save(out / "results.json", results)
            pages.publish("photos", out / "results.json", report.tables, docs, figure.draw)


if __name__ == "__main__":
    main()
