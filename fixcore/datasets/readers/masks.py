"""Masks, which give a box around each connected region of one value."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from fixcore._utils.text import progress, read_text
from fixcore.datasets.manifest import Box
from fixcore.datasets.readers.sidecars import MARKER, NearestLegend, sidecar_records
from fixcore.datasets.readers.table import read_table
from fixcore.datasets.records import RecordSet, reading
from fixcore.errors import FixcoreError, require

Values = NDArray[np.int32]  # (H, W) numbers, or colours as 0xRRGGBB.

_LEGENDS = ("labelmap.txt", "_classes.csv", "class_names.txt")  # CVAT's, Roboflow's and labelme's.
_VOID_INDEX, _VOID_COLOUR = 255, 0xE0E0C0  # Pascal VOC's "do not care".
_JPEG_NOISE = 32  # In grey levels.
_SAMPLES = 64  # The masks whose borders show the background's value.
_BORDER_SHARE = 0.9  # How much of those borders a value other than 0 must fill to be the background.


class Legend(NamedTuple):
    classes: dict[int, str]
    by_colour: bool = False


def read_masks(root: Path, files: Sequence[Path]) -> RecordSet:
    require("reading masks", scipy="train")
    legends, source = NearestLegend(root, _LEGENDS, _read_legend), RecordSet("masks", [], list(files))
    background = 0 if legends.of(files[0]) else _background_value(files)
    if background:
        source.notes.append(f"The masks' background is {background:#x}, which fills their borders.")
    for file, record in zip(progress(files, "Reading masks"), sidecar_records(root, files, MARKER), strict=True):
        legend, boxes = legends.of(file), []
        with reading(file):
            values = _read_values(file, bool(legend and legend.by_colour), None if legend else background)
            for value in np.unique(values).tolist():
                if (label := _label(value, legend, background)) is not None:
                    size = values.shape[::-1]
                    boxes += [Box(*corners, label, size, record.where) for corners in _regions(values == value)]
        source.records.append(record._replace(boxes=boxes))
    source.files += legends.files
    source.omits_empty = all(record.boxes for record in source.records)
    return source


def _read_legend(file: Path) -> Legend:
    if file.suffix == ".csv":
        return Legend({int(value): name for value, name, *_ in read_table(file, ["pixel value"]).rows.values()})
    if file.name == "class_names.txt":
        return Legend(dict(enumerate(line.strip() for line in read_text(file).splitlines())))
    lines = re.findall(r"^([^#\n].*?):(\d+), *(\d+), *(\d+)", read_text(file), re.MULTILINE)
    classes = {int(red) << 16 | int(green) << 8 | int(blue): name.strip() for name, red, green, blue in lines}
    return Legend(classes, by_colour=True)


def _label(value: int, legend: Legend | None, background: int) -> str | None:
    """The class of a value, "" if it has no name, or None if it is no object."""
    if legend is None:
        return None if value in (background, _VOID_COLOUR) else ""
    if value not in legend.classes and value not in (0, _VOID_INDEX, _VOID_COLOUR):
        raise FixcoreError(f"the legend of the masks has no class for its value {value:#x}")
    name = legend.classes.get(value, "background")
    return None if name.strip("_").lower() in ("background", "ignore", "ignored") else name


def _background_value(files: Sequence[Path]) -> int:
    """The background's value: 0, unless another value fills nearly all of the masks' borders, or no mask has a 0."""
    border, has_zero = Counter[int](), False
    for file in files[:: math.ceil(len(files) / _SAMPLES)]:
        with reading(file):
            values = _read_values(file, by_colour=False, background=None)
        border.update(np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]]).tolist())
        has_zero |= not values.all()
    value, count = border.most_common(1)[0]
    return value if count > _BORDER_SHARE * border.total() or not has_zero else 0


def _read_values(file: Path, by_colour: bool, background: int | None) -> Values:
    """A mask's values. Given the `background`, one with soft edges is thresholded at half its contrast."""
    with Image.open(file) as opened:
        lossy, image = opened.format == "JPEG", ImageOps.exif_transpose(opened)
    if image.mode == "P" and not by_colour:
        values = np.asarray(image, np.int32)
        void = (image.getpalette() or [])[3 * _VOID_INDEX :] == list(_VOID_COLOUR.to_bytes(3))
        return np.where(values == _VOID_INDEX, _VOID_COLOUR, values) if void else values
    if image.mode.startswith(("I", "F")):
        return np.asarray(image).astype(np.int32)
    pixels = np.asarray(image.convert("RGBA"), np.int32)
    pixels = pixels[..., :3] * (pixels[..., 3:] > 0)
    grey = not by_colour and bool((pixels == pixels[..., :1]).all())
    values = pixels[..., 0] if grey else pixels[..., 0] << 16 | pixels[..., 1] << 8 | pixels[..., 2]
    if background is None or not (lossy or _has_soft_edges(values)):
        return values
    contrast = abs(pixels - (list(background.to_bytes(3)) if background > 255 else background)).max(axis=2)
    return np.where(contrast > max(contrast.max() / 2, _JPEG_NOISE), background + 1, background)


def _has_soft_edges(values: Values) -> bool:
    """Whether most of its values are only steps between others, and fill no square of four pixels."""
    corner = values[1:, 1:]
    filled = (corner == values[:-1, 1:]) & (corner == values[1:, :-1]) & (corner == values[:-1, :-1])
    return len(np.unique(values)) > max(8, 2 * len(np.unique(corner[filled])))


def _regions(mask: NDArray[np.bool_]) -> list[tuple[int, int, int, int]]:
    from scipy import ndimage

    rows, columns = (np.flatnonzero(mask.any(axis)).tolist() for axis in (1, 0))
    top, left = rows[0], columns[0]
    regions, _ = ndimage.label(mask[top : rows[-1] + 1, left : columns[-1] + 1], np.ones((3, 3)))
    return [(left + x.start, top + y.start, left + x.stop, top + y.stop) for y, x in ndimage.find_objects(regions)]
