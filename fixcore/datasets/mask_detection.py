"""Telling masks from photos. A mask is named after a photo, is marked by its name or folder, and has flat regions."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from fixcore.datasets.path_matching import ImageIndex
from fixcore.datasets.readers.sidecars import MARKER, OWN_FOLDER

_JPEG = ("jpg", "jpeg")
_SAMPLES = 8  # The files that are looked into, of those in a folder that are named alike.
_LONGEST_MARKER = 24  # In letters. Searching only so far back is faster.
_SAMPLED_SIDE = 256  # In pixels.
_FEW_VALUES, _FLAT_SHARE = 8, 0.8  # A mask has at most so many values, or over this share of pixels equal the next.


def find_masks(folder: Path, images: Sequence[str]) -> set[str]:
    """Those of a folder's images that are not photos."""
    # In VOC's layout the photos are in JPEGImages, and beside it are only masks and previews.
    voc = tuple({image.partition("JPEGImages/")[0] for image in images if "/JPEGImages/" in f"/{image}"})
    masks = {image for image in images if image.startswith(voc) and "JPEGImages/" not in image}

    jpegs = {stem for stem, _, suffix in (image.rpartition(".") for image in images) if suffix.lower() in _JPEG}
    marked_folders = {parent: _is_for_masks(parent) for parent in {image.rpartition("/")[0] for image in images}}
    alike, photos = defaultdict(list), {}
    for image in images:
        stem, _, suffix = image.rpartition(".")
        parent, marked = image.rpartition("/")[0], bool(MARKER.search(stem[-_LONGEST_MARKER:]))
        if marked or marked_folders[parent] or (stem in jpegs and suffix.lower() not in _JPEG):
            alike[parent, suffix, marked].append(image)
        elif image not in masks:
            photos[image] = ""

    index = ImageIndex(folder, photos)
    for group in alike.values():
        if any(_has_photo(image, index) for image in group):
            sample = group[:: math.ceil(len(group) / _SAMPLES)]
            if sum(_is_flat(folder / image) for image in sample) > len(sample) / 2:
                masks.update(group)
    return masks


def is_named_as_mask(file: Path) -> bool:
    return bool(MARKER.search(file.stem)) or _is_for_masks("/".join(file.parts[-4:-1]))


def _is_for_masks(folder: str) -> bool:
    return any(map(OWN_FOLDER.search, folder.split("/")))


def _has_photo(mask: str, index: ImageIndex) -> bool:
    """Whether a photo has the mask's name. Several photos of that name suggest a class called labels/ instead."""
    *folders, name = mask.rpartition(".")[0].split("/")
    if MARKER.search(name):
        return bool(index.ending_in(MARKER.sub("", name)))
    parts = [*(OWN_FOLDER.sub("", folder) for folder in folders), name]
    return any(len(index.ending_in("/".join(parts[cut:]))) == 1 for cut in range(len(parts)))


def _is_flat(file: Path) -> bool:
    """Whether it has just a few values, or nearly every pixel is close to its neighbour, as in a mask saved as JPEG."""
    try:
        with Image.open(file) as image:
            size = min(image.width, _SAMPLED_SIDE), min(image.height, _SAMPLED_SIDE)
            pixels = np.asarray(image.resize(size, Image.Resampling.NEAREST))
    except Exception:  # Whoever reads it as a photo will say what is wrong with it.
        return False
    return len(np.unique(pixels)) <= _FEW_VALUES or np.mean(pixels[:, 1:] == pixels[:, :-1]) > _FLAT_SHARE
