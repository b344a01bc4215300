"""Whether memory stays flat, in a new process for each case: python -m benchmarks.memory"""

import os
import tempfile
from pathlib import Path

import click
import numpy as np
from PIL import Image

from benchmarks import pages
from benchmarks.pages import markdown
from fixcore._utils.timing import machine
from fixcore.bench import cold_starts
from fixcore.cli import common

CALLS = """
import numpy as np, fixcore
predictor, image = fixcore.Predictor("mnist-plain-50"), np.zeros((50, 50), np.uint8)
for _ in range({count}): predictor(image)
"""
FOLDER = """
import contextlib, os, fixcore.cli
with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
    fixcore.cli.main(["predict", "--json", {folder!r}], standalone_mode=False)
"""
MAPPED = """
import numpy as np, fixcore
fixcore.Predictor()(np.memmap({file!r}, np.uint8, "r", shape=(2**15, 2**15)), early_stop=False)
"""
TRAINING = """
import fixcore
fixcore.training.train({folder!r}, out={out!r}, threads=1, overrides={{"steps": 100}})
"""
COPIES = 10


def training(photos: Path, root: Path) -> dict[str, str]:
    """On ten links to each photo of a set's train/. The steps are few, since memory does not grow with them."""
    paths = sorted(photos.glob("train/*/*.jpg"))
    for path in paths:
        (folder := root / "photos" / path.parent.name).mkdir(parents=True, exist_ok=True)
        for i in range(COPIES):
            (folder / f"{path.stem}-{i}.jpg").symlink_to(path.absolute())
    title = f"`fixcore train` on {COPIES * len(paths):,} photos of {photos.name}"
    return {title: TRAINING.format(folder=str(root / "photos"), out=str(root / "run"))}


def tables(results: pages.Results) -> dict[str, str]:
    rows = [[name, f"{peak:.1f}"] for name, peak in results["megabytes"].items()]
    return {"peaks": markdown(["One process", "Peak MB"], rows)}


@click.command(context_settings={"show_default": True})
@click.option("--out", type=common.FOLDER, default="runs/memory", help="The folder for the results.")
@click.option("--photos", type=common.FOLDER, required=True, help="A set of JPEGs, with train/CLASS.")
@pages.docs
def main(out: Path, photos: Path, docs: bool) -> None:
    programs = {f"{count:,} calls": CALLS.format(count=count) for count in (1000, 1_000_000)}
    with tempfile.TemporaryDirectory() as root:
        Image.fromarray(np.zeros((400, 300, 3), np.uint8)).save(sample := Path(root, "sample.jpg"))
        for count in (1000, 10_000):
            (folder := Path(root, str(count))).mkdir()
            for i in range(count):
                os.link(sample, folder / f"{i}.jpg")
            programs[f"`fixcore predict` on {count:,} JPEGs of 300×400"] = FOLDER.format(folder=str(folder))
        with Path(root, "huge").open("wb") as file:
            file.truncate(2**30)
        programs["A mapped array of 32,768×32,768"] = MAPPED.format(file=file.name)
        peaks = cold_starts(programs | training(photos, Path(root)), seconds=0)
    megabytes = {name: round(run.peak_megabytes, 1) for name, run in peaks.items()}
    pages.save(out / "results.json", {"machine": machine(), "megabytes": megabytes})
    pages.publish("memory", out / "results.json", tables, docs)


if __name__ == "__main__":
    main()
