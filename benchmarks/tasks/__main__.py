"""python -m benchmarks.tasks --help"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import click

from benchmarks import pages
from benchmarks.tasks import digits, report
from benchmarks.tasks.latency import latencies
from benchmarks.tasks.study import Study
from fixcore._utils.timing import machine
from fixcore._utils.torch_settings import torch_threads
from fixcore.cli import common

# Each is kept in --out, so they can be trained ahead, side by side.
TRAININGS: dict[str, Callable[[Study], object]] = {
    "ours": partial(digits.variant, recipe=digits.CLUTTERED),
    "ram": partial(digits.variant, recipe=f"{digits.CLUTTERED}/ram"),
    "random": partial(digits.variant, recipe=f"{digits.CLUTTERED}/random"),
    "cnn": partial(digits.dense_graph, name=digits.CLUTTERED, shape=digits.CLUTTER_CNN),
    "megapixel-labels-only": partial(digits.variant, recipe=f"{digits.MEGAPIXEL}/labels-only"),
    "folder": digits.folder_run,
}
PARTS = (digits.bundled, digits.clutter, digits.megapixel, digits.cluttered_folder)


@click.command(context_settings={"show_default": True})
@click.option("--data", type=common.FOLDER, required=True, help="A folder that holds mnist/.")
@click.option("--out", type=common.FOLDER, default="runs/tasks", help="The folder for the runs and results.json.")
@click.option(
    "--train", type=click.Choice(list(TRAININGS)), multiple=True, help="Train only this, and measure nothing."
)
@click.option("--time-only", is_flag=True, help="Train nothing: keep the published accuracies, and time again.")
@common.seconds
@pages.docs
def main(data: Path, out: Path, train: tuple[str, ...], time_only: bool, seconds: float, docs: bool) -> None:
    """Train whatever is missing, on one thread, and then measure everything."""
    study = Study(data, out, seconds)
    with torch_threads(1):
        if time_only:
            results = pages.published("tasks")
        else:
            for name in train or TRAININGS:
                TRAININGS[name](study)
            if train:
                return
            results = {"machine": machine()} | {part.__name__: part(study) for part in PARTS}
        results["latencies"] = latencies(study, results["megapixel"]["shrunk"]["side"])
    pages.save(out / "results.json", results)
    pages.publish("tasks", out / "results.json", report.tables, docs)


if __name__ == "__main__":
    main()
