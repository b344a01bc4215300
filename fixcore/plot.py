"""An episode as a picture. Nothing but a thumbnail and the glimpses is read from the image."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw

from fixcore._utils.fonts import typeset
from fixcore.config import Config
from fixcore.io.pixels import Pixels, to_uint8
from fixcore.io.sources import ArraySource, ImageSource, read_glimpse, read_thumbnail

PANEL, GAP, LINE = 200, 12, 22  # Pixels: a panel's side, the space around it, and the height of a line of text.
BARS = 3  # The classes whose probabilities are drawn.
FARTHEST = 1e4  # Pixels from a panel. What lies farther is drawn there, as Pillow's coordinates are limited.
INK, MUTED, UNSEEN, TRACK = "#1f2328", "#d0d7de", "#46505c", "#f3f5f7"
NOW, BEFORE, MOVE, BEST, TRUTH = "#ff3b30", "#ffb020", "#2fd05f", "#9cc4ff", "#ffee00"

Box = tuple[float, float, float, float]
Floats = NDArray[np.float32]


def draw_episode(source: ImageSource, fixations: Floats, beliefs: Floats, config: Config) -> Image.Image:
    """After figure 9 of the thesis: for each fixation, the path so far, the glimpse and the likeliest classes."""
    picture, zoom = fit(source, PANEL)
    windows = _windows(fixations, config, zoom)
    rows = np.cumsum([GAP + LINE, picture.height + GAP, PANEL + GAP, min(BARS, len(config.classes)) * LINE + GAP])
    sheet = Image.new("RGB", (GAP + len(windows) * (PANEL + GAP), int(rows[-1])), "white")
    path_top, glimpse_top, bars_top, _ = rows.tolist()
    for step, (center, belief) in enumerate(zip(fixations, beliefs, strict=True)):
        left = GAP + step * (PANEL + GAP)
        _write(sheet, left, GAP, f"Fixation {step + 1}")
        sheet.paste(_path(picture, windows, step), (left + (PANEL - picture.width) // 2, path_top))
        sheet.paste(draw_glimpse(source, center, config), (left, glimpse_top))
        _bars(sheet, left, bars_top, belief, config.classes)
    return sheet


def draw_retina(
    source: ImageSource, fixations: Floats, config: Config, right: bool | None, boxes: ArrayLike = ()
) -> Image.Image:
    """After the figures of RAM's supplement: the path from a dot to a ring, the true `boxes`, and each glimpse."""
    picture, zoom = fit(source, PANEL)
    draw, colour = ImageDraw.Draw(picture), {True: MOVE, False: NOW, None: BEFORE}[right]
    for x0, y0, x1, y1 in (np.asarray(boxes, float).reshape(-1, 4) * zoom).clip(-FARTHEST, FARTHEST).tolist():
        draw.rectangle((x0 - 1, y0 - 1, x1 + 1, y1 + 1), outline=TRUTH, width=2)
    path = [(x, y) for x, y in (fixations.astype(np.float64) * zoom).clip(-FARTHEST, FARTHEST).tolist()]
    draw.line(path, colour, width=2)
    for (x, y), radius, fill in ((path[0], 4, colour), (path[-1], 7, None)):
        draw.ellipse((x - radius, y - radius, x + radius, y + radius), fill, colour, width=2)

    sheet = Image.new("RGB", (GAP + (1 + len(path)) * (PANEL + GAP), PANEL + 2 * GAP), "white")
    sheet.paste(picture, (GAP + (PANEL - picture.width) // 2, GAP + (PANEL - picture.height) // 2))
    for step, center in enumerate(fixations, start=1):
        sheet.paste(draw_glimpse(source, center, config), (GAP + step * (PANEL + GAP), GAP))
    return sheet


def stack(rows: Sequence[tuple[str, Image.Image | None]]) -> Image.Image:
    """Lines of text, each above its figure if it has one."""
    widths = [max(_width(text) + 2 * GAP, figure.width if figure else 0) for text, figure in rows]
    heights = [LINE + (figure.height if figure else 0) for _, figure in rows]
    sheet, top = Image.new("RGB", (max(widths), GAP + sum(heights)), "white"), GAP
    for (text, figure), height in zip(rows, heights, strict=True):
        if figure:
            sheet.paste(figure, (0, top + LINE - GAP // 2))
        _write(sheet, GAP, top, text)
        top += height
    return sheet


def _write(sheet: Image.Image, x: float, y: float, text: str) -> None:
    letters, font = typeset(text)
    ImageDraw.Draw(sheet).text((x, y), letters, INK, font)


def _width(text: str) -> int:
    letters, font = typeset(text)
    return math.ceil(font.getlength(letters))


def _picture(pixels: Pixels) -> Image.Image:
    pixels = to_uint8(pixels)
    return Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0]).convert("RGB")


def fit(source: ImageSource, side: int) -> tuple[Image.Image, float]:
    """The image with this longer side, and the picture's pixels for each of its own."""
    width, height = source.size
    zoom = side / max(height, width)
    if isinstance(source, ArraySource):
        skip = max(1, int(0.25 / zoom))  # A huge array is sampled, not read.
        pixels = source.pixels[::skip, ::skip]
    else:
        pixels = read_thumbnail(source, 1 << max(0, int(-math.log2(zoom))))  # Pyramids and JPEGs have powers of 2.
    size = (max(1, round(width * zoom)), max(1, round(height * zoom)))
    return _picture(pixels).resize(size, Image.Resampling.NEAREST if zoom >= 1 else Image.Resampling.BOX), zoom


def draw_glimpse(source: ImageSource, center: Floats, config: Config) -> Image.Image:
    """Exactly the values that the model got, in its colours, with the finer scales on top of the coarser."""
    scales = read_glimpse(source, center, config).transpose(0, 2, 3, 1) @ config.colour_matrix(source.channels)
    panel = Image.new("RGB", (PANEL, PANEL))
    for shrink, patch in enumerate(scales[::-1]):
        side = max(1, PANEL >> shrink)
        panel.paste(_picture(patch).resize((side, side), Image.Resampling.NEAREST), ((PANEL - side) // 2,) * 2)
    return panel


def _windows(fixations: Floats, config: Config, zoom: float) -> list[Box]:
    """The widest scale of each glimpse, in a panel's pixels."""
    side = config.window * 2 ** (config.scales - 1)
    corners = np.floor(fixations.astype(np.float64) - (side - 1) / 2).clip(-FARTHEST / zoom, FARTHEST / zoom)
    return [(x * zoom, y * zoom, (x + side) * zoom, (y + side) * zoom) for x, y in corners.tolist()]


def _path(picture: Image.Image, windows: list[Box], step: int) -> Image.Image:
    """The image, dimmed where no glimpse has been yet, with the path so far and the next move."""
    seen = Image.new("L", picture.size, 140)
    for x0, y0, x1, y1 in windows[: step + 1]:
        ImageDraw.Draw(seen).rectangle((x0, y0, max(x0, x1 - 1), max(y0, y1 - 1)), fill=255)
    panel = Image.composite(picture, Image.new("RGB", picture.size, UNSEEN), seen)
    draw = ImageDraw.Draw(panel)
    centers = [complex(x0 + x1, y0 + y1) / 2 for x0, y0, x1, y1 in windows]
    draw.line([(z.real, z.imag) for z in centers[: step + 1]], BEFORE, width=2)
    for window in windows[:step]:
        draw.rectangle(window, outline=BEFORE)
    x0, y0, x1, y1 = windows[step]
    draw.rectangle((x0 - 1, y0 - 1, x1 + 1, y1 + 1), outline=NOW, width=2)
    if step + 1 < len(windows) and (move := centers[step + 1] - centers[step]):
        tip, back = centers[step + 1], -9 * move / abs(move)
        draw.line([(z.real, z.imag) for z in (centers[step], tip + back / 2)], MOVE, width=3)
        draw.polygon([(z.real, z.imag) for z in (tip, tip + back * (1 + 0.6j), tip + back * (1 - 0.6j))], MOVE)
    return panel


def _bars(sheet: Image.Image, left: int, top: int, belief: Floats, classes: tuple[str, ...]) -> None:
    draw = ImageDraw.Draw(sheet)
    for rank, index in enumerate(np.argsort(-belief, kind="stable")[:BARS]):
        y, share = top + rank * LINE, f"{belief[index]:.0%}"
        draw.rectangle((left, y, left + PANEL - 1, y + LINE - 4), TRACK)
        draw.rectangle((left, y, left + (PANEL - 1) * float(belief[index]), y + LINE - 4), MUTED if rank else BEST)
        _write(sheet, left + PANEL - 4 - _width(share), y + 1, share)
        _write(sheet, left + 4, y + 1, _shorten(" ".join(classes[index].split()), PANEL - 52))


def _shorten(text: str, width: int) -> str:
    """Cut out the middle, since long names often differ only at one end."""
    cuts = (f"{text[:keep]}...{text[-keep:]}" for keep in range(min(len(text) // 2, 20), 0, -1))
    return text if _width(text) <= width else next((cut for cut in cuts if _width(cut) <= width), "...")
