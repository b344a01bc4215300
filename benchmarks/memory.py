"""Whether memory stays flat, in a new process for each case: python -m benchmarks.memory"""

import os
import tempfile
from pathlib import Path

import click
import numpy as np
from PIL import Image

from benchmarks.pages import markdown, put_tables
from fixcore.bench import cold_starts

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


@click.command()
@click.option("--docs", is_flag=True, help="Also rewrite the table in docs/performance.md.")
def main(docs: bool) -> None:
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
        peaks = cold_starts(programs, seconds=0)
    table = markdown(["One process", "Peak MB"], ([name, f"{run.peak_megabytes:.1f}"] for name, run in peaks.items()))
    click.echo(table)
    if docs:
        put_tables("performance", {"memory": table})


if __name__ == "__main__":
    main()
