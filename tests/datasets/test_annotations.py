"""Annotations that are incomplete, ambiguous or wrong give the right labels and boxes, or a message."""

import json

import numpy as np
import pytest
from annotating import (
    BOXES,
    boxes_of,
    labels_of,
    made,
    photos,
    read,
    said,
    within,
    write_coco,
    write_masks,
    write_voc,
    write_yolo,
)
from PIL import Image, ImageFilter

from fixcore import FixcoreError
from fixcore.datasets import Options, read_manifest
from fixcore.datasets.boxes import in_pixels


@pytest.mark.parametrize("write", [write_voc, write_coco, write_masks, write_yolo])
def test_photos_that_nobody_has_looked_at_are_left_out(tmp_path, write):
    data, drawn = photos(tmp_path / "data", *BOXES, "4.jpg"), write(tmp_path / "drawn", BOXES)
    manifest = read(data, annotations=drawn, background="good")
    assert list(labels_of(manifest)) == list(BOXES) and "--unlisted background" in manifest.left_out["4.jpg"]
    assert labels_of(read(data, annotations=drawn, unlisted="background"))["4.jpg"] == "background"


@pytest.mark.parametrize(("write", "label"), [(write_voc, None), (write_coco, None), (write_yolo, "background")])
def test_only_a_format_that_omits_empty_photos_makes_them_background(tmp_path, write, label):
    data, drawn = photos(tmp_path / "data", *BOXES), write(tmp_path / "drawn", {"1.jpg": BOXES["1.jpg"]})
    manifest = read(data, annotations=drawn)
    assert labels_of(manifest).get("2.jpg") == label and "2.jpg" in said(manifest)
    assert list(labels_of(read(data, annotations=drawn, unlisted="skip"))) == ["1.jpg"]


@pytest.mark.parametrize("write", [write_voc, write_coco, write_yolo, write_masks])
def test_annotations_of_an_absent_photo_go_to_no_other(tmp_path, write):
    drawn = {"day1/1.jpg": [(1, 1, 9, 9, "dent")], "day2/2.jpg": [(2, 2, 8, 8, "dent")]}
    data = photos(tmp_path / "day1", "1.jpg", "2.jpg")
    assert list(boxes_of(read(data, annotations=write(tmp_path / "drawn", drawn), unlisted="skip"))) == ["1.jpg"]


def test_one_split_takes_only_its_own_annotations(tmp_path):
    photos(tmp_path, "train/images/1.jpg", "valid/images/1.jpg")
    drawn = {"train/labels/1.jpg": [(1, 1, 9, 9, "dent")], "valid/labels/1.jpg": [(2, 2, 8, 8, "rust")]}
    manifest = read(tmp_path / "valid", annotations=write_yolo(tmp_path, drawn))
    assert boxes_of(manifest) == {"1.jpg": [(2, 2, 8, 8, "rust")]}


def test_cvats_xml_for_each_subset_divides_one_folder(tmp_path):
    for subset, name in (("Train", "1.jpg"), ("Validation", "2.jpg")):
        text = f'<annotations><image name="{name}"><tag label="dent"/></image></annotations>'
        (photos(tmp_path, f"images/{name}") / f"{subset}.xml").write_text(text)
    assert labels_of(read(tmp_path), "val") == {"images/2.jpg": "dent"}


@pytest.mark.parametrize(
    ("value", "label"),
    [({"taxonomy": [["metal", "rust"]]}, "rust"), ({"x": 1, "y": 1, "width": 9, "height": 9}, "object")],
)
def test_label_studios_other_results_are_no_background(tmp_path, value, label):
    task = {"data": {"image": "1.jpg"}, "annotations": [{"result": [{"value": value}]}]}
    (photos(tmp_path, "1.jpg") / "project.json").write_text(json.dumps([task]))
    assert labels_of(read(tmp_path)) == {"1.jpg": label}


def test_a_box_in_two_files_counts_once(tmp_path):
    for file in ("train.json", "trainval.json"):
        write_coco(photos(tmp_path, *BOXES), BOXES, file=file)
    assert boxes_of(read(tmp_path)) == BOXES


def test_a_coco_file_for_each_split_divides_one_folder(tmp_path):
    photos(tmp_path, *within("images"))
    write_coco(tmp_path, {name: BOXES[name] for name in ("1.jpg", "3.jpg")}, file="train.json")
    write_coco(tmp_path, {"2.jpg": BOXES["2.jpg"]}, file="val.json")
    assert labels_of(read(tmp_path, annotations=tmp_path), "val") == {"images/2.jpg": "rust"}


def test_a_split_with_no_annotations_is_not_taken_for_background(tmp_path):
    write_voc(photos(tmp_path, *within("train"), "val/4.jpg"), within("train"))
    manifest = read(tmp_path, annotations=tmp_path, background="good", unlisted="background")
    assert labels_of(manifest)["train/3.jpg"] == "good"
    assert manifest.left_out == {"val/4.jpg": "nothing in its split is annotated"}


def test_folders_of_classes_give_the_labels_and_boxes_take_them(tmp_path):
    data = photos(tmp_path / "data", *within("bad"), "good/4.jpg")
    manifest = read(data, annotations=write_voc(tmp_path / "xml", within("bad")))
    assert "Boxes of dent, rust count for their image's label" in said(manifest)
    assert (manifest.classes, manifest.background) == (("bad", "good"), "good")
    assert [[box.label for box in row.boxes] for row in manifest.rows] == [["bad", "bad"], ["bad"], [], []]


def test_folders_that_could_be_batches_need_a_flag(tmp_path):
    drawn = within("day1") | within("day2")
    write_coco(photos(tmp_path, *drawn), drawn)
    with pytest.raises(FixcoreError, match=r"day1/.*dent: pass --folders classes, or batches"):
        read(tmp_path, annotations=tmp_path)
    assert read(tmp_path, annotations=tmp_path, folders="batches").classes == ("background", "dent", "rust")
    assert read(tmp_path, annotations=tmp_path, folders="classes").classes == ("day1", "day2")


def test_a_stray_click_is_skipped_and_makes_no_photo_background(tmp_path):
    drawn = {"1.jpg": [(4, 4, 4, 4, "dent"), (1, 1, 9, 9, "rust")], "2.jpg": [(4, 4, 4, 9, "dent")]}
    manifest = read(write_coco(photos(tmp_path, *drawn), drawn), annotations=tmp_path / "result.json")
    assert labels_of(manifest) == {"1.jpg": "rust"} and "Skipped 2 boxes with no area" in said(manifest)


@pytest.mark.parametrize(
    ("annotation", "box"),
    [
        ({"bbox": [10, 18, 20, 4], "attributes": {"rotation": 90}}, (18, 10, 22, 30)),
        ({"bbox": [15, 15, 10, 10], "attributes": {"rotation": 45}}, (12.93, 12.93, 27.07, 27.07)),
        ({"bbox": [], "segmentation": [[6, 20, 30, 10, 24, 30]]}, (6, 10, 30, 30)),
        ({"bbox": [50, -30, 40, 40], "segmentation": [[50, 10, 90, -30, 90, 10]]}, (50, 0, 60, 10)),
    ],
)
def test_a_coco_shape_gives_the_box_around_its_part_in_the_image(tmp_path, annotation, box):
    annotations = [{"image_id": 0, "category_id": 0} | annotation]
    write_coco(photos(tmp_path, "1.jpg"), {"1.jpg": BOXES["2.jpg"]}, annotations=annotations)
    assert read(tmp_path).rows[0].boxes[0][:4] == pytest.approx(box, abs=0.01)


def test_a_round_shape_gives_the_box_around_it(tmp_path):
    ellipse = '<ellipse label="dent" cx="20" cy="15" rx="8" ry="5"/>'
    circle = {"label": "dent", "shape_type": "circle", "points": [[20, 15], [23, 19]]}
    cvat, labelme = photos(tmp_path / "cvat", "1.jpg"), photos(tmp_path / "labelme", "1.jpg")
    (cvat / "annotations.xml").write_text(f'<annotations><image name="1.jpg">{ellipse}</image></annotations>')
    (labelme / "1.json").write_text(json.dumps({"imagePath": "1.jpg", "shapes": [circle]}))
    assert boxes_of(read(cvat)) == {"1.jpg": [(12, 10, 28, 20, "dent")]}
    assert boxes_of(read(labelme)) == {"1.jpg": [(15, 10, 25, 20, "dent")]}


def test_cvats_rotation_turns_a_voc_box(tmp_path):
    file = write_voc(photos(tmp_path, "1.jpg"), {"1.jpg": [(10, 18, 30, 22, "dent")]}) / "1.xml"
    rotation = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
    file.write_text(file.read_text().replace("</object>", f"{rotation}</object>"))
    assert boxes_of(read(tmp_path)) == {"1.jpg": [(18, 10, 22, 30, "dent")]}


def test_vocs_void_border_in_a_palette_mask_is_no_object(tmp_path):
    values = np.zeros((40, 60), np.uint8)
    values[4:20, 6:30] = 255
    values[6:18, 8:28] = 1
    mask = Image.fromarray(values).convert("P")
    mask.putpalette([0, 0, 0, 128, 0, 0, *[9] * 3 * 253, 224, 224, 192])
    mask.save(made(tmp_path / "masks" / "1.png"))
    manifest = read(photos(tmp_path / "data", "1.jpg"), annotations=tmp_path / "masks")
    assert boxes_of(manifest) == {"1.jpg": [(8, 6, 28, 18, "object")]}


def test_label_studios_coco_for_a_turned_photo_is_upright(tmp_path):
    """It states the stored size, and scales polygons to that."""
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (40, 60)).save(tmp_path / "1.jpg", exif=exif)
    shapes = [
        {"bbox": [45, 5, 10, 10], "segmentation": []},
        {"bbox": [4, 15, 8, 30], "segmentation": [[4, 15, 12, 45]]},
    ]
    annotations, info = [{"image_id": 0, "category_id": 0} | one for one in shapes], {"contributor": "Label Studio"}
    write_coco(tmp_path, {"1.jpg": BOXES["2.jpg"]}, (40, 60), annotations=annotations, info=info)
    assert boxes_of(read(tmp_path)) == {"1.jpg": [(6, 10, 18, 30, "rust"), (45, 5, 55, 15, "rust")]}


@pytest.mark.parametrize(
    "spelling",
    [
        r"..\..\label-studio\media\upload\3\0a1b2c3{i}-{i}.jpg",
        "/data/local-files/?d=parts%5Cnew%20ones%5C{i}.jpg",
        "https://example.com/parts/new%20ones/{i}.jpg?signed=1",
        r"C:\Users\me\parts\new ones\{i}.JPG",
    ],
)
def test_a_tools_own_paths_find_the_users_photos(tmp_path, spelling):
    drawn = {spelling.format(i=name[0]): some for name, some in BOXES.items()}
    data = photos(tmp_path / "data", *within("new ones"))
    assert boxes_of(read(data, annotations=write_coco(tmp_path, drawn) / "result.json")) == BOXES


def test_a_boxs_class_is_the_images_however_its_accents_are_spelled(tmp_path):
    write_coco(photos(tmp_path, "1.jpg"), {"1.jpg": [(1, 1, 9, 9, "de\u0301faut"), (2, 2, 8, 8, "rust")]})
    assert boxes_of(read(tmp_path)) == {"1.jpg": [(1, 1, 9, 9, "défaut"), (2, 2, 8, 8, "rust")]}


def test_two_uploads_of_one_name_are_refused(tmp_path):
    write_coco(photos(tmp_path, "1.jpg"), {"0a1b2c3d-1.jpg": BOXES["1.jpg"], "ffff2c3d-1.jpg": BOXES["2.jpg"]})
    with pytest.raises(FixcoreError, match=r"could both be 1\.jpg"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("files", "line", "label"),
    [
        ({}, "3 0.1 0.5 0.5 0.25 0.4 0.75\r\n", "3"),
        (
            {"classes.txt": "rust\ndent", "notes.json": '{"categories": [{"id": "0", "name": "dent"}]}'},
            "0 .3 .5 .4 .5",
            "dent",
        ),
        ({"set.yaml": "kpt_shape: [2, 2]\nnames: {0: no}"}, "0 .3 .5 .4 .5 .9 .9 0 0", "no"),
        ({"_darknet.labels": "dent\n"}, "\ufeff0 0,3 0,5 0,4 0,5 0,9", "dent"),
    ],
)
def test_a_yolo_line_and_the_name_of_its_class(tmp_path, files, line, label):
    for name, text in (files | {"1.txt": line}).items():
        (photos(tmp_path, "1.jpg") / name).write_text(text, "utf-8")
    assert boxes_of(read(tmp_path)) == {"1.jpg": [(6, 10, 30, 30, label)]}


@pytest.mark.parametrize("given", [None, "", "labels", "data.yaml"])
@pytest.mark.parametrize(
    "files",
    [
        {"autosplit_train.txt": "./images/a/1.jpg\n", "autosplit_val.txt": "./images/b/2.jpg\n", "data.yaml": "nc: 2"},
        {"data.yaml": "path: /elsewhere\ntrain: images/a\nval: [images/b]\nnc: 2"},
        {"data.yaml": "train: /content/set/images/a\nval: C:\\set\\images\\b\nnc: 2"},
        {"data.yaml": "train: one.txt\nval: two.txt\nnc: 2", "one.txt": "images/a/1.jpg", "two.txt": "images/b/2.jpg"},
    ],
)
def test_ultralytics_splits_are_followed_and_unlisted_photos_are_not_learned(tmp_path, files, given):
    photos(tmp_path, "images/a/1.jpg", "images/b/2.jpg", "images/c/3.jpg")
    for name, text in (files | dict.fromkeys(["labels/a/1.txt", "labels/b/2.txt"], "1 .5 .5 .2 .2")).items():
        made(tmp_path / name).write_text(text)
    manifest = read(tmp_path, annotations=None if given is None else tmp_path / given)
    assert (labels_of(manifest), labels_of(manifest, "val")) == ({"images/a/1.jpg": "1"}, {"images/b/2.jpg": "1"})
    assert manifest.left_out == {"images/c/3.jpg": "in no list of a split"}


@pytest.mark.parametrize(
    ("ground", "mark", "suffix", "blur"),
    [
        *((ground, mark, "png", 0) for ground, mark in ((0, 1), (1, 2), (255, 0), (2, 1), ((9, 9, 200), (255, 0, 0)))),
        *((0, mark, "jpg", 0) for mark in (255, (255, 0, 0), (0, 0, 128))),
        *((ground, 255 - ground, suffix, 1) for ground in (0, 255) for suffix in ("png", "jpg")),
    ],
)
def test_a_mask_gives_its_marks_however_it_was_painted(tmp_path, ground, mark, suffix, blur):
    for name, marked in (("1", True), ("2", False)):
        mask = np.full((200, 300, 3), ground, np.uint8)
        mask[48:80, 32:80] = mark if marked else ground
        Image.fromarray(mask).filter(ImageFilter.GaussianBlur(blur)).save(made(tmp_path / "drawn" / f"{name}.{suffix}"))
    manifest = read(photos(tmp_path, "1.jpg", "2.jpg", size=(300, 200)), annotations=tmp_path / "drawn")
    assert boxes_of(manifest) == {"1.jpg": [(32, 48, 80, 80, "object")], "2.jpg": []}


def test_an_object_that_fills_most_of_its_mask_is_still_the_object(tmp_path):
    drawn = write_masks(tmp_path / "drawn", {"1.jpg": [(0, 4, 60, 40, "")]}, values={"": 255})
    assert boxes_of(read(photos(tmp_path / "data", "1.jpg"), annotations=drawn)) == {
        "1.jpg": [(0, 4, 60, 40, "object")]
    }


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("1.xml", "<annotation><object>", r"1\.xml: it is damaged.*no element found"),
        ("1.xml", "<annotation><object/></annotation>", "xmin must be a number"),
        ("1.xml", "<svg/>", "holds no annotations"),
        ("1.txt", "0 0.5 0.5 0.1", "line 1: a line must have"),
        ("1.txt", "\n0 30 20 10 10", "line 2: .* not pixels"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.json", '{"images": [{"id": 1}], "annotations": []}', "lacks 'file_name'"),
        ("a.json", '{"images": 3, "annotations": []}', "not laid out as its format"),
        ("a.json", '{"images": [{"id": 1}, {"id": 1}], "annotations": []}', "the same id"),
        ("a.json", '{"images": [{"id": 1, "file_name": "9.jpg"}], "annotations": []}', "no image '9.jpg'"),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_file_is_named(tmp_path, name, content, cause):
    (photos(tmp_path, "1.jpg") / name).write_text(content)
    with pytest.raises(FixcoreError, match=cause):
        read(tmp_path, annotations=tmp_path)


@pytest.fixture(scope="module")
def coffee(shared_data):
    return read(shared_data / "coffee-leaves", annotations=shared_data / "coffee-leaves" / "boxes.csv")


@pytest.mark.parametrize("write", [write_voc, write_coco, write_yolo, write_masks])
def test_the_coffee_boxes_load_alike_in_every_format(coffee, tmp_path, write):
    drawn = {coffee.name(row): [box[:5] for box in row.boxes] for row in coffee.rows if row.boxes}
    assert len(drawn) > 250 and coffee.background == "healthy"
    manifest = read_manifest(coffee.folder, Options(annotations=write(tmp_path, drawn, (2048, 1024))))
    assert [row._replace(boxes=in_pixels(row, (2048, 1024))) for row in manifest.rows] == coffee.rows
