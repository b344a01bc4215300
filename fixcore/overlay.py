"""Findings drawn on the image itself: over the overview's map, or on a video's frame."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from fixcore._utils.fonts import typeset
from fixcore.io.sources import ImageSource
from fixcore.plot import INK, NOW, fit

SIDES = (400, 1024)  # Pixels: the least and the most of a heatmap's longer side.
HEAT, OPACITY = "#ffd000", 0.6  # At the map's peak.
SCORE_RANGE = 8.0  # Below the peak, at which the heat has faded.
MARGIN = 3  # Pixels, around a box and around a text.

# A label, a score, x, y and a box.
Found = tuple[str, float, float, float, tuple[float, float, float, float]]
Floats = NDArray[np.float32]


def draw_heatmap(
    source: ImageSource, findings: Sequence[Found], scores: Floats | None = None, corners: Floats | None = None
) -> Image.Image:
    """`scores` is the overview's (rows, columns) map, and `corners` are its top left and bottom right in the image."""
    picture, zoom = fit(source, int(np.clip(max(source.size), *SIDES)))
    if scores is not None and corners is not None:
        heat = np.clip(1 + (scores - scores.max()) / SCORE_RANGE, 0, 1) ** 2
        mask = Image.fromarray(np.pad(255 * OPACITY * heat, 1, "edge").astype(np.uint8))
        # The image's corners, in cells of the padded map.
        box = 1 + (np.array([(0, 0), source.size]) - corners[0]) / (corners[1] - corners[0]) * scores.shape[::-1]
        left, top, right, bottom = box.clip(0, mask.size).ravel().tolist()
        picture.paste(HEAT, mask=mask.resize(picture.size, Image.Resampling.BILINEAR, (left, top, right, bottom)))
    _draw_findings(picture, findings, zoom)
    return picture


def draw_frame(source: ImageSource, findings: Sequence[Found], caption: str, longest: int) -> Image.Image:
    """The frame at its own size, unless a side is over `longest`, with the caption in its corner."""
    picture, zoom = fit(source, min(max(source.size), longest))
    _draw_findings(picture, findings, zoom)
    _tag(picture, caption, 0, 0, INK)
    return picture


def _draw_findings(picture: Image.Image, findings: Sequence[Found], zoom: float) -> None:
    for label, score, _, _, box in reversed(findings):  # The strongest lies on top.
        x0, y0, x1, y1 = (zoom * side for side in box)
        ImageDraw.Draw(picture).rectangle((x0 - MARGIN, y0 - MARGIN, x1 + MARGIN, y1 + MARGIN), outline=NOW, width=2)
        _tag(picture, f"{label} {score:.0%}", x0 - MARGIN, y1 + MARGIN, NOW)


def _tag(picture: Image.Image, text: str, x: float, y: float, colour: str) -> None:
    """White text on a colour, with its top left as near (x, y) as keeps it in the picture."""
    letters, font = typeset(text)
    _, _, right, bottom = font.getbbox(letters)
    width, height = right + 2 * MARGIN, bottom + 2 * MARGIN
    x, y = max(min(x, picture.width - width), 0), max(min(y, picture.height - height), 0)
    draw = ImageDraw.Draw(picture)
    draw.rectangle((x, y, x + width, y + height), colour)
    draw.text((x + MARGIN, y + MARGIN), letters, "white", font)
