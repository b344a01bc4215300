"""Tables with a row for each box, such as Roboflow's exports for TensorFlow and for RetinaNet."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fixcore.datasets.manifest import Box, Options
from fixcore.datasets.readers.columns import LABEL, PATH, read_rows
from fixcore.datasets.readers.table import Table, decimal_mark, read_table, spreadsheet_number
from fixcore.datasets.records import Record, RecordSet, reading, stated_size
from fixcore.errors import FixcoreError

CORNERS = [
    ("x0", "y0", "x1", "y1"),
    ("xmin", "ymin", "xmax", "ymax"),
    ("x1", "y1", "x2", "y2"),
    ("left", "top", "right", "bottom"),
]
RETINANET = ["path", "x1", "y1", "x2", "y2", "class"]  # Its table has no header.


def read_box_tables(files: Sequence[Path], options: Options) -> RecordSet:
    if options.labels:  # The flags for columns are then for that table.
        options = Options(split_column="none")
    records = [record for file in files for record in _read(file, options)]
    return RecordSet("a table of boxes", records, list(files), omits_empty=all(record.boxes for record in records))


def _read(file: Path, options: Options) -> list[Record]:
    """Read one table. A row without corners is an image without a box."""
    table = read_table(file, [options.path_column or "path", *PATH])
    if table.header in ([""] * 5, [""] * 6):
        table = replace(table, header=RETINANET[: len(table.header)])
    corners = _corner_columns(table)
    sides = [column for side in ("width", "height") if (column := table.find(f"image{side}", side)) is not None]
    label = table.named(options.label_column, "--label-column") if options.label_column else table.find(*LABEL)
    decimal = decimal_mark([cell for column in corners + sides for cell in table.cells(column)], table.delimiter)

    records = []
    for record, cells in zip(read_rows(table, options)[0], table.rows.values(), strict=True):
        name = "" if label is None else cells[label]
        if not any(cells[column] for column in corners):
            records.append(record._replace(labels=[name] if name else []))
            continue
        with reading(record.where):
            x0, y0, x1, y1 = (spreadsheet_number(table.header[i], cells[i], decimal) for i in corners)
            size = [spreadsheet_number(table.header[i], cells[i], decimal) for i in sides if cells[i]]
        # Some tables give the box's own width and height under those headings.
        of_image = len(size) == 2 and max(abs(x1 - x0 - size[0]), abs(y1 - y0 - size[1])) > 1
        box = Box(x0, y0, x1, y1, name, stated_size(*size) if of_image else (), record.where)
        records.append(record._replace(boxes=[box]))
    return records


def _corner_columns(table: Table) -> list[int]:
    for names in CORNERS:
        if len(columns := [column for name in names if (column := table.find(name)) is not None]) == 4:
            return columns
    raise FixcoreError(f"{table.file}: a table of boxes needs the columns x0, y0, x1 and y1. Give labels as --labels")
