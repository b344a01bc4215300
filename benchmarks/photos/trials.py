"""Small sets that are unlike those that the defaults were made on."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from fixcore.datasets import read_manifest


def specks(data: Path, folder: Path) -> None:
    """Grey brushed metal of 800×600 under uneven light: clean, or with a dark speck of 5 px, or a bright one of 2×8."""
    rng = np.random.default_rng(0)
    for split, count in {"train": 50, "val": 40}.items():
        for label in ("clean", "scratch", "speck"):
            (folder / split / label).mkdir(parents=True, exist_ok=True)
            for i in range(count):
                layers = [(40, 300, 7.0), (4, 3, 20.0), (800, 600, 4.0)]  # Streaks, light and grain.
                pixels = rng.uniform(110, 150) + sum(_noise(rng, *layer) for layer in layers)
                image, (x, y) = Image.fromarray(np.uint8(np.clip(pixels, 0, 255))), rng.uniform(8, (792, 592))
                shade, turn = float(pixels[int(y), int(x)]), rng.uniform(0, np.pi)  # type: ignore[index]
                if label == "speck":
                    ImageDraw.Draw(image).ellipse((x - 2, y - 2, x + 2, y + 2), int(shade * 0.55))
                elif label == "scratch":
                    dx, dy = 4 * np.cos(turn), 4 * np.sin(turn)
                    ImageDraw.Draw(image).line((x - dx, y - dy, x + dx, y + dy), min(255, int(shade + 60)), width=2)
                image.filter(ImageFilter.GaussianBlur(0.5)).save(folder / split / label / f"{i}.png", compress_level=1)


def grey_leaves(data: Path, folder: Path) -> None:
    """The coffee leaves in grey, at 1200×600, and without the healthy ones, so that no class is a background."""
    coffee = data / "coffee-leaves"
    for example in read_manifest(coffee).rows:
        if example.labels != ("healthy",):
            (file := folder / example.path.relative_to(coffee)).parent.mkdir(parents=True, exist_ok=True)
            with Image.open(example.path) as image:
                image.draft("L", image.size)
                image.resize((1200, 600), Image.Resampling.BILINEAR).save(file, quality=92)


def few_leaves(data: Path, folder: Path) -> None:
    """Two dozen leaves of each of three stresses, at 512×256, where a leaf fills most of the frame."""
    for label in ("miner", "phoma", "rust"):
        for split, count in {"train": 24, "val": None}.items():
            (folder / split / label).mkdir(parents=True)
            for path in sorted((data / "coffee-leaves" / split / label).iterdir())[:count]:
                with Image.open(path) as image:
                    image.reduce(4).save(folder / split / label / path.name, quality=92)


def scans(data: Path, folder: Path) -> None:
    """Grey clouds of 12 megapixels: normal, or with a faint bright disc or ring of 100 to 200 px."""
    rng, size = np.random.default_rng(0), (4000, 3000)
    for split, count in {"train": 36, "val": 20}.items():
        for label in ("normal", "nodule", "ring"):
            (folder / split / label).mkdir(parents=True)
            for i in range(count):
                mark, radius = Image.new("L", (800, 600)), rng.uniform(10, 20)
                x, y = rng.uniform(40, (760, 560))
                if label != "normal":
                    box = x - radius, y - radius, x + radius, y + radius
                    ImageDraw.Draw(mark).ellipse(box, 30 if label == "nodule" else None, 30, width=4)
                clouds = _noise(rng, 6, 5, 25.0) + _noise(rng, 40, 30, 8.0) + _noise(rng, 400, 300, 5.0)
                pixels = rng.uniform(90, 130) + clouds + np.asarray(mark.filter(ImageFilter.GaussianBlur(1.5)))
                image = Image.fromarray(np.uint8(np.clip(pixels, 0, 255))).resize(size, Image.Resampling.BILINEAR)
                image.save(folder / split / label / f"{i}.jpg", quality=90)


def first_half(whole: Path, folder: Path) -> None:
    """A set with the first half of each class's training photos, as links."""
    gone = set()
    for source in sorted(whole.glob("*/*/")):
        paths = sorted(source.iterdir())
        kept = paths[: len(paths) // 2] if source.parent.name == "train" else paths
        gone |= {path.relative_to(whole).as_posix() for path in paths[len(kept) :]}
        (folder / source.relative_to(whole)).mkdir(parents=True)
        for path in kept:
            (folder / path.relative_to(whole)).symlink_to(path.absolute())
    lines = (whole / "boxes.csv").read_text(encoding="utf-8").splitlines(keepends=True)
    (folder / "boxes.csv").write_text("".join(line for line in lines if line.split(",")[0] not in gone), "utf-8")


TRIALS = {"specks": specks, "grey-leaves": grey_leaves, "few-leaves": few_leaves, "scans": scans}


def _noise(rng: np.random.Generator, width: int, height: int, spread: float) -> np.ndarray:
    coarse = Image.fromarray(rng.normal(0, spread, (height, width)).astype(np.float32))
    return np.asarray(coarse.resize((800, 600), Image.Resampling.BICUBIC))
