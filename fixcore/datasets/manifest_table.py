"""The manifest as a table of labels that the user can mend, with more columns for what those cannot say."""

import csv
import io
import json
import re
from collections.abc import Sequence
from typing import Any

from fixcore.datasets.boxes import around
from fixcore.datasets.manifest import Box, Manifest
from fixcore.datasets.readers.table import Table
from fixcore.datasets.records import RecordSet, reading, stated_size

_PLAIN_LABEL = re.compile(r"[^\W\d_][\w-]*|0|[1-9]\d{0,9}")  # What no spreadsheet takes for a formula or a date.
_FORMULA = ("=", "+", "-", "@")


def to_table(manifest: Manifest) -> bytes:
    """CSV with a byte-order mark, without which Excel would not take it for UTF-8."""
    header = ["path", "split", "labels"]
    if any(row.group for row in manifest.rows):
        header.append("group")
    if any(row.boxes for row in manifest.rows):
        header.append("boxes")
    if manifest.background or "boxes" in header:  # Without it, the one class with no boxes would be the background.
        header.append("background_class")
    writer = csv.DictWriter(text := io.StringIO(), header, extrasaction="ignore")
    writer.writeheader()
    for row in manifest.rows:
        name = manifest.name(row)
        cells = {
            "path": f"./{name}" if name.startswith((*_FORMULA, " ")) else name,
            "split": row.split,
            "labels": _labels_cell(row.labels),
            "group": f"'{row.group}" if row.group.startswith(_FORMULA) else row.group,
            "boxes": json.dumps(list(map(_box_entry, row.boxes)), ensure_ascii=False) if row.boxes else "",
            "background_class": manifest.background and _labels_cell([manifest.background]),
        }
        writer.writerow(cells)
    return text.getvalue().encode("utf-8-sig", "backslashreplace")


def add_own_columns(source: RecordSet, table: Table) -> RecordSet:
    """The labels that were read from a table, with its boxes and background if `to_table` wrote it."""
    if (column := table.find("background_class")) is None:
        return source
    with reading(table.file):
        cell = next(filter(None, table.cells(column)), "")
        source.background = json.loads(cell)[0] if cell.startswith("[") else cell
    if (column := table.find("boxes")) is not None:
        for i, (record, cell) in enumerate(zip(source.records, table.cells(column), strict=True)):
            with reading(record.where):
                boxes = [_box(entry, record.where) for entry in json.loads(cell or "[]")]
            source.records[i] = record._replace(boxes=boxes)
    return source


def _labels_cell(labels: Sequence[str]) -> str:
    return "|".join(labels) if all(map(_PLAIN_LABEL.fullmatch, labels)) else json.dumps(labels, ensure_ascii=False)


def _box_entry(box: Box) -> dict[str, Any]:
    return {"box": box[:4], "label": box.label} | ({"size": box.size} if box.size else {})


def _box(entry: dict[str, Any], where: str) -> Box:
    return Box(*around(entry["box"]), str(entry.get("label", "")), stated_size(*entry.get("size", (0, 0))), where)
