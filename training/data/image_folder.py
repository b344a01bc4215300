"""A user's labelled images, from a folder, arrays or a dataset. Each is checked once, before training starts."""

import math
import random
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import StackDataset

from fixcore._utils.parallel import ordered_map
from fixcore.datasets import Manifest, Options, copies, read_manifest, summary
from fixcore.datasets.labelling import BACKGROUND
from fixcore.datasets.manifest import in_class_order
from fixcore.datasets.opening import Opened, after_opening, same_look
from fixcore.errors import FixcoreError, UsageError, describe
from fixcore.io.sources import ArraySource
from fixcore.training.clock import Clock
from fixcore.training.data import splits
from fixcore.training.data.batch import Batch, LazySet
from fixcore.training.data.sample import SOURCE_BYTES, THUMBNAIL_BYTES, Cache, Sample

PIXELS_AT_ONCE = 2.5e7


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

    @property
    def gains_background(self) -> bool:
        """Whether boxes locate every class, so that a model can learn a background from what lies outside them."""
        boxed = {name for sample in self.train for name in sample.boxed_labels}
        return boxed >= set(self.classes) and not self.background and BACKGROUND not in self.classes

    def encode(self, samples: Iterable[Sample]) -> Tensor:
        return self.encode_labels([sample.labels for sample in samples])

    def encode_labels(self, labels: Sequence[tuple[str, ...]]) -> Tensor:
        """(N,) indices or, where an image may have several labels, (N, classes) of 0 and 1."""
        if self.multilabel:
            return torch.tensor([[float(name in own) for name in self.classes] for own in labels])
        index = {name: i for i, name in enumerate(self.classes)}
        return torch.tensor([index[own[0]] for own in labels], dtype=torch.int64)

    def freeze(self) -> None:
        """Make a dataset's random transforms give each item the same result at every read."""
        if not self.folder:
            for sample in self.samples:
                sample.read = partial(_read_seeded, sample.read, int(sample.id))

    def fixed_set(self, samples: Sequence[Sample]) -> LazySet:
        """These images as they are, to measure a model on."""
        labels = self.encode(samples)
        threads = torch.get_num_threads() if self.folder else 1  # A user's dataset may not be safe in threads.

        def select(rows: slice) -> Batch:
            sources = list(ordered_map(Sample.source_if_readable, samples[rows], threads))
            kept = torch.tensor([source is not None for source in sources])
            found = [source for source in sources if source is not None]
            images = [one.pixels.transpose(2, 0, 1) if isinstance(one, ArraySource) else one for one in found]
            return Batch.plain(images, labels[rows][kept], torch.full((len(images), 1, 2), torch.nan))

        return LazySet(labels, select, images_at_once(samples, 64))


def _read_seeded(read: Callable[[], Any], seed: int) -> Any:
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            random.seed(seed)
            np.random.seed(seed)
            torch.default_generator.manual_seed(seed)
            return read()
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def images_at_once(samples: Sequence[Sample], most: int) -> int:
    """As many as fit in PIXELS_AT_ONCE, going by the larger ones."""
    return int(np.clip(PIXELS_AT_ONCE // np.percentile([math.prod(sample.size) for sample in samples], 90), 4, most))


def open_dataset(
    data: Any, clock: Clock | None = None, options: Options | None = None, *, held_out: Collection[str] = ()
) -> ImageDataset:
    """`data` is a folder, a pair of images and labels, or a sequence of (image, label) such as a torch Dataset.

    A resumed run gives the ids that it has `held_out`, so that it never comes to validate on what it learned from.
    """
    options, clock = options or Options(), clock or Clock()
    report = clock.report
    if folder := data if isinstance(data, Path) else None:
        manifest = read_manifest(folder, options)
        for line in summary.describe(manifest):
            report(line)
        manifest, samples, val = _read_files(manifest, clock)
        if any(row.boxes for row in manifest.rows) and not any(sample.boxes for sample in samples):
            raise FixcoreError(f"{options.annotations or folder} has no box for any training image")
        background, same = manifest.background, manifest.copies
    elif options != Options(background=options.background):
        raise UsageError("labels, annotations and the other data flags but background need a folder of images")
    else:
        samples, val = _read_items(data, clock), []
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


def _read_files(manifest: Manifest, clock: Clock) -> tuple[Manifest, list[Sample], list[Sample]]:
    """The manifest of the images that were read, and their samples: those of train, and those of val."""
    rows, caches = manifest.split("train") + manifest.split("val"), (Cache(SOURCE_BYTES), Cache(THUMBNAIL_BYTES))

    def read(i: int) -> Sample | FixcoreError:
        try:
            return Sample(manifest.name(rows[i]), rows[i].labels, (), rows[i].path.absolute, caches)
        except FixcoreError as error:
            return error

    results = ordered_map(read, range(len(rows)), torch.get_num_threads())
    found = dict(enumerate(clock.track(results, "Reading the images", len(rows))))
    samples = {rows[i].path: one for i, one in found.items() if isinstance(one, Sample)}
    errors = {rows[i].path: one for i, one in found.items() if isinstance(one, FixcoreError)}
    opened = after_opening(
        manifest, errors | {path: Opened(one.size, one.fingerprint) for path, one in samples.items()}
    )

    for name, reason in opened.left_out.items():
        if name not in manifest.left_out:
            clock.report(f"Left out: {name}: {reason}.")
    said = summary.describe_copies(manifest) + manifest.notes
    for line in summary.describe_copies(opened) + opened.notes:
        if line not in said:
            clock.report(line)
    for row in opened.rows:
        samples[row.path].boxes, samples[row.path].group = row.boxes, row.group
    train, val = ([samples[row.path] for row in opened.split(split)] for split in ("train", "val"))
    return opened, train, val


def _read_items(data: Any, clock: Clock) -> list[Sample]:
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

    return list(clock.track(map(read, range(len(data))), "Reading the images", len(data)))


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
