"""What only opening the images can tell: which cannot be read, where their boxes lie, and which are copies."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fixcore._utils.parallel import ordered_map
from fixcore._utils.text import counted, progress
from fixcore.datasets import copies
from fixcore.datasets.boxes import in_pixels
from fixcore.datasets.manifest import SHARES, Manifest, Row
from fixcore.errors import FixcoreError
from fixcore.io.loading import open_source


class Opened(NamedTuple):
    size: tuple[int, int]
    fingerprint: copies.Fingerprint


def open_image(path: Path) -> Opened | FixcoreError:
    try:
        source = open_source(path)
        return Opened(source.size, copies.fingerprint(copies.preview(source), source.size))
    except FixcoreError as error:
        return error


def open_rows(rows: list[Row], threads: int) -> list[Opened | FixcoreError]:
    return list(progress(ordered_map(open_image, [row.path for row in rows], threads), "Opening", len(rows)))


def after_opening(manifest: Manifest, opened: Mapping[Path, Opened | FixcoreError]) -> Manifest:
    """The manifest of these images, with its boxes in their pixels."""
    rows, fingerprints, left_out, scaled = {}, {}, dict(manifest.left_out), []
    for row in manifest.rows:
        name, image = manifest.name(row), opened.get(row.path)
        if isinstance(image, FixcoreError):
            left_out[name] = f"cannot be read ({str(image).rpartition(f'{row.path.name}: ')[2]})"
        elif image:
            rows[name], fingerprints[name] = row._replace(boxes=in_pixels(row, image.size)), image.fingerprint
            scaled += [box.where for box in row.boxes if box.size not in ((), SHARES, image.size)]

    notes = list(manifest.notes)
    if scaled:
        notes.append(f"Scaled {counted(len(scaled), 'box')} from resized copies, such as in {scaled[0]}.")
    same = copies.same_pixels(fingerprints)
    left_out |= copies.leaked(same, {name: row.split for name, row in rows.items()})
    rows = {name: row for name, row in rows.items() if name not in left_out}
    alike = same_look({name: fingerprints[name] for name in rows}, {name: row.labels for name, row in rows.items()})
    duplicates = copies.merged(same + alike)
    return replace(manifest, rows=list(rows.values()), left_out=left_out, copies=duplicates, notes=notes)


def same_look(fingerprints: Mapping[str, copies.Fingerprint], labels: Mapping[str, tuple[str, ...]]) -> list[list[str]]:
    """The sets of images that have the same labels, and look like copies of one photo."""
    by_labels, sets = defaultdict(list), []
    for name, fingerprint in fingerprints.items():
        if fingerprint.look:
            by_labels[labels[name]].append(name)
    for names in by_labels.values():
        looks = [fingerprints[name].look for name in names]
        sets += [[names[i] for i in found] for found in copies.lookalikes(looks, looks) if len(found) > 1]
    return sets
