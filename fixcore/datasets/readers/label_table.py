"""Tables of labels: a column of them, or a column of 0 and 1 for each class."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fixcore.datasets.manifest import Options
from fixcore.datasets.readers import label_studio
from fixcore.datasets.readers.columns import LABEL, NO, PATH, YES, is_yes_or_no, read_rows
from fixcore.datasets.readers.table import Table, normalised, read_table
from fixcore.datasets.records import Record, RecordSet, reading
from fixcore.errors import FixcoreError

_SEPARATORS = {"semicolon": r"[;\n]", "comma": ",", "space": r"\s+"}
_WHOLE_NUMBER = re.compile(r"(\d+)\.0+")  # As pandas writes a column of numbers that has gaps.


def read_label_table(table: Table, options: Options) -> RecordSet:
    records, rest = read_rows(table, options)
    source = RecordSet("a table of labels", [], [table.file])
    column, flags = _label_columns(table, rest, options.label_column)
    if column == table.find("group"):
        records = [record._replace(group="") for record in records]
    separator = None if column is None else _separator(table, column, options.label_separator, source.notes)
    # Label Studio has a column for each tool that draws.
    results = [i for i in rest if i != column] if "annotation_id" in table.header and not options.label_column else []
    for record, cells in zip(records, table.rows.values(), strict=True):
        with reading(record.where):
            if column is None:
                record = record._replace(labels=[table.header[i] for i in flags if cells[i].lower() in YES])
            else:
                record = _with_labels(record, cells[column], separator)
            for cell in (cells[i] for i in results if cells[i].startswith("[{")):
                record = _with_labels(record, cell, None)
        source.records.append(record)
    return source


def read_roboflow_tables(files: Sequence[Path]) -> RecordSet:
    """Read each split's _classes.csv, where the column Unlabeled marks the images that nobody has labelled."""
    source = RecordSet("Roboflow's tables of labels", [], [file for file in files if file.name == "_classes.csv"])
    for file in source.files:
        records = read_label_table(read_table(file, PATH), Options(split_column="none")).records
        source.records += [record for record in records if record.labels != ["Unlabeled"]]
    return source


def _label_columns(table: Table, rest: list[int], given: str | None) -> tuple[int | None, list[int]]:
    """The column of labels, or else the columns of 0 and 1."""
    if given and (given in table.header or "," not in given):
        return table.named(given, "--label-column"), []
    if given:
        rest = [table.named(heading.strip(), "--label-column") for heading in given.split(",")]
    elif (column := table.find("labels", "label")) is not None:
        return column, []
    elif len(usual := [i for i in rest if normalised(table.header[i]) in LABEL]) == 1:
        return usual[0], []
    elif len(rest) > 1:
        rest = [i for i in rest if i != table.find("group")]
    if rest and any(table.header) and all(is_yes_or_no(table, i) for i in rest):
        return None, rest
    if len(rest) == 1:
        return rest[0], []
    if not any(table.header):
        raise FixcoreError(f"{table.file} has no header: add one that names the columns path and labels")
    odd = [(cell, table.header[i]) for i in rest for cell in table.cells(i) if cell.lower() not in YES | NO]
    raise FixcoreError(
        f"{table.file} has the columns {table.headings()}: pass that of the labels as --label-column, or several"
        " of 0 and 1 with commas between them" + (" ({!r:.40} in {} is neither)".format(*odd[0]) if odd else "")
    )


def _separator(table: Table, column: int, given: str | None, notes: list[str]) -> re.Pattern[str] | None:
    """The pattern between labels. Anything but a bar may instead be part of a name, so the whole column decides."""
    if given:
        return None if given == "none" else re.compile(_SEPARATORS.get(given) or re.escape(given))
    cells = {cell for cell in table.cells(column) if cell and cell[0] not in "[{" and not _WHOLE_NUMBER.fullmatch(cell)}
    if any("|" in cell for cell in cells):
        return re.compile(r"[|;\n]")
    for name, mark in _SEPARATORS.items():
        if joined := [cell for cell in cells if re.search(mark, cell)]:
            separates = _separates(name, cells, normalised(table.header[column]))
            if separates is None:
                flag = f"--label-separator {name}, or none"
                raise FixcoreError(f"{table.file}: {min(joined)!r} could be one label or several: pass {flag}")
            if separates:
                notes.append(f"{name.title()}s separate the labels. If they are part of names: --label-separator none.")
                return re.compile(mark)
            notes.append(f"{min(joined)!r} is one class. If {name}s separate labels: --label-separator {name}.")
            break
    return None


def _separates(name: str, cells: set[str], heading: str) -> bool | None:
    """Whether this mark separates the labels in a column's distinct cells, or None if the cells do not show it."""
    split = [re.split(rf"\s*{_SEPARATORS[name]}\s*", cell) for cell in cells]
    parts = {part for some in split if len(some) > 1 for part in some} - {""}
    some_alone, all_alone = bool(parts & cells), parts <= cells
    words = {part for some in split for part in some}
    recombined = len(cells) > len(words)  # Words recur in new combinations.
    plural = heading in ("labels", "tags", "classes", "categories")
    if name == "space":  # Names such as "helmet", "no helmet", "vest" and "no vest" recur too.
        often_recombined = len(cells) >= 2 * len(words) and len(set(map(len, split))) > 1
        if often_recombined or (plural and all_alone) or (heading == "tags" and recombined):
            return True
        return None if plural and recombined else False
    if not (some_alone or recombined):
        return False
    return True if all_alone or plural or name == "semicolon" else None


def _with_labels(record: Record, cell: str, separator: re.Pattern[str] | None) -> Record:
    """Add a cell's labels, which are text, a list as JSON or pandas writes one, or Label Studio's results."""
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
