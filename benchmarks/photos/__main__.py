"""python -m benchmarks.photos --help"""

from pathlib import Path

import click

from benchmarks import pages
from benchmarks.photos import measure, report
from benchmarks.tasks.study import Study
from fixcore._utils.timing import machine
from fixcore._utils.torch_settings import torch_threads
from fixcore.cli import common

TRAININGS = dict.fromkeys(measure.RUNS, measure.trained) | dict.fromkeys(measure.RIVALS, measure.fine_tuned)


@click.command(context_settings={"show_default": True})
@click.option("--data", type=common.FOLDER, required=True, help="It holds coffee-leaves/, road-signs/ and potholes/.")
@click.option("--out", type=common.FOLDER, default="runs/photos", help="The folder for the runs and results.json.")
@click.option(
    "--train", type=click.Choice(list(TRAININGS)), multiple=True, help="Train only this, and measure nothing."
)
@common.seconds
@click.option("--docs", is_flag=True, help="Put the results in docs/photos.md.")
def main(data: Path, out: Path, train: tuple[str, ...], seconds: float, docs: bool) -> None:
    """Train whatever is missing, on one thread, and then measure everything."""
    study = Study(data, out, seconds)
    with torch_threads(1):
        for run in train or TRAININGS:
            TRAININGS[run](study, run)
        if not train:
            results = {
                "machine": machine(),
                "runs": {run: measure.score(study, run) for run in measure.RUNS},
                "rivals": {run: measure.fine_tuned(study, run) for run in measure.RIVALS},
                "speed": {name: measure.speed(study, name) for name in measure.SETS},
            }
            pages.save(out / "results.json", results)
            click.echo(pages.publish(out / "results.json", report.tables, lambda *_: [], "photos" if docs else None))


if __name__ == "__main__":
    main()
