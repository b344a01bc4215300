"""Telling masks from photos, and reading the boxes in a mask."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fixcore._utils.text import read_text
from fixcore.errors import FixcoreError, require
from fixcore.io.dataset.names import split_in
from fixcore.io.dataset.records import Box, Record, number, reading
from fixcore.io.dataset.tables import LABEL, read_table

LEGENDS = ("labelmap.txt", "_classes.csv")  # CVAT's and Roboflow's.

_WORD = r"(masks?|labels?|annotations?|gt|ground[ _-]?truth|seg|segmentations?(class|object)?)"
_MARKER = re.compile(rf"[ ._-]{_WORD}$", re.IGNORECASE)  # As in 001_mask.png.
_FOLDER = re.compile(rf"(.*[ _-])?{_WORD}", re.IGNORECASE)
_LOSSLESS = (".png", ".gif", ".pbm", ".pgm", ".bmp", ".tif", ".tiff")  # The likelier to be the mask, the earlier.
_VOID = (255, 0xE0E0C0)  # Pascal VOC's "do not care", as an index and as a colour.
_SAMPLES = 8  # The files that are looked into, of those in a folder that are named alike.

Legend = dict[int, str]  # The class of each value, or of each colour as 0xRRGGBB.


def find_masks(images: Sequence[Path], folder: Path | None = None) -> set[Path]:
    """The images that are named after another one, and whose pixels are flat. `folder` may hold masks by any name."""
    homes = {parent: _mask_folder(parent, folder) for parent in {path.parent for path in images}}
    homes_of: dict[str, set[Path | None]] = {}
    ranks: dict[tuple[Path, str], int] = {}
    groups: dict[tuple[Path, str, bool], list[Path]] = {}
    for path in images:
        homes_of.setdefault(path.stem, set()).add(homes[path.parent])
        ranks[path.parent, path.stem] = max(_rank(path), ranks.get((path.parent, path.stem), 0))
        groups.setdefault((path.parent, path.suffix, bool(_MARKER.search(path.stem))), []).append(path)

    def has_photo(path: Path, marked: bool) -> bool:
        """Its name or its folder marks it, and there is an image of that name without the mark."""
        if marked:
            return _MARKER.sub("", path.stem) in homes_of
        home = homes[path.parent]
        return home is not None and any(other is None or other in home.parents for other in homes_of[path.stem])

    masks = set()
    for (parent, _, marked), group in groups.items():
        if not any(has_photo(path, marked) for path in group):  # Otherwise one whose photo is gone is a mask too.
            group = [path for path in group if _rank(path) < ranks[parent, path.stem]]
        if group and _mostly_flat(group):
            masks.update(group)
    return masks


def read_legend(file: Path) -> Legend:
    if file.suffix == ".csv":
        table = read_table(file, ("pixelvalue",))
        with reading(file):
            value, name = table.column("pixelvalue") or 0, table.column(*LABEL) or 1
            return {int(number("a pixel value", cells[value])): cells[name] for cells in table.rows.values()}
    with reading(file):
        lines = re.findall(r"^([^#\n].*?):(\d+), *(\d+), *(\d+)", read_text(file), re.MULTILINE)
    return {int(red) << 16 | int(green) << 8 | int(blue): name.strip() for name, red, green, blue in lines}


def read_mask(file: Path, root: Path, legend: Legend, by_colour: bool) -> Record:
    """A box around each connected region of one value."""
    require("reading masks", scipy="train")
    with reading(file), Image.open(file) as image:
        values = _values(image, by_colour, soft=not legend)
        boxes = []
        for value in np.unique(values[values != 0]).tolist():
            if legend and value not in legend and value not in _VOID:
                raise FixcoreError(f"the legend of the masks has no class for its value {value:#x}")
            if legend and legend.get(value, "background").strip("_").lower() == "background":
                continue
            boxes += _regions(values == value, legend.get(value, ""))
    own = file.relative_to(root).with_suffix("")
    names = [str(own.with_name(_MARKER.sub("", own.name))), str(own)]
    return Record(str(file), names, boxes, size=image.size, split=split_in(file.absolute().parts))


def _regions(mask: NDArray[np.bool_], label: str) -> list[Box]:
    from scipy import ndimage

    rows, columns = (np.flatnonzero(mask.any(axis)).tolist() for axis in (1, 0))
    top, left = rows[0], columns[0]
    regions, _ = ndimage.label(mask[top : rows[-1] + 1, left : columns[-1] + 1], np.ones((3, 3)))
    spans = ndimage.find_objects(regions)
    return [Box(left + x.start, top + y.start, left + x.stop, top + y.stop, label) for y, x in spans]


def _values(image: Image.Image, by_colour: bool, soft: bool) -> NDArray[np.integer]:
    """(H, W) values or colours. With `soft`, a mask with blurred edges is cut at half its height."""
    if soft and (image.format == "JPEG" or (image.mode in ("L", "RGB") and _is_blurred(image))):
        return (np.asarray(image.convert("L")) >= 128).astype(np.uint8)
    if len(image.getbands()) == 1 and not by_colour:
        return np.asarray(image.convert("L") if image.mode == "1" else image)
    red, green, blue, alpha = np.asarray(image.convert("RGBA")).astype(np.int32).transpose(2, 0, 1)
    grey = not by_colour and np.array_equal(red, green) and np.array_equal(red, blue)
    return (red if grey else red << 16 | green << 8 | blue) * (alpha > 0)


def _is_blurred(image: Image.Image) -> bool:
    """Whether it runs from black to white through many greys, where a mask of instances would count up from 1."""
    levels = np.flatnonzero(image.convert("L").histogram())
    return len(levels) > 8 and levels[-1] >= 250


def _mask_folder(parent: Path, given: Path | None) -> Path | None:
    """The nearest folder above a file that is for masks, by its name or because it was given as that."""
    named = (above for above in (parent, *parent.parents[:2]) if _FOLDER.fullmatch(above.name))
    return given if given and parent.is_relative_to(given) else next(named, None)


def _rank(path: Path) -> int:
    return _LOSSLESS.index(suffix) if (suffix := path.suffix.lower()) in _LOSSLESS else len(_LOSSLESS)


def _mostly_flat(files: list[Path]) -> bool:
    sample = files[:: -(-len(files) // _SAMPLES)]
    return 2 * sum(map(_is_flat, sample)) > len(sample)


def _is_flat(file: Path) -> bool:
    """Whether it has just a few values, or nearly every pixel equals its neighbour."""
    try:
        with Image.open(file) as image:
            pixels = np.asarray(image.resize((min(image.width, 256), min(image.height, 256)), Image.Resampling.NEAREST))
    except Exception:  # Whoever reads it as a photo will say what is wrong with it.
        return False
    return len(np.unique(pixels)) <= 8 or np.mean(pixels[:, 1:] == pixels[:, :-1]) > 0.9
