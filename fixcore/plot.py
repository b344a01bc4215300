"""An episode as a picture."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from fixcore._utils.text import plain
from fixcore.config import Config
from fixcore.io.decode import Pixels, to_uint8
from fixcore.kernels import _native

PANEL, GAP, LINE, BARS = 200, 12, 22, 3
INK, MUTED, UNSEEN, TRACK = "#1f2328", "#8c959f", "#46505c", "#eaeef2"
NOW, BEFORE, MOVE, BEST = "#ff3b30", "#ffb020", "#2fd05f", "#1f6feb"

Box = tuple[float, float, float, float]


def draw_episode(
    pixels: Pixels, fixations: NDArray[np.float32], beliefs: NDArray[np.float32], config: Config
) -> Image.Image:
    """After figure 9 of the thesis: for each fixation, the path so far, the parts seen and the likeliest classes."""
    picture, zoom = _fit(pixels)
    side = config.size << config.scales - 1
    # Far-off windows are brought just near enough to draw.
    corners = np.floor(fixations.astype(np.float64) - (side - 1) / 2).clip(-1e4 / zoom, 1e4 / zoom)
    boxes: list[Box] = [(x * zoom, y * zoom, (x + side) * zoom, (y + side) * zoom) for x, y in corners.tolist()]

    rows = [GAP + LINE, GAP + LINE + picture.height + GAP, GAP + LINE + 2 * (picture.height + GAP)]
    height = rows[2] + min(BARS, len(config.classes)) * LINE + GAP
    sheet = Image.new("RGB", (GAP + len(boxes) * (PANEL + GAP), height), "white")
    draw = ImageDraw.Draw(sheet)
    draw.font = ImageFont.load_default(14)
    for step, belief in enumerate(beliefs):
        left = GAP + step * (PANEL + GAP)
        inset = left + (PANEL - picture.width) // 2
        draw.text((left, GAP), f"Fixation {step + 1}", INK)
        sheet.paste(_path(picture, boxes, step), (inset, rows[0]))
        sheet.paste(_seen(picture, boxes[: step + 1]), (inset, rows[1]))
        _bars(draw, left, rows[2], belief, config.classes)
    return sheet


def draw_retina(pixels: Pixels, fixations: NDArray[np.float32], config: Config, right: bool | None) -> Image.Image:
    """After the figures of RAM's supplement: the path from a dot to a ring, then each glimpse from its scales."""
    picture, zoom = _fit(pixels)
    draw, colour = ImageDraw.Draw(picture), {True: MOVE, False: NOW, None: BEFORE}[right]
    path = [(x, y) for x, y in (fixations.astype(np.float64) * zoom).clip(-1e4, 1e4).tolist()]
    draw.line(path, colour, width=2)
    for (x, y), radius, fill in ((path[0], 4, colour), (path[-1], 7, None)):
        draw.ellipse((x - radius, y - radius, x + radius, y + radius), fill, colour, width=2)

    sheet = Image.new("RGB", (GAP + (1 + len(path)) * (PANEL + GAP), PANEL + 2 * GAP), "white")
    sheet.paste(picture, (GAP + (PANEL - picture.width) // 2, GAP + (PANEL - picture.height) // 2))
    for step, scales in enumerate(_native.crop(pixels[None], fixations[None], config.size, config.scales)[0]):
        for shrink, patch in enumerate(scales[::-1]):  # The finer ones go on top.
            side = max(1, PANEL >> shrink)
            corner = GAP + (PANEL - side) // 2
            patch = _picture(patch.transpose(1, 2, 0)).resize((side, side), Image.Resampling.NEAREST)
            sheet.paste(patch, (corner + (1 + step) * (PANEL + GAP), corner))
    return sheet


def stack(rows: list[tuple[str, Image.Image]]) -> Image.Image:
    """Figures one above the other, each under its caption."""
    width = max([3 * PANEL, *(figure.width for _, figure in rows)])
    sheet, top = Image.new("RGB", (width, GAP + sum(LINE + figure.height for _, figure in rows)), "white"), GAP
    for caption, figure in rows:
        sheet.paste(figure, (0, top + LINE - GAP // 2))
        ImageDraw.Draw(sheet).text((GAP, top), plain(caption), INK, ImageFont.load_default(14))
        top += LINE + figure.height
    return sheet


def _picture(pixels: Pixels) -> Image.Image:
    pixels = to_uint8(pixels)
    return Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0]).convert("RGB")


def _fit(pixels: Pixels) -> tuple[Image.Image, float]:
    """The image at the size of a panel, and the panel's pixels for each of its own."""
    height, width, _ = pixels.shape
    zoom = PANEL / max(height, width)
    skip = max(1, int(0.25 / zoom))  # A huge array is sampled, not read.
    picture = _picture(pixels[::skip, ::skip])
    size = (max(1, round(width * zoom)), max(1, round(height * zoom)))
    return picture.resize(size, Image.Resampling.NEAREST if zoom >= 1 else Image.Resampling.BOX), zoom


def _path(picture: Image.Image, boxes: list[Box], step: int) -> Image.Image:
    panel = picture.copy()
    draw = ImageDraw.Draw(panel)
    centers = [complex(x0 + x1, y0 + y1) / 2 for x0, y0, x1, y1 in boxes]
    draw.line([(z.real, z.imag) for z in centers[: step + 1]], BEFORE, width=2)
    for box in boxes[:step]:
        draw.rectangle(box, outline=BEFORE)
    x0, y0, x1, y1 = boxes[step]
    draw.rectangle((x0 - 1, y0 - 1, x1 + 1, y1 + 1), outline=NOW, width=2)
    if step + 1 < len(boxes) and (move := centers[step + 1] - centers[step]):
        tip, back = centers[step + 1], -9 * move / abs(move)
        draw.line([(z.real, z.imag) for z in (centers[step], tip + back / 2)], MOVE, width=3)
        draw.polygon([(z.real, z.imag) for z in (tip, tip + back * (1 + 0.6j), tip + back * (1 - 0.6j))], MOVE)
    return panel


def _seen(picture: Image.Image, boxes: list[Box]) -> Image.Image:
    mask = Image.new("1", picture.size)
    for x0, y0, x1, y1 in boxes:
        ImageDraw.Draw(mask).rectangle((x0, y0, max(x0, x1 - 1), max(y0, y1 - 1)), fill=1)
    return Image.composite(picture, Image.new("RGB", picture.size, UNSEEN), mask)


def _bars(
    draw: ImageDraw.ImageDraw, left: int, top: int, belief: NDArray[np.float32], classes: tuple[str, ...]
) -> None:
    best = np.argsort(-belief, kind="stable")[:BARS]
    names = [plain(" ".join(classes[index].split())) for index in best]
    names = [name if len(name) <= 10 else name[:8] + "..." for name in names]
    begin, end = left + 8 + min(100, max(map(draw.textlength, names))), left + PANEL - 46
    for rank, (index, name) in enumerate(zip(best, names, strict=True)):
        y = top + rank * LINE
        draw.text((left, y), name, INK)
        draw.rectangle((begin, y + 3, end, y + 15), TRACK)
        draw.rectangle((begin, y + 3, begin + (end - begin) * float(belief[index]), y + 15), MUTED if rank else BEST)
        draw.text((end + 6, y), f"{belief[index]:.0%}", INK)
