"""Finding the annotations in a file or a folder, and the reader for their format."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from fixcore._utils.text import read_text
from fixcore.datasets.manifest import Options
from fixcore.datasets.mask_detection import is_named_as_mask
from fixcore.datasets.path_matching import spellings
from fixcore.datasets.readers import coco, label_studio, labelme
from fixcore.datasets.readers.box_table import read_box_tables
from fixcore.datasets.readers.label_table import read_roboflow_tables
from fixcore.datasets.readers.masks import read_masks
from fixcore.datasets.readers.sidecars import OWN_FOLDER, sidecar_records
from fixcore.datasets.readers.voc_and_cvat import read_xml
from fixcore.datasets.readers.yolo import read_yolo
from fixcore.datasets.records import RecordSet, reading
from fixcore.errors import FixcoreError
from fixcore.io.folders import all_files, is_image

_BOX_TABLES = ("_annotations.csv", "annotations.csv", "boxes.csv")


def read_given(
    path: Path, root: Path, others: list[Path], photos: Sequence[str], options: Options
) -> tuple[RecordSet, list[Path]]:
    """Read --annotations, and find the files near it that may list splits. `others` are root's files but the photos."""
    if not path.exists():
        raise FixcoreError(f"there is no {path}")
    suffix = "" if path.is_dir() else path.suffix.lower()
    if suffix == ".zip":
        raise FixcoreError(f"{path} is an archive: unpack it")
    if suffix in (".yaml", ".yml"):
        path = path.parent if root.is_relative_to(path.parent) else root
    if path.name == "Annotations" and path.with_name("labelmap.txt").exists():  # CVAT keeps some shapes beside it.
        path = path.parent
    if not path.is_dir() and suffix not in (".xml", ".json"):
        return read_box_tables([path], options), []

    files = [path]
    if path.is_dir():
        files = others if path == root else [path / name for name in all_files(path)]
    images = [file for file in files if is_image(file.name)]
    if root.is_relative_to(path):  # Among the photos, only a mask's name or folder tells it from them.
        known = set(others)
        images = [file for file in images if file in known or (is_named_as_mask(file) and root not in file.parents)]
    source = read_folder(path if path.is_dir() else path.parent, files, images, photos, options)
    if source is None:
        raise FixcoreError(f"{path} holds no annotations in a known format that are named after the images")

    nearby = [file for file in files if "ImageSets" in file.parts]
    above_annotations = [folder.parent for folder in (path, path.parent) if OWN_FOLDER.search(folder.name)]
    for export in (path, *above_annotations):
        nearby += [*export.glob("*.txt"), *export.glob("ImageSets/*/*.txt")]
    return source, sorted(set(nearby).difference(source.files)) if nearby else []


def read_folder(
    root: Path, files: Sequence[Path], images: Sequence[Path], photos: Sequence[str], options: Options
) -> RecordSet | None:
    """Read the first format among a folder's files that gives anything. The `images` among them are not photos."""
    # VOC has each mask twice, by class and by instance, and labelme adds previews.
    by_class = [file for file in images if {"SegmentationClass", "SegmentationClassPNG"}.intersection(file.parts)]
    images = [file for file in images if not file.parent.name.endswith("Visualization")]
    masks = by_class or [file for file in images if is_named_as_mask(file)] or images
    empty = None
    for source in _formats(root, files, masks, photos, options):
        if any(record.boxes or record.labels for record in source.records):
            return source
        if source.records:
            empty = empty or source
    return empty


def _formats(
    root: Path, files: Sequence[Path], masks: Sequence[Path], photos: Sequence[str], options: Options
) -> Iterator[RecordSet]:
    """Read the files as each format in turn, in the order of preference."""
    by_suffix = defaultdict(list)
    for file in files:
        by_suffix[file.suffix.lower()].append(file)

    xml = read_xml(root, by_suffix[".xml"])
    if xml.records and masks and (root / "labelmap.txt").exists():  # CVAT's VOC has its polygons only as masks.
        polygons = read_masks(root, masks)
        xml.records += polygons.records
        xml.files += polygons.files
    yield xml
    yield _read_json(root, by_suffix[".json"])

    stems = {photo.rpartition("/")[2].rpartition(".")[0].casefold() for photo in photos}
    labels = [file for file in by_suffix[".txt"] if "ImageSets" not in file.parts]
    labels = [file for file in labels if file.stem.casefold() in stems or spellings(file.stem)[-1].casefold() in stems]
    config = Path(options.annotations or "")
    yield read_yolo(root, labels, config if config.suffix in (".yaml", ".yml") else None)
    if masks:
        yield read_masks(root, masks)
    yield read_box_tables([file for file in by_suffix[".csv"] if file.name in _BOX_TABLES], options)
    yield read_roboflow_tables(by_suffix[".csv"])


def _read_json(root: Path, files: Sequence[Path]) -> RecordSet:
    if any(file.name.startswith("instances_") for file in files):
        files = [file for file in files if not file.name.startswith(coco.OTHER_TASKS)]
    source = RecordSet("COCO", [], [])
    for file, record in zip(files, sidecar_records(root, files), strict=True):
        with reading(file):
            document = json.loads(read_text(file))
            if coco.is_coco(document):
                source.records += coco.read_coco(document, file)
            elif labelme.is_labelme(document):
                source.kind = "labelme's JSON"
                source.records += labelme.read_labelme(document, record)
            elif label_studio.is_label_studio(document):
                source.kind = "Label Studio's JSON"
                source.records += label_studio.read_label_studio(document, file)
            else:
                continue
        source.files.append(file)
    return source
