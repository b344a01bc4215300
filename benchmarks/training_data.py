"""python -m benchmarks.training_data --data DIR, from the checkout."""

import itertools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click
import torch
from PIL import Image

from benchmarks import pages
from benchmarks.pages import Results, markdown
from fixcore._utils.timing import machine
from fixcore.cli import common
from fixcore.training.clock import Clock
from fixcore.training.data.image_folder import open_dataset

COPIES = 40


def milliseconds_a_photo(work: Callable[[], object]) -> float:
    """The processor's time in the fastest of three passes."""
    seconds = []
    for _ in range(3):
        began = time.process_time()
        work()
        seconds.append(time.process_time() - began)
    return round(1000 * min(seconds) / COPIES, 2)


def first_pass(photo: Path) -> dict[str, float]:
    def decode() -> None:
        for _ in range(COPIES):
            with Image.open(photo) as image:
                image.load()

    with tempfile.TemporaryDirectory() as name:
        for label, i in itertools.product("ab", range(COPIES // 2)):
            (link := Path(name, label, f"{i}{photo.suffix}")).parent.mkdir(exist_ok=True)
            link.symlink_to(photo.absolute())
        ours = milliseconds_a_photo(lambda: open_dataset(Path(name), Clock(report=lambda text: None)))
    return {"first_pass": ours, "pillow": milliseconds_a_photo(decode)}


def tables(results: Results) -> dict[str, str]:
    rows = [[name, f"{row['first_pass']:.1f} ms", f"{row['pillow']:.1f} ms"] for name, row in results["photos"].items()]
    table = markdown(["Photo", "First pass", "Pillow's `load`"], rows)
    return {"first_pass": f"{table}\n\nOne thread of {results['machine']['processor']}."}


@click.command(context_settings={"show_default": True})
@click.option("--data", type=common.FOLDER, required=True, help="Holds image-formats/camera and coffee-leaves.")
@click.option("--out", type=common.FOLDER, default="runs/training-data", help="The folder for the results.")
@pages.docs
def main(data: Path, out: Path, docs: bool) -> None:
    """Time training's first pass over a folder, against decoding its photos."""
    torch.set_num_threads(1)
    photos = {
        "Camera JPEG, 8 megapixels": data / "image-formats" / "camera" / "wisteria.jpg",
        "JPEG of a coffee leaf, 2 megapixels": min(data.glob("coffee-leaves/train/*/*.jpg")),
    }
    pages.save(
        out / "results.json",
        {"machine": machine(), "photos": {name: first_pass(path) for name, path in photos.items()}},
    )
    pages.publish("training_data", out / "results.json", tables, docs)


if __name__ == "__main__":
    main()
