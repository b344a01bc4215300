"""python -m benchmarks.thesis, from the checkout."""

from dataclasses import asdict
from pathlib import Path

import click

from benchmarks import pages
from benchmarks.thesis import figures, report
from benchmarks.thesis.measure import measure
from benchmarks.thesis.rows import BEST, SEEDS, TABLES
from benchmarks.thesis.runs import Scale, plan, train_all, with_stages
from fixcore import FixcoreError, modelfile
from fixcore._utils.timing import machine
from fixcore.cli import common


def study(out: Path, data: Path | None, scale: Scale | None, device: str, jobs: int) -> Path:
    wanted = [(row.recipe, SEEDS[0]) for rows in TABLES.values() for row in rows] + [(BEST, seed) for seed in SEEDS]
    rows = {key: plan(*key, scale, out) for key in wanted}
    runs = with_stages(rows.values())
    train_all(runs, data, device, jobs)
    minutes = sum(modelfile.read_metadata(run.model_file).metrics["minutes"] for run in runs.values())
    cost = {"machine": machine(), "device": device, "runs": len(runs), "hours": round(minutes / 60, 2)}
    results = {"scale": scale and asdict(scale)} | cost | measure(rows, data)
    pages.save(out / "results.json", results)
    return out / "results.json"


@click.command(context_settings={"show_default": True})
@click.option("--out", type=common.FOLDER, default="runs/thesis", help="The folder for the runs and the results.")
@common.data
@common.device
@click.option("--jobs", type=click.IntRange(1), default=2, help="Runs at a time, on one thread each.")
@click.option("--full", is_flag=True, help="Use the thesis's own model and schedules. That needs a GPU.")
@pages.docs
def main(out: Path, data: Path | None, device: str, jobs: int, full: bool, docs: bool) -> None:
    """Rerun the thesis's tables 1 to 4 and its comparisons. Run it again to continue after an interruption."""
    try:
        results = study(out, data, None if full else Scale(), device, jobs)
        pages.publish("thesis", results, report.tables, docs, figures.draw)
    except FixcoreError as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main()
