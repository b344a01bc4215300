"""Two small sets that are unlike the three that the defaults were made on."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from fixcore.datasets import read_manifest


def specks(folder: Path) -> Path:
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
    return folder


def grey_leaves(coffee: Path, folder: Path) -> Path:
    """The coffee leaves in grey, at 1200×600, and without the healthy ones, so that no class is a background."""
    for example in read_manifest(coffee).rows:
        if example.labels != ("healthy",):
            (file := folder / example.path.relative_to(coffee)).parent.mkdir(parents=True, exist_ok=True)
            with Image.open(example.path) as image:
                image.draft("L", image.size)
                image.resize((1200, 600), Image.Resampling.BILINEAR).save(file, quality=92)
    return folder


def _noise(rng: np.random.Generator, width: int, height: int, spread: float) -> np.ndarray:
    coarse = Image.fromarray(rng.normal(0, spread, (height, width)).astype(np.float32))
    return np.asarray(coarse.resize((800, 600), Image.Resampling.BICUBIC))
