"""python -m benchmarks.images --data DIR, from the checkout."""

import tempfile
import warnings
from pathlib import Path

import click
from PIL import Image

from benchmarks import pages
from benchmarks.images import measure, report
from benchmarks.images.pyramids import write_pyramid
from fixcore import load_image
from fixcore._utils.timing import machine
from fixcore.cli import common

PYRAMIDS = {"200 megapixels": 14_143, "5 gigapixels": 70_711}  # Their sides.


@click.command(context_settings={"show_default": True})
@click.option("--data", type=common.FOLDER, required=True, help="Holds image-formats/camera and coffee-leaves.")
@click.option("--model", "models", multiple=True, default=["coffee-leaves", "mnist-megapixel"], help="May be repeated.")
@click.option("--out", type=common.FOLDER, default="runs/images", help="The folder for the results.")
@common.seconds
@pages.docs
def main(data: Path, models: tuple[str, ...], out: Path, seconds: float, docs: bool) -> None:
    """Time models from files, against decoding those files. Nothing else should be running."""
    warnings.filterwarnings("ignore", "this image is unlike")
    wisteria, harbour = (data / "image-formats" / "camera" / f"{name}.jpg" for name in ("wisteria", "harbour"))
    leaves, photo = sorted(data.glob("coffee-leaves/train/*/*.jpg"))[::4], load_image(wisteria)
    with tempfile.TemporaryDirectory() as folder:
        Image.fromarray(photo).save(png := Path(folder, "photo.png"), compress_level=3)
        Image.fromarray(photo).save(progressive := Path(folder, "photo.jpg"), progressive=True, quality=90)
        pyramids = {name: write_pyramid(Path(folder, f"{side}.tif"), side, photo) for name, side in PYRAMIDS.items()}
        photos = {
            "Camera JPEG, 8 megapixels": wisteria,
            "Camera JPEG, 9 megapixels": harbour,
            "JPEG of a coffee leaf, 2 megapixels": leaves[0],
            "Progressive JPEG, 8 megapixels": progressive,
            "PNG, 8 megapixels": png,
        }
        files = {name: measure.against_pillow(models, path, seconds) for name, path in photos.items()}
        files["Tiled pyramid, 200 megapixels"] = measure.against_tifffile(models, pyramids["200 megapixels"], seconds)
        lists = {"Camera JPEGs": [wisteria, harbour] * 12, "Coffee leaves": leaves}
        results = {
            "machine": machine(),
            "models": models,
            "files": files,
            "pyramids": {name: measure.in_a_new_process(models, path) for name, path in pyramids.items()},
            "threads": {name: measure.by_threads(models[0], paths, 2 * seconds) for name, paths in lists.items()},
        }
    pages.save(out / "results.json", results)
    pages.publish("images", out / "results.json", report.tables, docs)


if __name__ == "__main__":
    main()
