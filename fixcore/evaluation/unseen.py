"""Which of a manifest's images to score or calibrate on, going by a model's record of those that it learned from."""

import hashlib
import os
import warnings
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from fixcore._utils.text import counted, say
from fixcore.config import Config
from fixcore.datasets import Manifest, Row
from fixcore.datasets.boxes import in_pixels
from fixcore.datasets.copies import Fingerprint, lookalikes
from fixcore.datasets.opening import Opened, open_rows
from fixcore.errors import FixcoreError, UsageError
from fixcore.io.loading import image_size
from fixcore.modelfile import Metadata

MOST_LOOKS = 20_000  # In a model's record, of which each takes 68 bytes.
_SAMPLE_BYTES = 2**14

# A "lookalike" is probably a resized or re-encoded copy of an image that was "trained" on.
Acquaintance = Literal["trained", "held_out", "lookalike", "new"]
LEARNED = ("trained", "lookalike")
Labelled = tuple[Fingerprint, tuple[str, ...]]


def background_of(config: Config, given: str | None) -> str:
    """The background with which to score a model: its own, unless --background is given."""
    if not given:
        return config.background
    if given not in (*config.classes, "none"):
        raise UsageError(f"--background must be none or one of {', '.join(config.classes)}, not {given!r}")
    background = given if given in config.classes else ""
    if config.multilabel and background != config.background:
        raise UsageError("a model with several labels keeps the background that it was trained with")
    return background


def training_record(
    trained: Sequence[Labelled], held_out: Sequence[Fingerprint], earlier: Metadata | None = None
) -> dict[str, Any]:
    """What a model's metrics keep as "data". An update has also learned from all that the `earlier` model did."""
    before = record_of(earlier) if earlier else {}
    if "looks" not in before:  # It knows its images by their bytes alone.
        before = {"trained": [], "looks": {}}
    looks = [("|".join(labels), fingerprint.look) for fingerprint, labels in trained if fingerprint.look]
    here = set(looks)
    looks += [(labels, look) for labels, own in before["looks"].items() for look in own if (labels, look) not in here]
    by_labels = defaultdict(list)
    for labels, look in looks[:MOST_LOOKS]:
        by_labels[labels].append(look)
    return {
        "trained": list(dict.fromkeys([*(fingerprint.pixels for fingerprint, _ in trained), *before["trained"]])),
        "held_out": [fingerprint.pixels for fingerprint in held_out],
        "looks": dict(by_labels),
    }


def recognise(rows: list[Row], metadata: Metadata, threads: int = 1) -> list[Acquaintance]:
    """Whether the model trained on each image, held it out or never saw it, whatever the file is called now."""
    fingerprints = [Fingerprint("", "")] * len(rows)
    if "looks" in record_of(metadata):
        opened = open_rows(rows, threads)
        fingerprints = [one.fingerprint if isinstance(one, Opened) else Fingerprint("", "") for one in opened]
    images = [(fingerprint, row.labels) for fingerprint, row in zip(fingerprints, rows, strict=True)]
    return recognise_images(images, [row.path for row in rows], metadata)


def recognise_images(images: Sequence[Labelled], paths: Sequence[Path], metadata: Metadata) -> list[Acquaintance]:
    """The same for images that have been opened. There are no `paths` unless they are files."""
    record, fingerprints = record_of(metadata), [fingerprint for fingerprint, _ in images]
    if not record or not ("looks" in record or paths):
        return ["new"] * len(images)
    if "looks" not in record:
        fingerprints = [Fingerprint(_file_hash(path), "") for path in paths]
    try:
        known: dict[str, Acquaintance] = dict.fromkeys(record.get("held_out", []), "held_out")
        known |= dict.fromkeys(record["trained"], "trained")
        found, by_labels = [known.get(fingerprint.pixels, "new") for fingerprint in fingerprints], defaultdict(list)
        for i, (_, labels) in enumerate(images):
            if found[i] == "new" and fingerprints[i].look:
                by_labels["|".join(labels)].append(i)
        for key, members in by_labels.items():
            originals = lookalikes([fingerprints[i].look for i in members], record["looks"].get(key, []))
            for i, some in zip(members, originals, strict=True):
                found[i] = "lookalike" if some else "new"
    except (TypeError, ValueError, AttributeError) as error:
        raise FixcoreError("the model's record of the images that it learned from is damaged") from error
    return found


def rows_to_score(manifest: Manifest, metadata: Metadata, threads: int = 1) -> list[Row]:
    """The rows of val, or else of test, or all if there are no splits, with their boxes in pixels."""
    rows = (manifest.split("val") or manifest.split("test")) if manifest.has_splits else manifest.rows
    if not rows:
        raise FixcoreError(f"{manifest.folder} has no labelled images in a val/ or test/: name the folder to score")
    _check_classes(manifest.folder, rows, metadata.config.classes)
    if rows[0].split == "test":
        say("Scoring the test split, as there is no val/.")
    found = recognise(rows, metadata, threads)
    learned = found.count("trained")
    if manifest.has_splits and 0 < learned < len(rows):
        say(f"Left out: {counted(learned, 'image')} that the model learned from.")
        rows = [row for row, kind in zip(rows, found, strict=True) if kind != "trained"]
    elif learned:
        warnings.warn(f"the model learned from {learned:,} of these images, so its scores are too good", stacklevel=1)
    if alike := found.count("lookalike"):
        warnings.warn(f"{alike:,} of these images look just like ones that the model learned from", stacklevel=1)
    return [with_boxes_in_pixels(row) for row in rows]


def rows_to_calibrate(manifest: Manifest, metadata: Metadata, threads: int = 1) -> list[Row]:
    """Images that the model did not learn from. val is left for the final test, unless there is nothing else."""
    rows = manifest.split("train")
    found = recognise(rows, metadata, threads)
    if manifest.has_splits and not {"trained", "held_out"} & set(found):
        if not (rows := manifest.split("val")):
            raise FixcoreError(
                f"the model may have learned from the train/ of {manifest.folder}, and there is no val/:"
                " name a folder of images that it has not seen"
            )
        say("Calibrating on val/, as the model may have learned from train/. Test the result on other images.")
        found = recognise(rows, metadata, threads)
    elif not record_of(metadata):
        warnings.warn(
            "this model does not record which images it learned from: if these are among them, it will flag fewer"
            " new ones than is stated",
            stacklevel=2,
        )
    learned_groups = {row.group for row, kind in zip(rows, found, strict=True) if row.group and kind in LEARNED}
    unseen = [
        row for row, kind in zip(rows, found, strict=True) if kind not in LEARNED and row.group not in learned_groups
    ]
    if not unseen:
        unit = "group" if learned_groups else "image"
        raise FixcoreError(
            f"the model learned from every {unit} in {manifest.folder}: give it some that it has not seen"
        )
    if learned := len(rows) - len(unseen):
        also = ", or whose groups it did" if learned_groups else ""
        say(f"Left out: {counted(learned, 'image')} that the model learned from{also}. That leaves {len(unseen):,}.")
    _check_classes(manifest.folder, unseen, metadata.config.classes)
    repeated = {name for same in manifest.copies for name in same[1:]}  # Each photo counts once toward a promise.
    return [row for row in unseen if manifest.name(row) not in repeated]


def record_of(metadata: Metadata) -> dict[str, Any]:
    record = metadata.metrics.get("data")
    return record if isinstance(record, dict) and record.get("trained") else {}


def _file_hash(path: Path) -> str:
    """A hash of a file's size and of 16 samples of its bytes, for a model whose record has no looks."""
    with suppress(OSError), path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        digest = hashlib.blake2b(str(size).encode(), digest_size=4)
        for start in range(0, size, max(size // 16, _SAMPLE_BYTES)):
            file.seek(start)
            digest.update(file.read(_SAMPLE_BYTES))
        return digest.hexdigest()
    return ""


def _check_classes(folder: Path, rows: Sequence[Row], classes: Sequence[str]) -> None:
    if strangers := sorted({label for row in rows for label in row.labels} - set(classes)):
        raise FixcoreError(f"{folder} has classes that the model lacks: {', '.join(map(repr, strangers[:20]))}")


def with_boxes_in_pixels(row: Row) -> Row:
    if not row.boxes:
        return row
    try:
        size = image_size(row.path)
    except FixcoreError:  # Whoever decodes it will report it.
        return row
    return row._replace(boxes=in_pixels(row, size))
