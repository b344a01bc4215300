"""A user's labelled images, from a folder, arrays or a dataset. Each is checked once, before training starts."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import StackDataset

from fixcore._utils.parallel import ordered_map
from fixcore._utils.text import say
from fixcore.datasets import Manifest, Options, Row, copies, read_manifest, summary
from fixcore.datasets.manifest import in_class_order
from fixcore.datasets.opening import Opened, after_opening, same_look
from fixcore.errors import FixcoreError, UsageError, describe
from fixcore.training import distributed
from fixcore.training.clock import Clock
from fixcore.training.data import splits
from fixcore.training.data.sample import SOURCE_BYTES, THUMBNAIL_BYTES, Cache, Sample

T = TypeVar("T")
Report = Callable[[str], None]

READING_SHARE = 0.2  # Of a time limit. The images that it leaves unread are left out.
ALWAYS_READ = 200


@dataclass
class ImageDataset:
    samples: list[Sample]  # `train` and `held_out` together, in file order.
    train: list[Sample]
    held_out: list[Sample]  # Every prefix mixes the classes.
    val: list[Sample]  # Only to report on.
    classes: tuple[str, ...]
    background: str
    folder: Path | None

    @cached_property
    def multilabel(self) -> bool:
        return any(len(sample.labels) > 1 for sample in self.samples)

    def encode(self, samples: Iterable[Sample]) -> Tensor:
        return self.encode_labels([sample.labels for sample in samples])

    def encode_labels(self, labels: Sequence[tuple[str, ...]]) -> Tensor:
        """(N,) indices or, where an image may have several labels, (N, classes) of 0 and 1."""
        if self.multilabel:
            return torch.tensor([[float(name in own) for name in self.classes] for own in labels])
        index = {name: i for i, name in enumerate(self.classes)}
        return torch.tensor([index[own[0]] for own in labels], dtype=torch.int64)


def open_dataset(
    data: Any,
    report: Report = say,
    options: Options | None = None,
    *,
    held_out: Collection[str] = (),
    used: Collection[str] = (),
    clock: Clock | None = None,
) -> ImageDataset:
    """`data` is a folder, a pair of images and labels, or a sequence of (image, label) such as a torch Dataset.

    A resumed run gives the ids that it has `held_out`, so that it never comes to validate on what it learned from.
    It also gives all that it has `used`, which are read again however little time is left.
    """
    options, clock = options or Options(), clock or Clock()
    if folder := data if isinstance(data, Path) else None:
        manifest = read_manifest(folder, options)
        for line in summary.describe(manifest):
            report(line)
        manifest, samples, val = _read_files(manifest, used, clock, report)
        if any(row.boxes for row in manifest.rows) and not any(sample.boxes for sample in samples):
            raise FixcoreError(f"{options.annotations or folder} has no box for any training image")
        background, same = manifest.background, manifest.copies
    elif options != Options(background=options.background):
        raise UsageError("labels, annotations and the other data flags but background need a folder of images")
    else:
        samples, val = _read_items(data, len(used), clock, report), []
        background, fingerprints = options.background or "", {one.id: one.fingerprint for one in samples}
        same = copies.same_pixels(fingerprints) + same_look(fingerprints, {one.id: one.labels for one in samples})

    classes = _classes(samples, val, str(folder or "the data"), list(map(str, getattr(data, "classes", []))))
    if background and background not in classes:
        if background != "none":
            raise UsageError(f"the background {background!r} is not one of the classes {', '.join(classes)}")
        background = ""
    train, held = splits.hold_out_with_copies(samples, classes, same, held_out, report)
    return ImageDataset(samples, train, held, val, classes, background, folder)


def _classes(samples: list[Sample], val: list[Sample], place: str, order: list[str]) -> tuple[str, ...]:
    counts = Counter(label for sample in samples for label in sample.labels)
    classes = list(in_class_order(counts))
    if set(classes) <= set(order):
        classes.sort(key=order.index)
    if len(classes) < 2:
        has = f"only the class {classes[0]!r}" if classes else "no images that can be read"
        raise FixcoreError(f"{place} has {has}: training needs two or more classes, as in cats/1.jpg and dogs/2.jpg")
    if lone := [name for name in classes if counts[name] < 2]:
        raise FixcoreError(f"class {lone[0]!r} in {place} has one image, and one must be held out")
    if strangers := sorted({label for sample in val for label in sample.labels} - set(classes)):
        raise FixcoreError(f"in {place}, val has classes that train lacks: {', '.join(map(repr, strangers))}")
    return tuple(classes)


def _read_files(
    manifest: Manifest, used: Collection[str], clock: Clock, report: Report
) -> tuple[Manifest, list[Sample], list[Sample]]:
    """The manifest of the images that were read, and their samples: those of train, and those of val."""
    rows, caches = manifest.split("train") + manifest.split("val"), (Cache(SOURCE_BYTES), Cache(THUMBNAIL_BYTES))

    def read(i: int) -> Sample | FixcoreError:
        try:
            return Sample(manifest.name(rows[i]), rows[i].labels, (), rows[i].path.absolute, caches)
        except FixcoreError as error:
            return error

    # Whenever the reading ends, it has the first and the last image of every kind, and a fair sample of the rest.
    needed = _first_and_last_of_each_kind(rows) | {i for i, row in enumerate(rows) if manifest.name(row) in used}
    order = sorted(np.random.default_rng(0).permutation(len(rows)).tolist(), key=lambda i: i not in needed)
    found = _read_in_time(read, order, len(needed), torch.get_num_threads(), clock, report)
    samples = {rows[i].path: one for i, one in found.items() if isinstance(one, Sample)}
    errors = {rows[i].path: one for i, one in found.items() if isinstance(one, FixcoreError)}
    opened = after_opening(
        manifest, errors | {path: Opened(one.size, one.fingerprint) for path, one in samples.items()}
    )

    for name, reason in opened.left_out.items():
        if name not in manifest.left_out:
            report(f"Left out: {name}: {reason}.")
    said = summary.describe_copies(manifest) + manifest.notes
    for line in summary.describe_copies(opened) + opened.notes:
        if line not in said:
            report(line)
    for row in opened.rows:
        samples[row.path].boxes, samples[row.path].group = row.boxes, row.group
    train, val = ([samples[row.path] for row in opened.split(split)] for split in ("train", "val"))
    return opened, train, val


def _first_and_last_of_each_kind(rows: Sequence[Row]) -> set[int]:
    first, last = dict[object, int](), dict[object, int]()
    for i, row in enumerate(rows):
        first.setdefault((row.split, row.labels), i)
        last[row.split, row.labels] = i
    return {*first.values(), *last.values()}


def _read_items(data: Any, least: int, clock: Clock, report: Report) -> list[Sample]:
    caches = Cache(0), Cache(0)  # A dataset may augment on each read.
    if isinstance(data, tuple) and len(data) == 2 and all(hasattr(part, "__len__") for part in data):
        if len(data[0]) != len(data[1]):
            raise UsageError(f"there are {len(data[0])} images and {len(data[1])} labels")
        data, caches = StackDataset(*data), (Cache(0), Cache(THUMBNAIL_BYTES))
    if not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        kinds = "a folder, (images, labels), or a dataset that has a length"
        raise UsageError(f"the images to train on must be {kinds}, not {type(data).__name__}")

    def read(i: int) -> Sample:
        try:
            if not (isinstance(item := data[i], tuple | list) and len(item) == 2):
                raise FixcoreError("it must be an image and a label")
            unread = [item[0]]  # So that the first look reads the item only once.
            labels = _class_names(item[1], getattr(data, "classes", None))
            return Sample(str(i), labels, (), lambda: unread.pop() if unread else data[i][0], caches)
        except Exception as error:  # A dataset runs code of its own.
            raise FixcoreError(f"item {i} of the data: {describe(error)}") from error

    order = np.random.default_rng(0).permutation(len(data)).tolist() if clock.minutes else list(range(len(data)))
    return list(_read_in_time(read, order, least, 1, clock, report).values())  # Its code may not be safe in threads.


def _read_in_time(
    read: Callable[[int], T], order: list[int], least: int, threads: int, clock: Clock, report: Report
) -> dict[int, T]:
    """By rising index: as many of `order` as every process could read in the time, but no fewer than `least`."""
    results = ordered_map(read, order, threads)
    done = list(clock.track(results, "Reading the images", READING_SHARE, len(order), max(least, ALWAYS_READ)))
    if (count := distributed.minimum(len(done))) < len(order):
        minutes = math.ceil((clock.minutes or 0) * len(order) / count)
        report(f"Only {count:,} of {len(order):,} images were read in time, and will be used. Try --minutes {minutes}.")
    return dict(sorted(zip(order[:count], done, strict=False), key=lambda pair: pair[0]))


def _class_names(label: Any, names: Sequence[Any] | None) -> tuple[str, ...]:
    """A list, a tuple or a set of strings gives an image several labels."""
    if isinstance(label, list | tuple | set) and label and all(isinstance(name, str) for name in label):
        return tuple(sorted(set(label)))
    value = np.asarray(label)
    if value.size != 1 or value.dtype.kind not in "Uiub":
        raise FixcoreError(f"a label must be a string or a whole number, not {label!r}")
    plain = value.item()
    if names is not None and isinstance(plain, int) and 0 <= plain < len(names):
        plain = names[plain]
    return (str(plain),)
