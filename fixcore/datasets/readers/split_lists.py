"""Files that list the images of each split: val.txt, VOC's ImageSets, and what Ultralytics' YAML names."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from fixcore._utils.text import read_text
from fixcore.datasets.path_matching import ImageIndex, absolute, spellings
from fixcore.datasets.readers.folders import split_named
from fixcore.datasets.readers.yolo import read_yaml
from fixcore.datasets.records import Record, reading

Lists = dict[Path, dict[str, str]]  # For each file, the split of each image that it lists.


def read_split_lists(files: Sequence[Path], index: ImageIndex, folder: Path) -> Lists:
    """Read the lists among `files`, which are the texts and YAML files of the data set that are not annotations."""
    named = {}
    for file in files:
        if file.suffix.lower() == ".txt" and (split := split_named(file.stem.removeprefix("autosplit_"))):
            named[file] = split
    if any(file.parent.name == "Main" for file in named):  # VOC has lists for other tasks too.
        named = {file: split for file, split in named.items() if file.parent.name == "Main"}

    lists: Lists = {}
    for config in [file for file in files if file.suffix in (".yaml", ".yml")]:
        for path, split in _named_in_yaml(config):
            if path.is_file():
                named[path] = split
                continue
            start = f"{absolute(path)}/".removeprefix(f"{absolute(folder)}/")
            lists.setdefault(config, {}).update({image: split for image in index.images if image.startswith(start)})
    for file, split in named.items():
        lists[file] = dict.fromkeys(index.match(list(_lines(file))).found, split)
    return lists


def _named_in_yaml(file: Path) -> list[tuple[Path, str]]:
    """The folders and lists that it names, train's first. One that is named for two splits counts for the first."""
    found: dict[Path, str] = {}
    with reading(file):
        document = read_yaml(file)
        for key in ("train", "val", "validation", "test"):
            entries = document.get(key) or []
            for entry in [entries] if isinstance(entries, str) else entries:
                # Roboflow writes ../train/images for train/images, and a path may be that of another machine.
                parts = entry.replace("\\", "/").lstrip("./").split("/")
                places = [file.parent.joinpath(*parts[cut:]) for cut in range(len(parts))]
                places.insert(1, file.parent / document.get("path", "") / entry)
                if path := next((Path(absolute(place)) for place in places if place.exists()), None):
                    found.setdefault(path, split_named(key))
    return list(found.items())


def _lines(file: Path) -> Iterator[Record]:
    with reading(file):
        lines = read_text(file).splitlines()
    folder = absolute(file.parent)
    for row, line in enumerate(map(str.strip, lines), start=1):
        if line:
            without_label = re.sub(r"[\s,;]+[^\s,;]*$", "", line)
            yield Record(f"{file}, line {row}", [*spellings(line), without_label], relative_to=folder)
