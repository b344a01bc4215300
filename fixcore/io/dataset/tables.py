"""Tables of boxes and of labels, as people and spreadsheets write them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from fixcore._utils.text import read_text
from fixcore.errors import FixcoreError, describe
from fixcore.io.dataset.layout import split_named
from fixcore.io.dataset.records import Box, Record, number, reading

# The headings of each column, the likeliest first.
PATH = ("path", "filename", "file", "filepath", "imagepath", "image", "imagename", "imagefile", "img", "imageid", "id")
LABEL = ("labels", "label", "class", "classes", "classname", "category", "categories", "tags", "choice", "target")
SPLIT = ("split", "subset", "set")
CORNERS = {"x0": "xmin", "y0": "ymin", "x1": "xmax", "y1": "ymax"}

_TITLE_ROWS = 20  # The most that may stand above the header.
_YES, _NO = {"1", "1.0", "true", "yes", "x"}, {"", "0", "0.0", "false", "no"}


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: dict[str, list[str]]  # By place, as in "boxes.csv, row 3". Each is as long as the header.
    delimiter: str

    def column(self, *headings: str) -> int | None:
        return _column(self.header, headings)


def read_table(file: Path, key: Sequence[str]) -> Table:
    """The header is the first row that has one of the `key` headings among others."""
    with reading(file):
        text = read_text(file)
    hint = re.match(r'"?sep=(.)"?[^\r\n]*[\r\n]+', text)  # Excel's.
    text = text[hint.end() :] if hint else text
    headers = [
        (-len(list(filter(None, cells))), row, delimiter)
        for delimiter in (hint[1] if hint else ",;\t|")
        for row, cells in islice(_rows(file, text[:65536], delimiter), _TITLE_ROWS)
        if len(cells) > 1 and any(_plain(cell) in key for cell in cells)
    ]
    if not headers:
        raise FixcoreError(f"{file} is not a CSV table with a header that names {key[0]} and other columns")
    _, first, delimiter = min(headers)
    (_, header), *body = ((row, cells) for row, cells in _rows(file, text, delimiter) if row >= first)
    rows = {}
    for row, cells in body:
        if any(cells[len(header) :]):
            raise FixcoreError(f"{file}, row {row}: it has more cells than the header")
        if cells != header:  # Files that were joined repeat it.
            rows[f"{file}, row {row}"] = (cells + [""] * len(header))[: len(header)]
    return Table(header, rows, delimiter)


def read_boxes(file: Path) -> Iterator[Record]:
    """A row for each box. A path alone is an image without one."""
    table = read_table(file, PATH)
    with reading(file):
        path, label = table.column(*PATH), table.column(*LABEL)
        found = {name: table.column(name, synonym) for name, synonym in CORNERS.items()}
        sides = {name: table.column(f"image{name}", name) for name in ("width", "height")}
    if missing := [name for name, column in found.items() if column is None]:
        raise FixcoreError(f"{file}: the header must name path, x0, y0, x1 and y1, and lacks {', '.join(missing)}")
    columns = {name: column for name, column in (found | sides).items() if column is not None}
    decimal = _decimal_mark([cells[i] for cells in table.rows.values() for i in columns.values()], table.delimiter)
    for where, cells in table.rows.items():
        boxes, size = [], None
        if any(cells[columns[name]] for name in CORNERS):
            with reading(where):
                given = {name: cells[i] for name, i in columns.items() if cells[i] or name in CORNERS}
                x0, y0, x1, y1, *stated = (_spreadsheet_number(name, cell, decimal) for name, cell in given.items())
            boxes = [Box(x0, y0, x1, y1, "" if label is None else cells[label])]
            # Some tables give the box's own width and height under those headings.
            if len(stated) == 2 and max(abs(x1 - x0 - stated[0]), abs(y1 - y0 - stated[1])) > 1:
                size = stated[0], stated[1]
        yield Record(where, [cells[path or 0]], boxes, size=size)


def read_labels(file: Path) -> Iterator[Record]:
    """Either one column of labels, which a bar, a semicolon or a comma separates, or a 0 or 1 column for each class."""
    table = read_table(file, PATH)
    with reading(file):
        path, label, split = table.column(*PATH) or 0, table.column(*LABEL), table.column(*SPLIT)
    others = [i for i, heading in enumerate(table.header) if heading and _plain(heading) not in PATH + SPLIT]
    flags = [i for i in others if all(cells[i].lower() in _YES | _NO for cells in table.rows.values())]
    if label is None and not flags and len(others) == 1:
        label = others[0]
    if label is None and not (flags and flags == others):
        wrong = "".join(f", which {table.header[i]!r} is not" for i in others if i not in flags)[:80]
        raise FixcoreError(f"{file} needs a column named labels, or else only columns of 0 and 1{wrong}")
    for where, cells in table.rows.items():
        if label is None:
            labels = [table.header[i] for i in flags if cells[i].lower() in _YES]
        else:
            labels = _split_labels(cells[label])
        yield Record(where, [cells[path]], labels=labels, split="" if split is None else split_named(cells[split]))


def _split_labels(cell: str) -> list[str]:
    if listed := re.fullmatch(r'(?:\{"choices": *)?\[(.*)\]\}?', cell):  # As pandas and Label Studio write a list.
        return [label for part in listed[1].split(",") if (label := part.strip(" '\""))]
    return [label for part in re.split(r"[|;,\n]", cell) if (label := part.strip())]


def _rows(file: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold anything, numbered as a spreadsheet shows them."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row, cells in enumerate(reader, start=1):
            if any(cells := [cell.strip().strip("\ufeff\u200b\x1a\0") for cell in cells]):
                yield row, cells
    except csv.Error as error:
        raise FixcoreError(f"{file}, row {reader.line_num}: {describe(error)}") from error


def _plain(heading: str) -> str:
    return re.sub(r"[\s_-]", "", heading.lower())


def _column(header: list[str], headings: Sequence[str]) -> int | None:
    names = list(map(_plain, header))
    if (name := next((name for name in headings if name in names), None)) is None:
        return None
    if names.count(name) > 1:
        raise FixcoreError(f"the header names {name} more than once")
    return names.index(name)


def _could_be_thousands(cell: str) -> bool:
    return bool(re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", cell))


def _decimal_mark(cells: list[str], delimiter: str) -> str:
    """The table's decimal mark, if those of its numbers that can be read in only one way agree on it. Else ""."""
    marks = {mark[-1] for cell in cells if not _could_be_thousands(cell) and (mark := re.findall("[.,]", cell))}
    if not marks and delimiter == "," and not any("," in cell for cell in cells):
        return "."
    return marks.pop() if len(marks) == 1 else ""


def _spreadsheet_number(name: str, cell: str, decimal: str) -> float:
    if not decimal and _could_be_thousands(cell):
        whole, fraction = re.sub("[.,]", "", cell), cell.replace(",", ".")
        raise FixcoreError(f"{name} is {cell!r}, which could be {whole} or {fraction}: save it without thousands marks")
    decimal = decimal or ("," if cell.rfind(",") > cell.rfind(".") else ".")
    grouping = rf"(?<=\d)[{',' if decimal == '.' else '.'}\s'\u2019](?=\d{{3}}(\D|$))"
    digits = re.sub(grouping, "", cell).replace(decimal, ".").replace("\u2212", "-")
    return number(name, digits if re.fullmatch(r"[-+.\deE]+", digits) else cell)
