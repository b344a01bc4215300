"""python -m benchmarks.manifests, from the checkout."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click

from benchmarks import pages
from benchmarks.pages import Results, markdown
from fixcore._utils.timing import machine
from fixcore.cli import common

SIZES = (25_000, 100_000)
RUNS = 3
CLASSES = ("crack", "dent", "rust")
# It reports its own peak memory, as the system's figure for a child starts from that of its parent.
PROGRAM = """
import sys
from fixcore.cli import main
main(standalone_mode=False)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")), file=sys.stderr)
"""


def write_table(folder: Path, names: list[str]) -> Path:
    rows = [f"images/{name}.jpg,{i % 500},20,{i % 500 + 40.5},60,{CLASSES[i % 3]}" for i, name in enumerate(names)]
    (file := folder / "boxes.csv").write_text("\n".join(["path,x0,y0,x1,y1,label", *rows]))
    return file


def write_coco(folder: Path, names: list[str]) -> Path:
    images = [{"id": i, "file_name": f"{name}.jpg", "width": 640, "height": 480} for i, name in enumerate(names)]
    boxes = [{"image_id": i, "category_id": i % 3, "bbox": [i % 500, 20, 40.5, 40]} for i in range(len(names))]
    categories = [{"id": i, "name": name} for i, name in enumerate(CLASSES)]
    (file := folder / "coco.json").write_text(
        json.dumps({"images": images, "annotations": boxes, "categories": categories})
    )
    return file


def write_yolo(folder: Path, names: list[str]) -> Path:
    for i, name in enumerate(names):
        _write(folder / "labels" / f"{name}.txt", f"{i % 3} 0.5 0.25 0.0625 0.083333\n")
    (folder / "labels/classes.txt").write_text("\n".join(CLASSES))
    return folder / "labels"


def write_voc(folder: Path, names: list[str]) -> Path:
    size = "<size><width>640</width><height>480</height></size>"
    box = "<bndbox><xmin>10</xmin><ymin>20</ymin><xmax>50</xmax><ymax>60</ymax></bndbox>"
    for i, name in enumerate(names):
        text = f"<annotation>{size}<object><name>{CLASSES[i % 3]}</name>{box}</object></annotation>"
        _write(folder / "Annotations" / f"{name}.xml", text)
    return folder / "Annotations"


FORMATS: dict[str, Callable[[Path, list[str]], Path]] = {
    "A table": write_table,
    "COCO": write_coco,
    "YOLO": write_yolo,
    "Pascal VOC": write_voc,
}


def measure(count: int) -> dict[str, dict[str, float]]:
    """The photos are stand-ins of one length, the worst case for finding copies. `inspect` decodes none of them."""
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        names = [f"{'train' if i % 5 else 'val'}/{i:06}" for i in range(count)]
        for name in names:
            _write(Path(scratch, "data/images", f"{name}.jpg"), name[-6:])
        for kind, write in FORMATS.items():
            arguments = ["inspect", Path(scratch, "data"), "--annotations", write(Path(scratch), names), "--json"]
            command, seconds = [sys.executable, "-c", PROGRAM, *map(str, arguments)], []
            os.sync()  # Or writing the files out would go on meanwhile.
            for _ in range(RUNS):
                began = time.perf_counter()
                run = subprocess.run(command, capture_output=True, check=True)
                seconds.append(time.perf_counter() - began)
            results[kind] = {"seconds": round(statistics.median(seconds), 2), "mb": round(int(run.stderr) / 1024)}
            if json.loads(run.stdout)["boxes"] != count:
                raise click.ClickException(f"{kind} did not give {count} boxes")
    return results


def tables(results: Results) -> dict[str, str]:
    sizes = results["sizes"]
    rows = [[kind, *("{seconds:.1f} s, {mb} MB".format(**one[kind]) for one in sizes.values())] for kind in FORMATS]
    return {"inspect": markdown(["Boxes in", *(f"{int(count):,} images" for count in sizes)], rows)}


def _write(file: Path, text: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


@click.command(context_settings={"show_default": True})
@click.option("--out", type=common.FOLDER, default="runs/manifests", help="The folder for the results.")
@pages.docs
def main(out: Path, docs: bool) -> None:
    """Time `fixcore inspect` on large data sets with a box in each image, and take its peak memory. Needs Linux."""
    pages.save(out / "results.json", {"machine": machine(), "sizes": {count: measure(count) for count in SIZES}})
    pages.publish("manifests", out / "results.json", tables, docs)


if __name__ == "__main__":
    main()
