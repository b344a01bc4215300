"""python -m benchmarks.alarm --help"""

import warnings
from pathlib import Path

import click

from benchmarks import pages
from benchmarks.alarm import measure, report
from fixcore import Predictor
from fixcore._utils.timing import machine
from fixcore.cli import common


@click.command(context_settings={"show_default": True})
@click.option("--data", type=common.FOLDER, required=True, help="It holds drones, drones-painted-out and drone-videos.")
@click.option("--model", default="drones", help="A model of that set.")
@click.option("--frames", default=100_000, help="Of the video over which memory is watched.")
@click.option("--out", type=common.FOLDER, default="runs/alarm", help="The folder for results.json.")
@common.seconds
@pages.docs
def main(data: Path, model: str, frames: int, out: Path, seconds: float, docs: bool) -> None:
    """Score a model's findings and its videos, and time both."""
    warnings.filterwarnings("ignore", "this image is unlike")
    predictor = Predictor(model)
    results = {
        "machine": machine(),
        "megabytes": measure.memory(frames),  # First, or a leak could hide in memory that the rest had freed.
        "findings": measure.findings(predictor, data / "drones"),
        "clips": measure.clips(predictor, data / "drone-videos"),
        "arrivals": measure.arrivals(predictor, data),
        "microseconds": measure.speed(predictor, data / "drone-videos", seconds),
    }
    pages.save(out / "results.json", results)
    pages.publish("alarm", out / "results.json", report.tables, docs)


if __name__ == "__main__":
    main()
