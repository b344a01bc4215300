"""Tables of labels: a column of them, or a column of 0 and 1 for each class."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fixcore.datasets.boxes import around
from fixcore.datasets.manifest import Box, Options
from fixcore.datasets.readers import label_studio
from fixcore.datasets.readers.columns import LABEL, NO, PATH, YES, read_rows
from fixcore.datasets.readers.table import Table, plain, read_table
from fixcore.datasets.records import Record, Source, reading, stated_size
from fixcore.errors import FixcoreError

_SEPARATORS = {"semicolon": r"[;\n]", "comma": ",", "space": r"\s+"}
_WHOLE_NUMBER = re.compile(r"(\d+)\.0+")  # As pandas writes a column of numbers that has gaps.


def read_label_table(file: Path, options: Options) -> Source:
    table = read_table(file, [options.path_column or "path", *PATH, *LABEL])
    records, rest = read_rows(table, options)
    source = Source("a table of labels", [], [file])
    column, flags = _label_columns(table, rest, options.label_column)
    if column == table.find("group"):
        records = [record._replace(group="") for record in records]
    separator = None if column is None else _separator(table, column, options.label_separator, source.notes)
    # Label Studio has a column for each tool that draws.
    results = [i for i in rest if i != column] if "annotation_id" in table.header and not options.label_column else []
    # These two are in the manifest that `inspect` writes.
    boxes = table.find("boxes") if table.header[:3] == ["path", "split", "labels"] else None
    if (background := table.find("background_class")) is not None:
        with reading(file):
            named = _with_labels(Record("", []), next(filter(None, table.cells(background)), ""), None).labels
        source.background = named[0] if named else ""

    for record, cells in zip(records, table.rows.values(), strict=True):
        with reading(record.where):
            if column is None:
                record = record._replace(labels=[table.header[i] for i in flags if cells[i].lower() in YES])
            else:
                record = _with_labels(record, cells[column], separator)
            for cell in (cells[i] for i in results if cells[i].startswith("[{")):
                record = _with_labels(record, cell, None)
            if boxes is not None and cells[boxes]:
                record = record._replace(boxes=[_box(entry, record.where) for entry in json.loads(cells[boxes])])
        source.records.append(record)
    return source


def read_roboflow_tables(files: Sequence[Path], options: Options) -> Source:
    """A _classes.csv in each split, where the column Unlabeled marks the images that nobody has labelled."""
    source = Source("Roboflow's tables of labels", [], [file for file in files if file.name == "_classes.csv"])
    for file in source.files:
        source.records += [one for one in read_label_table(file, options).records if one.labels != ["Unlabeled"]]
    return source


def _label_columns(table: Table, rest: list[int], given: str | None) -> tuple[int | None, list[int]]:
    """The column of labels, or else the columns of 0 and 1."""
    if given and (given in table.header or "," not in given):
        return table.named(given, "--label-column"), []
    if given:
        rest = [table.named(heading.strip(), "--label-column") for heading in given.split(",")]
    flags = [i for i in rest if {cell.lower() for cell in table.cells(i)} <= YES | NO]
    usual = [i for i in rest if plain(table.header[i]) in LABEL]
    if len(rest) > 1 and flags == rest:
        return None, flags
    if not given and (column := table.find("labels", "label")) is not None:
        return column, []
    if not given and len(usual) == 1:
        return usual[0], []
    if len(rest) == 1:
        return (None, flags) if flags and table.header[flags[0]] else (rest[0], [])
    if not any(table.header):
        raise FixcoreError(f"{table.file} has no header: add one that names the columns path and labels")
    odd = [
        f"{cell!r:.40} in {table.header[i]}" for i in rest for cell in table.cells(i) if cell.lower() not in YES | NO
    ]
    raise FixcoreError(
        f"{table.file} has the columns {table.headings()}: pass that of the labels as --label-column, or several"
        " of 0 and 1 with commas between them" + (f" ({odd[0]} is neither)" if odd else "")
    )


def _separator(table: Table, column: int, given: str | None, notes: list[str]) -> re.Pattern[str] | None:
    """What stands between labels. Anything but a bar may instead be part of a name, so the whole column decides."""
    if given:
        return None if given == "none" else re.compile(_SEPARATORS.get(given) or re.escape(given))
    cells = {cell for cell in table.cells(column) if cell and cell[0] not in "[{" and not _WHOLE_NUMBER.fullmatch(cell)}
    if any("|" in cell for cell in cells):
        return re.compile(r"[|;\n]")
    for name, mark in _SEPARATORS.items():
        if not (joined := {cell: re.split(rf"\s*{mark}\s*", cell) for cell in cells if re.search(mark, cell)}):
            continue
        parts = {part for some in joined.values() for part in some} - {""}
        alone = parts & cells
        combined = len(cells) > len(parts | cells - joined.keys())  # Names need more words than there are names.
        plural = plain(table.header[column]) in ("labels", "tags", "classes", "categories")
        listed = name == "semicolon" or (name == "comma" and plural)
        varied = len({len(some) for some in joined.values()}) > 1
        if alone == parts or (combined and (alone or varied or listed)) or (alone and listed):
            notes.append(f"{name.title()}s separate the labels. If they are part of the names: --label-separator none.")
            return re.compile(mark)
        if combined or (alone and name == "comma"):
            raise FixcoreError(
                f"{table.file}: {min(joined)!r} could be one label or several: pass --label-separator {name}, or none"
            )
        notes.append(f"{min(joined)!r} is one class. If {name}s separate labels: --label-separator {name}.")
        break
    return None


def _with_labels(record: Record, cell: str, separator: re.Pattern[str] | None) -> Record:
    """The cell is plain text, a list as JSON or pandas writes one, or Label Studio's results."""
    if whole := _WHOLE_NUMBER.fullmatch(cell):
        return record._replace(labels=[whole[1]])
    value = None
    if cell.startswith(("[", "{")):
        with suppress(ValueError, SyntaxError, MemoryError):
            value = ast.literal_eval(cell) if cell.startswith("['") else json.loads(cell)
    if value is None:
        parts = separator.split(cell) if separator else [cell]
        return record._replace(labels=[label for part in parts if (label := part.strip())])
    if isinstance(value, list) and not any(isinstance(item, dict) for item in value):
        return record._replace(labels=list(map(str, value)))
    return label_studio.with_results(record, value if isinstance(value, list) else [value])


def _box(entry: dict, where: str) -> Box:
    size = stated_size(*entry.get("size", (0, 0)))
    return Box(*around(entry["box"]), str(entry.get("label", "")), size, where)
