"""python -m benchmarks.speed, from the checkout."""

import warnings
from pathlib import Path

import click
import torch

from benchmarks import pages
from benchmarks.speed import figures, measure, photos, report
from fixcore import FixcoreError
from fixcore._utils.timing import machine
from fixcore.bench import bench
from fixcore.cli import common
from fixcore.errors import require
from fixcore.kernels import _native
from fixcore.kernels.profiler import profile
from fixcore.modelfile import DEFAULT_MODEL
from fixcore.training.papers.digits import reporting_scenes
from fixcore.training.recipe import TaskConfig


@click.command(context_settings={"show_default": True})
@click.option("--out", type=common.FOLDER, default="runs/speed", help="The folder for the results.")
@common.data
@common.seconds
@click.option("--photo-model", default="coffee-leaves", help="A colour model with an overview and a familiarity layer.")
@pages.docs
def main(out: Path, data: Path | None, seconds: float, photo_model: str, docs: bool) -> None:
    """Time fixcore against its rivals and its floor. Nothing else should be running."""
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "this image is unlike")  # Many of the timed images are noise.
    try:
        require("the speed benchmark", openvino="bench")
        scenes = reporting_scenes(TaskConfig(), data)
        images = scenes.images[:, 0].numpy()
        results = {
            "machine": machine() | {"instruction_set": _native.instruction_sets()[0]},
            "overviews_us": photos.against_a_read(photo_model, seconds),
            "photo_batches": photos.batches(photo_model, seconds),
            "familiarity_cost": photos.familiarity_cost(photo_model, 2 * seconds),
            "colour_crop": photos.colour_crop(seconds),
            **measure.against_runtimes(images, seconds),
            "dense": measure.against_dense(scenes, seconds),
            "sizes_us": measure.by_image_size(seconds),
            "two_threads": measure.two_threads(images, seconds),
            "training_us": measure.training_step(data, 2 * seconds),
            "bench": bench(DEFAULT_MODEL, None, "cpu", 1, seconds),
            "profile": profile(seconds=seconds / 4),
        }
        pages.save(out / "results.json", results)
        pages.publish("speed", out / "results.json", report.tables, docs, figures.draw)
    except FixcoreError as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main()
