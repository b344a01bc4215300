"""The columns that tables of labels and of boxes share: each row's image, split and group."""

import re

from fixcore.datasets.manifest import Options
from fixcore.datasets.path_matching import absolute, spellings
from fixcore.datasets.readers.folders import split_named, subset_of
from fixcore.datasets.readers.table import Table, normalised
from fixcore.datasets.records import Record
from fixcore.errors import FixcoreError
from fixcore.io.folders import is_image

# The headings of each column, the likeliest first.
PATH = ("path", "filename", "file", "filepath", "imagepath", "image", "imagename", "imagefile", "img", "imageid", "id")
LABEL = ("labels", "label", "class", "classes", "classname", "category", "categories", "tags", "choice", "target")
SPLIT = ("split", "subset", "set", "partition")
_HELD_OUT = re.compile("val|dev|test|hold|held", re.IGNORECASE)
YES, NO = {"1", "1.0", "1,0", "true", "yes", "x"}, {"", "0", "0.0", "0,0", "false", "no"}


def read_rows(table: Table, options: Options) -> tuple[list[Record], list[int]]:
    """A record without labels or boxes for each row, and the columns that are left to give those."""
    path, group = _path_column(table, options.path_column), table.find("group")
    split = _split_column(table, options.split_column, path)
    if options.split_values and split is None:
        raise FixcoreError(f"{table.file}: for --split-values, pass one of {table.headings()} as --split-column")
    splits = {} if split is None else _splits(table, split, options)
    folder = absolute(table.file.parent)
    # Roboflow has a table in each split's folder, and Kaggle has train.csv beside train/ or train_images/.
    has_folder = any(table.file.with_name(table.file.stem + end).is_dir() for end in ("", "_images"))
    subset = subset_of([folder.rpartition("/")[2], table.file.stem if has_folder else ""])
    records = []
    for where, cells in table.rows.items():
        stated, own = "" if split is None else splits[cells[split]], "" if group is None else cells[group]
        records.append(Record(where, spellings(cells[path]), (), (), stated, subset, own, relative_to=folder))
    has_header = any(table.header)
    rest = [i for i, heading in enumerate(table.header) if i not in (path, split) and (heading or not has_header)]
    return records, [i for i in rest if normalised(table.header[i]) not in PATH]


def _path_column(table: Table, heading: str | None) -> int:
    """The column that holds the names of image files, or has a usual heading, or else has the most values."""
    if heading:
        return table.named(heading, "--path-column")
    files = [i for i, cell in enumerate(next(iter(table.rows.values()), [])) if is_image(cell.partition("?")[0])]
    usual = table.find(*PATH)
    if len(files) > 1 and usual not in files:
        raise FixcoreError(f"{table.file}: images are in several of {table.headings()}: pass one as --path-column")
    if len(files) == 1:
        return files[0]
    columns = [i for i, name in enumerate(table.header) if name] or [0]  # pandas writes its index with no heading.
    return max(columns, key=lambda i: len(set(table.cells(i)))) if usual is None else usual


def _split_column(table: Table, heading: str | None, path: int) -> int | None:
    """The column that has a usual heading, or that holds the names of splits."""
    if heading:
        return None if heading == "none" else table.named(heading, "--split-column")
    found = []
    for column, name in enumerate(map(normalised, table.header)):
        if name in SPLIT or "split" in name or (name.startswith("is") and _marked_split(name)):
            found.append(column)
        elif _marked_split(name) in ("val", "test") and len(table.header) > 2 and is_yes_or_no(table, column):
            flag = f"--split-column {table.header[column]}, or none"
            raise FixcoreError(f"{table.file}: column {table.header[column]!r} may mark a split: pass {flag}")
        elif column != path and name not in LABEL and _names_splits(set(table.cells(column))):
            found.append(column)
    if len(found) > 1:
        names = " or ".join(table.header[column] for column in found)
        raise FixcoreError(f"{table.file}: the splits could be in {names}: pass one as --split-column")
    return found[0] if found else None


def _names_splits(values: set[str]) -> bool:
    """Whether one value is training's, and another is like that of a split that is kept from it."""
    return "train" in map(split_named, values) and any(map(_HELD_OUT.search, values))


def is_yes_or_no(table: Table, column: int) -> bool:
    return {cell.lower() for cell in table.cells(column)} <= YES | NO


def _splits(table: Table, column: int, options: Options) -> dict[str, str]:
    """The split that each value in the column stands for."""
    heading, splits = table.header[column], {"": ""}
    marked = _marked_split(normalised(heading))
    for value in sorted(set(table.cells(column)) - {""}):
        splits[value] = (options.split_values or {}).get(value) or split_named(value)
        if not splits[value] and marked and value.lower() in YES | NO:
            splits[value] = marked if value.lower() in YES else "val" if marked == "train" else "train"
        if not splits[value]:
            raise FixcoreError(
                f"{table.file}: {value!r} in column {heading!r} is no known split: say what each is, as in"
                " --split-values 0=train,1=val,2=test, or pass --split-column none"
            )
    return splits


def _marked_split(heading: str) -> str:
    """The split whose rows are true in a column such as fastai's is_valid."""
    return split_named(heading.removeprefix("is"))
