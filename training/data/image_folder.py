"""A user's labelled images, from a folder, arrays or a dataset. Each is checked once, before training starts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import StackDataset
from tqdm import tqdm

from fixcore._utils.text import say
from fixcore.errors import FixcoreError, UsageError, describe
from fixcore.io import folders
from fixcore.io.decode import Pixels, check_floats, load_image, to_uint8, white_level
from fixcore.kernels._native import brightness

CACHE_BYTES = 2**31  # Images beyond this are decoded each time that they are drawn.


class Box(NamedTuple):
    x0: float
    y0: float
    x1: float
    y1: float
    label: str


@dataclass
class Sample:
    id: str  # A path, or a number in a dataset.
    labels: tuple[str, ...]
    size: tuple[int, int]  # Width and height.
    coloured: bool
    brightness: float
    dots: NDArray[np.float64]  # (n, C): a few of its pixels, from 0 to 1.
    read: Callable[[], Any]
    cached: Pixels | None
    boxes: list[Box] = field(default_factory=list)

    def pixels(self) -> Pixels:
        """uint8, or uint16 if that is what it was."""
        return _decode(self.read()) if self.cached is None else self.cached


@dataclass
class ImageDataset:
    train: list[Sample]  # Each class in file order.
    val: list[Sample]
    classes: tuple[str, ...]
    unreadable: list[str]
    folder: Path | None


class _Inspector:
    def __init__(self, report: Callable[[str], None]) -> None:
        self.room, self.report = CACHE_BYTES, report
        self.unreadable: list[str] = []

    def folder(self, folder: Path) -> list[Sample]:
        found = folders.classes_in(
            folder, lambda bare: self.report(f"Left out: {bare} has no file with an image's suffix")
        )
        files = [(label, path) for label, paths in found.items() for path in paths]
        samples = []
        for label, path in tqdm(files, "Checking", unit=" images", leave=False, delay=2):
            try:
                samples.append(self.sample(str(path), label, path, path.absolute))
            except FixcoreError as error:
                self.unreadable.append(str(path))
                self.report(f"Left out: {error}")
        return samples

    def dataset(self, items: Any) -> list[Sample]:
        samples, names = [], getattr(items, "classes", None)
        for i in tqdm(range(len(items)), "Checking", unit=" images", leave=False, delay=2):
            try:
                item = items[i]
                if not (isinstance(item, tuple | list) and len(item) == 2):
                    raise FixcoreError("it must be an image and a label")
                samples.append(self.sample(str(i), _class_name(item[1], names), item[0], _reader(items, i)))
            except Exception as error:  # A dataset runs code of its own.
                raise FixcoreError(f"item {i} of the data: {describe(error)}") from error
        return samples

    def sample(self, name: str, label: str, source: Any, read: Callable[[], Any]) -> Sample:
        pixels = _decode(source)
        height, width, channels = pixels.shape
        dots = pixels[height // 16 :: height // 8 + 1, width // 16 :: width // 8 + 1].reshape(-1, channels)
        coloured = channels == 3 and abs(np.diff(pixels[::2, ::2].astype(np.int32))).max() > white_level(pixels) / 64
        # Only files are cached: arrays are in memory or mapped already, and a dataset may augment on each read.
        keep = isinstance(source, Path) and pixels.nbytes <= self.room
        self.room -= pixels.nbytes * keep
        return Sample(
            name,
            (label,),
            size=(width, height),
            coloured=bool(coloured),
            brightness=brightness(pixels),
            dots=dots / white_level(pixels),
            read=read,
            cached=pixels if keep else None,
        )


def open_dataset(data: Any, report: Callable[[str], None] = say) -> ImageDataset:
    """`data` is a folder, a pair of images and labels, or a sequence of (image, label) such as a torch Dataset."""
    inspector, val = _Inspector(report), []
    if isinstance(data, Path):
        where, val_folder = folders.splits(data)
        train, place = inspector.folder(where), str(where)
        val = inspector.folder(val_folder) if val_folder else []
    else:
        if isinstance(data, tuple) and len(data) == 2 and all(hasattr(part, "__len__") for part in data):
            if len(data[0]) != len(data[1]):
                raise UsageError(f"there are {len(data[0])} images and {len(data[1])} labels")
            data = StackDataset(*data)
        if not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
            kinds = "a folder, (images, labels), or a dataset that has a length"
            raise UsageError(f"the images to train on must be {kinds}, not {type(data).__name__}")
        train, place = inspector.dataset(data), "the data"

    names, counts = np.unique([sample.labels[0] for sample in train], return_counts=True)
    classes = names.tolist()
    if all(name.isascii() and name.isdigit() for name in classes):
        classes.sort(key=int)
    if set(classes) <= set(own := list(map(str, getattr(data, "classes", [])))):
        classes.sort(key=own.index)
    if len(classes) > 1 and {name.lower() for name in classes} <= folders.SPLITS:
        raise FixcoreError(f"{place} has no folders of classes in its {' and '.join(classes)}, as in train/cats/1.jpg")
    if len(classes) < 2:
        found = f"only the class {classes[0]!r}" if classes else "no images in folders of their class"
        raise FixcoreError(f"{place} has {found}: training needs two or more classes, as in cats/1.jpg and dogs/2.jpg")
    if counts.min() < 2:
        raise FixcoreError(f"class {str(names[counts.argmin()])!r} in {place} has one image, and one must be held out")
    if strangers := sorted({sample.labels[0] for sample in val} - set(classes)):
        raise FixcoreError(f"{val_folder} has classes that {place} lacks: {', '.join(map(repr, strangers))}")
    return ImageDataset(train, val, tuple(classes), inspector.unreadable, data if isinstance(data, Path) else None)


def _decode(source: Any) -> Pixels:
    pixels = load_image(source)
    if pixels.dtype.kind == "f":
        check_floats(pixels)
        pixels = to_uint8(pixels)
    return np.require(pixels, requirements=["C", "W"])  # As torch needs them.


def _reader(items: Any, i: int) -> Callable[[], Any]:
    return lambda: items[i][0]


def _class_name(label: Any, names: Sequence[Any] | None) -> str:
    value = np.asarray(label)
    if value.size != 1 or value.dtype.kind not in "Uiub":
        raise FixcoreError(f"a label must be a string or a whole number, not {label!r}")
    plain = value.item()
    return str(names[plain] if names is not None and isinstance(plain, int) and 0 <= plain < len(names) else plain)
