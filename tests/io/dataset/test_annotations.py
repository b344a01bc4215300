"""Pascal VOC, COCO, YOLO and masks, in the folders that each tool exports."""

import numpy as np
import pytest
from annotating import made, photos, read, summary, write_coco, write_masks, write_voc, write_yolo
from PIL import Image, ImageFilter

from fixcore import FixcoreError

BOXES = {"1.jpg": [(4, 5, 20, 15, "dent"), (30, 20, 51, 33, "rust")], "2.jpg": [(8, 8, 24, 16, "rust")], "3.jpg": []}


def within(folder, boxes=BOXES):
    return {f"{folder}/{name}": some for name, some in boxes.items()}


def labelimg_voc(root):
    write_voc(photos(root, *BOXES), {name: some for name, some in BOXES.items() if some})


def labelimg_yolo(root):
    write_yolo(photos(root, *BOXES), BOXES)


def cvat_voc(root):
    write_voc(photos(root, *within("JPEGImages")) / "Annotations", BOXES)
    made(root / "ImageSets/Main/default.txt").write_text("1\n2\n3\n")


def cvat_coco(root):
    write_coco(photos(root, *within("images/default")), BOXES, file="annotations/instances_default.json")


def cvat_yolo(root):
    write_yolo(photos(root, *within("obj_train_data")), within("obj_train_data"), names="obj.names")
    (root / "train.txt").write_text("obj_train_data/1.jpg")


def cvat_masks(root):
    photos(root, *within("JPEGImages"))
    write_masks(root / "SegmentationClass", BOXES, values={"dent": (250, 50, 83), "rust": (61, 61, 245)})
    write_masks(root / "SegmentationObject", BOXES)
    legend = "# label:color_rgb:parts:actions\nbackground:0,0,0::\ndent:250,50,83::\nrust:61,61,245::\n"
    (root / "labelmap.txt").write_text(legend)


def label_studio_coco(root):
    write_coco(photos(root, *within("images")), {f"images\\7/0a1b2c3d-{name}": some for name, some in BOXES.items()})


def label_studio_yolo(root):
    write_yolo(photos(root, *within("images")), within("labels"))
    (root / "notes.json").write_text('{"categories": []}')


def roboflow_coco(root):
    for split in ("train", "valid"):
        write_coco(photos(root / split, *BOXES), BOXES, file="_annotations.coco.json")


def roboflow_yolo(root):
    photos(root, *within("train/images"), *within("valid/images"))
    write_yolo(root, within("train/labels") | within("valid/labels"), names="data.yaml")
    (root / "README.roboflow.txt").write_text("Exported.")


def roboflow_masks(root):
    write_masks(photos(root / "train", *BOXES), BOXES, ending="_mask.png", values={"dent": 1, "rust": 2})
    (root / "train" / "_classes.csv").write_text("Pixel Value, Class\n0, background\n1, dent\n2, rust\n")


def ultralytics(root):
    photos(root, *within("images/train"), *within("images/val"))
    write_yolo(root, within("labels/train") | within("labels/val"), names="data.yaml")
    (root / "data.yaml").write_text("names:\n  0: dent\n  1: rust\n")


@pytest.mark.parametrize(
    "export",
    [
        *(labelimg_voc, labelimg_yolo, cvat_voc, cvat_coco, cvat_yolo, cvat_masks),
        *(label_studio_coco, label_studio_yolo, roboflow_coco, roboflow_yolo, roboflow_masks, ultralytics),
    ],
)
def test_an_export_gives_labels_and_boxes(tmp_path, export):
    export(tmp_path)
    dataset, said = read(tmp_path, annotations=tmp_path)
    for split in filter(None, (dataset.train, dataset.val)):
        assert {example.path.name: list(example.boxes) for example in split} == BOXES
        assert [example.labels for example in split] == [("dent", "rust"), ("rust",), ("background",)]
    assert dataset.classes == ("background", "dent", "rust")
    assert bool(dataset.val) == (export in (roboflow_coco, roboflow_yolo, ultralytics))
    assert "Skipped" not in said and "Left out" not in said


def test_one_split_takes_only_its_own_annotations(tmp_path):
    photos(tmp_path, "train/images/1.jpg", "valid/images/1.jpg")
    boxes = {"train/labels/1.jpg": [(1, 1, 9, 9, "dent")], "valid/labels/1.jpg": [(2, 2, 8, 8, "rust")]}
    dataset, _ = read(tmp_path / "valid", annotations=write_yolo(tmp_path, boxes))
    assert dataset.train[0].boxes == ((2, 2, 8, 8, "rust"),)


def test_a_split_with_no_annotations_is_not_taken_for_background(tmp_path):
    write_voc(photos(tmp_path, *within("train"), "val/4.jpg"), within("train"))
    dataset, said = read(tmp_path, annotations=tmp_path, background="good")
    assert summary(dataset)["train/3.jpg"] == "good" and not dataset.val
    assert "1 image in a split that has no annotations" in said


def test_folders_of_classes_give_the_labels_and_boxes_take_them(tmp_path):
    data = photos(tmp_path / "data", *within("bad"), "good/1.jpg")
    dataset, said = read(data, annotations=write_voc(tmp_path / "xml", within("bad")))
    assert "Boxes of dent, rust count for their image's label" in said
    assert (dataset.classes, dataset.background) == (("bad", "good"), "good")
    assert [[box.label for box in example.boxes] for example in dataset.train] == [["bad", "bad"], ["bad"], [], []]


def test_a_stray_click_is_counted_and_skipped(tmp_path):
    write_coco(photos(tmp_path, "1.jpg"), {"1.jpg": [(4, 4, 4, 4, "dent"), (1, 1, 9, 9, "rust")]})
    dataset, said = read(tmp_path, annotations=tmp_path / "result.json")
    assert summary(dataset) == {"1.jpg": "rust"} and "Skipped 1 box with no area" in said


def test_polygons_give_their_bounding_box(tmp_path):
    (photos(tmp_path, "1.jpg") / "1.txt").write_text("3 0.1 0.5 0.5 0.25 0.4 0.75\r\n")
    assert read(tmp_path, annotations=tmp_path)[0].train[0].boxes == ((6, 10, 30, 30, "3"),)


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_a_mask_with_soft_edges_is_one_region(tmp_path, suffix):
    mask = np.zeros((200, 300), np.uint8)
    mask[40:80, 24:72] = 255
    Image.fromarray(mask).filter(ImageFilter.GaussianBlur(1)).save(made(tmp_path / "drawn" / f"1.{suffix}"))
    dataset, _ = read(photos(tmp_path, "1.jpg", size=(300, 200)), annotations=tmp_path / "drawn")
    assert [example.boxes for example in dataset.train] == [((24, 40, 72, 80, "object"),)]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("1.xml", "<annotation><object>", r"1\.xml: it is damaged.*no element found"),
        ("1.xml", "<annotation><object/></annotation>", "xmin must be a number"),
        ("1.xml", "<annotations/>", "holds no Pascal VOC"),
        ("1.txt", "0 0.5 0.5 0.1", "line 1: a line must have"),
        ("1.txt", "\n0 30 20 10 10", "line 2: .* not pixels"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.json", '{"images": [{"id": 1}], "annotations": []}', "lacks 'file_name'"),
        ("a.json", '{"images": 3, "annotations": []}', "not laid out as COCO"),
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
    return read(shared_data / "coffee-leaves", annotations=shared_data / "coffee-leaves" / "boxes.csv")[0]


@pytest.mark.parametrize("write", [write_voc, write_coco, write_yolo, write_masks])
def test_the_coffee_boxes_load_alike_in_every_format(coffee, tmp_path, write):
    examples = coffee.train + coffee.val
    boxes = {one.path.relative_to(coffee.folder).as_posix(): one.boxes for one in examples if one.boxes}
    assert len(boxes) > 250 and coffee.background == "healthy"
    assert read(coffee.folder, annotations=write(tmp_path, boxes, (2048, 1024)))[0] == coffee
