"""The cells of a CSV file, as people and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from fixcore._utils.text import read_text
from fixcore.datasets.records import number, reading
from fixcore.errors import FixcoreError, describe
from fixcore.io.folders import is_image

_FIRST_ROWS = 40  # Those in which the delimiter and the header are looked for.
_FIRST_LETTERS = 2**16  # With the wrong delimiter, a quoted cell could run to the end of the file.
_THOUSANDS_OR_DECIMAL = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class Table:
    file: Path
    header: list[str]  # Each heading is "" if the table has none.
    rows: dict[str, list[str]]  # By place, as in "boxes.csv, row 3". Each is as long as the header.
    delimiter: str

    def find(self, *headings: str) -> int | None:
        """The column with the first of these headings that any has, whatever its case, spaces and underscores."""
        names = list(map(normalised, self.header))
        for heading in map(normalised, headings):
            if names.count(heading) > 1:
                raise FixcoreError(f"{self.file}: the header names {heading} more than once")
            if heading in names:
                return names.index(heading)
        return None

    def named(self, heading: str, flag: str) -> int:
        """The column that the user has named in a flag."""
        column = self.header.index(heading) if self.header.count(heading) == 1 else self.find(heading)
        if column is None:
            raise FixcoreError(f"{self.file} has no column {heading!r}: {flag} can be {self.headings()}")
        return column

    def headings(self) -> str:
        return ", ".join(filter(None, self.header[:20]))

    def cells(self, column: int) -> list[str]:
        return [row[column] for row in self.rows.values()]


def read_table(file: Path, headings: Sequence[str] = ()) -> Table:
    """Read a table, passing over any title. A row that has one of the `headings` is surely the header."""
    with reading(file):
        if file.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
            raise FixcoreError("it is a spreadsheet's own file: save it as CSV")
        text = read_text(file)
    hint = re.match(r'"?sep=(.)"?[^\r\n]*[\r\n]+', text)  # Excel's.
    text = text[hint.end() :] if hint else text

    def cell_counts(delimiter: str) -> tuple[int, int]:
        counts = [len(cells) for _, cells in islice(_rows(file, text[:_FIRST_LETTERS], delimiter), _FIRST_ROWS)]
        return sum(count > 1 for count in counts), sum(counts)

    delimiter = hint[1] if hint else max(",;\t|", key=cell_counts)
    rows = list(_rows(file, text, delimiter))
    if not (first := [cells for _, cells in rows[:_FIRST_ROWS] if len(cells) > 1]):
        raise FixcoreError(f"{file} is not a table with a column of paths and another of labels or corners")
    header = _header(first, set(map(normalised, headings)))
    start = next(i for i, (_, cells) in enumerate(rows) if cells is header)
    if any(map(is_image, header)):
        header = [""] * max(map(len, first))
    body = {}
    for row, cells in rows[start:]:
        if any(cells[len(header) :]):
            raise FixcoreError(f"{file}, row {row}: it has more cells than the header")
        if cells != header:  # Files that were joined repeat it.
            body[f"{file}, row {row}"] = (cells + [""] * len(header))[: len(header)]
    return Table(file, header, body, delimiter)


def normalised(heading: str) -> str:
    """A heading without its letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", heading.casefold())


def decimal_mark(cells: Sequence[str], delimiter: str) -> str:
    """The table's decimal mark, if those of its numbers that can be read in only one way agree on it. Else ""."""
    marks = set()
    for cell in cells:
        if (last := max(cell.rfind(","), cell.rfind("."))) >= 0 and not _THOUSANDS_OR_DECIMAL.fullmatch(cell):
            marks.add(cell[last])
    if not marks and delimiter == "," and not any("," in cell for cell in cells):
        return "."
    return marks.pop() if len(marks) == 1 else ""


def spreadsheet_number(name: str, cell: str, decimal: str) -> float:
    """A cell's number, whatever groups its digits. `decimal` is what `decimal_mark` gave."""
    if cell.isdecimal() or (decimal == "." and cell.replace(".", "", 1).isdecimal()):
        return number(name, cell)
    if not decimal and _THOUSANDS_OR_DECIMAL.fullmatch(cell):
        whole, fraction = re.sub("[.,]", "", cell), cell.replace(",", ".")
        raise FixcoreError(f"{name} is {cell!r}, which could be {whole} or {fraction}: save it without thousands marks")
    decimal = decimal or ("," if cell.rfind(",") > cell.rfind(".") else ".")
    thousands = "," if decimal == "." else "."
    grouping = rf"(?<=\d)[{thousands}\s'\u2019](?=\d{{3}}(\D|$))"
    digits = re.sub(grouping, "", cell).replace(decimal, ".").replace("\u2212", "-")
    return number(name, digits if re.fullmatch(r"[-+.\deE]+", digits) else cell)


def _header(rows: list[list[str]], headings: set[str]) -> list[str]:
    """The first row that has a known heading or else is as wide as most. It is data if the table has no header."""
    for cells in rows:
        if any(map(is_image, cells)):
            break
        if headings.intersection(map(normalised, cells)) and len(list(filter(None, cells))) > 1:
            return cells
    widths = [max(i for i, cell in enumerate(cells) if cell) for cells in rows]
    usual = sorted(widths)[len(widths) // 2]
    return next(cells for cells, width in zip(rows, widths, strict=True) if width >= usual or any(map(is_image, cells)))


def _rows(file: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold anything, numbered as a spreadsheet shows them."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row, cells in enumerate(reader, start=1):
            if any(cells := [cell.strip().strip("\ufeff\u200b\x1a\0") for cell in cells]):
                yield row, cells
    except csv.Error as error:
        raise FixcoreError(f"{file}, row {reader.line_num}: {describe(error)}") from error
