"""Any manifest, written in any format, reads back the same."""

import csv
import io
import json
import tempfile
import unicodedata
from pathlib import Path

import pytest
from annotating import SIZE, made, write_coco, write_masks, write_voc, write_yolo
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from fixcore.datasets import Box, Manifest, Options, Row, read_manifest
from fixcore.datasets.boxes import in_pixels
from fixcore.datasets.manifest_table import to_table

AWKWARD = [
    "crack, hairline",
    "leaf",
    "leaf rust",
    "rust",
    "a|b",
    "a;b",
    "=1+1",
    "-1",
    "007",
    "no",
    '5" nail',
    "[x]",
    "猫",
]
LIKE_FOLDERS = ["freight_train", "valid", "test", "train", "shipping_label", "labels", "mask", "images", "none"]
WORDS = st.text(st.characters(categories=["Ll", "Nd", "Lo"], max_codepoint=0x4FFF), min_size=1, max_size=6)
NAMES = st.sampled_from(AWKWARD + LIKE_FOLDERS) | WORDS.map(lambda word: unicodedata.normalize("NFC", word))
STEMS = st.sampled_from(
    ["1", "01", "2", "a b", "a.b", "é", "-x", "img_mask", "classes 1", "0a1b2c3d-1", "a,b", "test7"]
)


@st.composite
def data_sets(draw):
    """The boxes of each photo, by its path under train/ or val/. A photo's boxes are apart, as masks need."""
    classes = draw(st.lists(NAMES, min_size=1, max_size=4, unique_by=str.casefold))
    photos = {}
    for split in ("train", "val"):
        for number, stem in enumerate(draw(st.lists(STEMS, min_size=1, max_size=4, unique=True))):
            photos[f"{split}/{stem}.jpg"] = [
                (
                    x := 20 * i + draw(st.integers(0, 8)),
                    y := draw(st.integers(1, 20)),
                    x + 8,
                    y + draw(st.integers(2, 18)),
                    label,
                )
                for i, label in enumerate(draw(st.lists(st.sampled_from(classes), min_size=not number, max_size=3)))
            ]
    return photos


def expected(photos):
    return {
        name: (name.partition("/")[0], tuple(sorted({box[4] for box in boxes})) or ("background",), sorted(boxes))
        for name, boxes in photos.items()
    }


def contents(manifest):
    return {
        manifest.name(row): (row.split, row.labels, [box[:5] for box in in_pixels(row, SIZE)]) for row in manifest.rows
    }


def touch(root, names):
    """Reading a manifest decodes no photo, so any bytes will do."""
    for name in names:
        made(root / name).write_bytes(name.encode())
    return root


def as_csv(file, rows, delimiter=",", encoding="utf-8"):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
    file.write_bytes(text.getvalue().encode(encoding))
    return file


def as_coco_by_split(out, photos):
    for split in ("train", "val"):
        own = {name.partition("/")[2]: boxes for name, boxes in photos.items() if name.startswith(split)}
        write_coco(out, own, file=f"instances_{split}.json")
    return out


def as_ultralytics(out, photos):
    return write_yolo(out, {f"labels/{name}": boxes for name, boxes in photos.items()}, names="data.yaml")


def as_masks(out, photos):
    classes = sorted({box[4] for boxes in photos.values() for box in boxes})
    as_csv(made(out / "_classes.csv"), [("Pixel Value", "Class"), *enumerate(["background", *classes])])
    return write_masks(out, photos, ending="_mask.png", values={name: i for i, name in enumerate(classes, 1)})


def as_box_table(out, photos):
    rows = [(name, *box) for name, boxes in photos.items() for box in boxes or [("",) * 5]]
    return as_csv(made(out / "all.csv"), [("path", "x0", "y0", "x1", "y1", "label"), *rows])


@pytest.mark.parametrize(
    "write", [write_voc, write_coco, as_coco_by_split, write_yolo, as_ultralytics, as_masks, as_box_table]
)
@settings(max_examples=40)
@given(photos=data_sets())
def test_annotations_read_back(write, photos):
    with tempfile.TemporaryDirectory() as scratch:
        folder, annotations = touch(Path(scratch, "data"), photos), write(Path(scratch, "drawn"), photos)
        assert contents(read_manifest(folder, Options(annotations=annotations))) == expected(photos)


@given(photos=data_sets(), first=st.booleans())
def test_class_folders_read_back(photos, first):
    rows = {}
    for name, (split, (label, *_), _) in expected(photos).items():
        classed = [split, label] if first or label in LIKE_FOLDERS else [label, split]
        rows["/".join([*classed, name.partition("/")[2]])] = (split, (label,), [])
    rows |= {f"{split}/other/1.jpg": (split, ("other",), []) for split in ("train", "val")}
    if not first and any(not name.startswith(("train/", "val/")) for name in rows):
        rows = {name: row for name, row in rows.items() if not name.startswith(("train/", "val/"))}
        rows |= {f"other/{split}/1.jpg": (split, ("other",), []) for split in ("train", "val")}
    with tempfile.TemporaryDirectory() as scratch:
        assert contents(read_manifest(touch(Path(scratch), rows))) == rows


@given(
    photos=data_sets(),
    shape=st.sampled_from(["lists", "rows", "flags"]),
    delimiter=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_tables_of_labels_read_back(photos, shape, delimiter, encoding):
    labels = {name: sorted({box[4] for box in boxes}) for name, boxes in photos.items()}
    classes, flags = sorted({name for names in labels.values() for name in names}), {}
    if shape == "lists":
        rows = [("path", "labels"), *((name, json.dumps(own)) for name, own in labels.items())]
    elif shape == "rows":
        rows = [("path", "label"), *((name, label) for name, own in labels.items() for label in own or [""])]
        flags = {"label_separator": "none"}
    else:
        assume(not any("," in name for name in classes))
        classes = [*classes, "unused"]
        flags = {"label_column": ",".join(classes), "split_column": "none"}
        rows = [("path", *classes), *((name, *(int(one in own) for one in classes)) for name, own in labels.items())]
    with tempfile.TemporaryDirectory() as scratch:
        table = as_csv(Path(scratch, "labels.csv"), rows, delimiter, encoding)
        manifest = read_manifest(touch(Path(scratch, "data"), photos), Options(table, **flags))
    assert contents(manifest) == {name: (split, own, []) for name, (split, own, _) in expected(photos).items()}


@given(photos=data_sets(), data=st.data())
def test_the_manifests_own_table_reads_back(photos, data):
    with tempfile.TemporaryDirectory() as scratch:
        folder, rows = touch(Path(scratch, "data"), [name.replace("train/", "") for name in photos]), []
        for name, (_, labels, boxes) in expected(photos).items():
            split, group = (
                data.draw(st.sampled_from(["train", "val", "test"])),
                data.draw(st.sampled_from(["", "a", "b c"])),
            )
            drawn = tuple(Box(*box) for box in boxes if data.draw(st.booleans()))
            rows.append(Row(folder / name.replace("train/", ""), split, labels, drawn, group))
        alone = {row.labels[0] for row in rows} - {name for row in rows if len(row.labels) > 1 for name in row.labels}
        manifest = Manifest(folder, rows, data.draw(st.sampled_from(["", *sorted(alone)])), True, {}, [], [])
        (table := Path(scratch, "manifest.csv")).write_bytes(to_table(manifest))
        again = read_manifest(folder, Options(table))
        cells = [cell for row in csv.reader(io.StringIO(table.read_text("utf-8-sig"))) for cell in row]
    assert (contents(again), again.background) == (contents(manifest), manifest.background)
    assert {row.path: row.group for row in again.rows} == {row.path: row.group for row in rows}
    assert not any(cell.startswith(("=", "+", "-", "@")) for cell in cells)
