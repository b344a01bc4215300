"""A user's labelled images, from a folder, arrays or a dataset. Each is checked once, before training starts."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import StackDataset

from fixcore._utils.text import progress, say
from fixcore.errors import FixcoreError, UsageError, describe
from fixcore.io.dataset import Box, Example, read_dataset
from fixcore.io.decode import Pixels, check_floats, load_image, to_uint8, white_level
from fixcore.kernels._native import brightness

CACHE_BYTES = 2**31  # Images beyond this are decoded each time that they are drawn.

Report = Callable[[str], None]


class Sample:
    def __init__(self, id: str, labels: tuple[str, ...], boxes: tuple[Box, ...], read: Callable[[], Any]) -> None:
        """The `id` is a path, or a number in a dataset. `read` gives the image."""
        self.id, self.labels, self.boxes, self.read = id, labels, boxes, read
        self.cached: Pixels | None = _decode(read())
        pixels, white = self.cached, white_level(self.cached)
        height, width, channels = pixels.shape
        self.size, self.brightness = (width, height), brightness(pixels)
        self.coloured = channels == 3 and abs(np.diff(pixels[::2, ::2].astype(np.int32))).max() > white / 64
        dots = pixels[height // 16 :: height // 8 + 1, width // 16 :: width // 8 + 1]
        self.dots: NDArray[np.float64] = dots.reshape(-1, channels) / white  # A few of its pixels, from 0 to 1.

    def pixels(self) -> Pixels:
        """uint8, or uint16 if that is what it was."""
        return _decode(self.read()) if self.cached is None else self.cached


@dataclass
class ImageDataset:
    train: list[Sample]  # Each class in file order.
    val: list[Sample]
    classes: tuple[str, ...]
    folder: Path | None


def open_dataset(data: Any, report: Report = say, annotations: Path | None = None) -> ImageDataset:
    """`data` is a folder, a pair of images and labels, or a sequence of (image, label) such as a torch Dataset."""
    if isinstance(data, Path):
        found = read_dataset(data, annotations=annotations, report=report)
        train, val = (list(_files(split, report)) for split in (found.train, found.val))
    elif annotations:
        raise UsageError("boxes need a folder of images")
    else:
        train, val = list(_items(data)), []
    counts, place = (
        Counter(label for sample in train for label in sample.labels),
        data if isinstance(data, Path) else "the data",
    )
    classes = sorted(counts)
    if all(name.isascii() and name.isdigit() for name in classes):
        classes.sort(key=int)
    if set(classes) <= set(own := list(map(str, getattr(data, "classes", [])))):
        classes.sort(key=own.index)
    if len(classes) < 2:
        has = f"only the class {classes[0]!r}" if classes else "no images that can be read"
        raise FixcoreError(f"{place} has {has}: training needs two or more classes, as in cats/1.jpg and dogs/2.jpg")
    if lone := [name for name in classes if counts[name] < 2]:
        raise FixcoreError(f"class {lone[0]!r} in {place} has one image, and one must be held out")
    if strangers := sorted({label for sample in val for label in sample.labels} - set(classes)):
        raise FixcoreError(f"in {place}, val has classes that train lacks: {', '.join(map(repr, strangers))}")
    if annotations and not any(sample.boxes for sample in train):
        raise FixcoreError(f"{annotations} has no box for any training image")
    return ImageDataset(train, val, tuple(classes), data if isinstance(data, Path) else None)


def _files(examples: list[Example], report: Report) -> Iterator[Sample]:
    room = CACHE_BYTES
    for example in progress(examples, "Checking"):
        try:
            sample = Sample(str(example.path), example.labels, example.boxes, example.path.absolute)
        except FixcoreError as error:
            report(f"Left out: {error}")
            continue
        if (room := room - sample.pixels().nbytes) < 0:
            sample.cached = None
        yield sample


def _items(data: Any) -> Iterator[Sample]:
    if isinstance(data, tuple) and len(data) == 2 and all(hasattr(part, "__len__") for part in data):
        if len(data[0]) != len(data[1]):
            raise UsageError(f"there are {len(data[0])} images and {len(data[1])} labels")
        data = StackDataset(*data)
    if not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        kinds = "a folder, (images, labels), or a dataset that has a length"
        raise UsageError(f"the images to train on must be {kinds}, not {type(data).__name__}")
    for i in progress(range(len(data)), "Checking"):
        try:
            if not (isinstance(item := data[i], tuple | list) and len(item) == 2):
                raise FixcoreError("it must be an image and a label")
            label = _class_name(item[1], getattr(data, "classes", None))
            sample = Sample(str(i), (label,), (), lambda i=i: data[i][0])  # type: ignore[misc]
        except Exception as error:  # A dataset runs code of its own.
            raise FixcoreError(f"item {i} of the data: {describe(error)}") from error
        sample.cached = None  # Arrays are in memory or mapped already, and a dataset may augment on each read.
        yield sample


def _decode(source: Any) -> Pixels:
    pixels = load_image(source)
    if pixels.dtype.kind == "f":
        check_floats(pixels)
        pixels = to_uint8(pixels)
    return np.require(pixels, requirements=["C", "W"])  # As torch needs them.


def _class_name(label: Any, names: Sequence[Any] | None) -> str:
    value = np.asarray(label)
    if value.size != 1 or value.dtype.kind not in "Uiub":
        raise FixcoreError(f"a label must be a string or a whole number, not {label!r}")
    plain = value.item()
    return str(names[plain] if names is not None and isinstance(plain, int) and 0 <= plain < len(names) else plain)
