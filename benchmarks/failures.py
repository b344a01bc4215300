"""A failing camera, imitated on whole photos. It shares no code with what training imitates on thumbnails."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageFilter

Failure = Callable[[Image.Image], Image.Image]


def _levels(gains: tuple[float, float, float], offset: float = 0) -> Failure:
    table = np.clip(np.outer(gains, np.arange(256)) + offset, 0, 255).astype(int).ravel().tolist()
    return lambda photo: photo.point(table)


def _noisy(photo: Image.Image) -> Image.Image:
    noise = np.random.default_rng(0).standard_normal((photo.height, photo.width, 3), np.float32)
    return Image.fromarray(np.clip(np.asarray(photo) + 30 * noise, 0, 255).astype(np.uint8))


def _covered(photo: Image.Image) -> Image.Image:
    covered = photo.copy()
    covered.paste((24, 16, 14), (0, 0, 2 * photo.width // 5, photo.height))
    return covered


FAILURES: dict[str, Failure] = {
    "Grey": lambda photo: photo.convert("L").convert("RGB"),
    "Red and blue swapped": lambda photo: Image.merge("RGB", photo.split()[::-1]),
    "Blue channel dead": _levels((1, 1, 0)),
    "Red up and blue down by 30%": _levels((1.3, 1, 0.7)),
    "Out of focus, by 1% of the longer side": lambda photo: photo.filter(
        ImageFilter.GaussianBlur(max(photo.size) / 100)
    ),
    "Moved by 4% of it": lambda photo: photo.filter(ImageFilter.BoxBlur((max(photo.size) / 50, 0))),
    "Fog that leaves 40% of the contrast": _levels((0.4, 0.4, 0.4), 120),
    "Noise of 30 grey levels": _noisy,
    "A third of the light": _levels((1 / 3, 1 / 3, 1 / 3)),
    "2.5 times the light": _levels((2.5, 2.5, 2.5)),
    "40% of the lens covered": _covered,
}
