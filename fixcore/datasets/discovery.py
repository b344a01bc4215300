"""Sorting a data set's files into photos, a table of labels, annotations and lists of splits."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fixcore.datasets.annotations import read_folder, read_given
from fixcore.datasets.manifest import Options
from fixcore.datasets.manifest_table import add_own_columns
from fixcore.datasets.mask_files import find_masks
from fixcore.datasets.names import absolute
from fixcore.datasets.readers.columns import LABEL, PATH
from fixcore.datasets.readers.folders import read_folders
from fixcore.datasets.readers.label_table import read_label_table, read_roboflow_tables
from fixcore.datasets.readers.table import read_table
from fixcore.datasets.records import Source
from fixcore.errors import FixcoreError
from fixcore.io.folders import all_files, describe_passed_over, is_image


@dataclass(frozen=True)
class Files:
    photos: list[str]  # By their paths in the folder.
    table: Source | None
    annotations: Source | None
    lists: list[Path]  # The files that may list the splits.
    unread: dict[str, str]  # The rest of the folder's files, each with the reason.


def discover(folder: Path, options: Options) -> Files:
    root = Path(absolute(folder))
    names = all_files(folder)
    images = [name for name in names if is_image(name)]
    table = _read_table(Path(options.labels), options) if options.labels else None
    masks = find_masks(folder, images) - {record.names[0] for record in (table.records if table else ())}
    photos = [image for image in images if image not in masks]
    if not photos:
        kinds = Counter(Path(name).suffix.lower() for name in names)
        raise FixcoreError(f"{folder} has no images" + (f". {describe_passed_over(kinds)}" if kinds else ""))
    others = [root / name for name in names if name in masks or not is_image(name)]

    annotations, nearby = None, list[Path]()
    if options.annotations:
        annotations, nearby = read_given(Path(absolute(Path(options.annotations))), root, others, photos, options)
    elif not table and not _has_class_folders(photos, options):
        annotations = read_folder(root, others, [file for file in others if is_image(file.name)], photos, options)

    start = f"{absolute(root)}/"
    read = {absolute(file).removeprefix(start) for source in (table, annotations) if source for file in source.files}
    unread = {name: _why_unread(name) for name in names if name not in read and (name in masks or not is_image(name))}
    texts = [root / name for name in unread if name.lower().endswith(".txt")]
    configs = [file for file in (annotations.files if annotations else ()) if file.suffix in (".yaml", ".yml")]
    return Files(
        [photo for photo in photos if photo not in read],
        table,
        annotations,
        list(dict.fromkeys([*configs, *texts, *nearby])),
        unread,
    )


def _why_unread(name: str) -> str:
    if is_image(name):
        return "a mask or a preview, not a photo"
    if name.lower().endswith((".csv", ".tsv", ".json", ".txt", ".xml", ".yaml", ".yml")):
        return "not read as labels or annotations"
    return "not an image that fixcore reads"


def _read_table(path: Path, options: Options) -> Source:
    if not path.is_dir():
        table = read_table(path, [options.path_column or "path", *PATH, *LABEL])
        return add_own_columns(read_label_table(table, options), table)
    if not (source := read_roboflow_tables([path / name for name in all_files(path)])).files:
        raise FixcoreError(f"{path} is a folder with no _classes.csv: give the table itself as --labels")
    return source


def _has_class_folders(photos: Sequence[str], options: Options) -> bool:
    """Those under images/ may be batches, as in CVAT's images/default/."""
    return any(place.label and not place.in_images for place in read_folders(photos, (), options.folders).values())
