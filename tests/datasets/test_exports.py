"""The folder that each labelling tool writes is read as it is."""

import json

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


def labelimg_voc(root):
    write_voc(photos(root, *BOXES), BOXES)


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


def cvat_voc_with_polygons(root):
    """Its rectangles are in the XML, and its polygons only in the masks."""
    write_voc(photos(root, *within("JPEGImages")) / "Annotations", BOXES | {"2.jpg": []})
    write_masks(root / "SegmentationClass", {"2.jpg": BOXES["2.jpg"]}, values={"rust": (61, 61, 245)})
    (root / "labelmap.txt").write_text("background:0,0,0::\ndent:250,50,83::\nrust:61,61,245::\n")


def cvat_coco_with_two_subsets(root):
    photos(root, *within("images/default"), *within("images/Validation"))
    for subset in ("default", "Validation"):
        write_coco(root, BOXES, file=f"annotations/instances_{subset}.json")


def cvat_xml(root):
    (photos(root, *within("images")) / "annotations.xml").write_text(
        """<annotations><version>1.1</version>
        <image id="0" name="1.jpg" width="60" height="40">
          <box label="dent" xtl="7" ytl="2" xbr="17" ybr="18" rotation="90"/>
          <mask label="rust" rle="0, 273" left="30" top="20" width="21" height="13"/>
        </image>
        <image id="1" name="2.jpg" width="60" height="40"><polygon label="rust" points="8,8;24,9;20,16"/></image>
        <image id="2" name="3.jpg" width="60" height="40"/></annotations>"""
    )


def coco_itself(root):
    for split in ("train2017", "val2017"):
        write_coco(photos(root, *within(split)), BOXES, file=f"annotations/instances_{split}.json")
        write_coco(root, {"1.jpg": [(1, 1, 5, 5, "person")]}, file=f"annotations/person_keypoints_{split}.json")
        captions = {"images": [{"id": 1, "file_name": "1.jpg"}], "annotations": [{"image_id": 1, "caption": "A part."}]}
        (root / f"annotations/captions_{split}.json").write_text(json.dumps(captions))


def label_studio_json(root):
    tasks = []
    for name, some in BOXES.items():
        shapes = [
            {
                "x": x0 / 0.6,
                "y": y0 / 0.4,
                "width": (x1 - x0) / 0.6,
                "height": (y1 - y0) / 0.4,
                "rectanglelabels": [label],
            }
            for x0, y0, x1, y1, label in some
        ]
        result = [{"original_width": 60, "original_height": 40, "value": shape} for shape in shapes]
        tasks.append({"data": {"image": f"/data/upload/3/0a1b2c3d-{name}"}, "annotations": [{"result": result}]})
    (photos(root, *BOXES) / "project.json").write_text(json.dumps(tasks))


def labelme_json(root):
    for name, some in BOXES.items():
        shapes = [{"label": box[4], "points": [box[2:4], box[:2]], "shape_type": "rectangle"} for box in some]
        document = {"shapes": shapes, "imagePath": name, "imageWidth": 60, "imageHeight": 40, "flags": {}}
        (photos(root, name) / name).with_suffix(".json").write_text(json.dumps(document))


def labelme_voc(root):
    photos(
        root,
        *within("JPEGImages"),
        *within("SegmentationClassVisualization"),
        *within("SegmentationObjectVisualization"),
    )
    write_masks(root / "SegmentationClass", BOXES, values={"dent": 1, "rust": 2})
    write_masks(root / "SegmentationObject", BOXES)
    (root / "class_names.txt").write_text("_background_\ndent\nrust")


def labelme_coco(root):
    write_coco(
        photos(root, *within("JPEGImages"), *within("Visualization")), within("JPEGImages"), file="annotations.json"
    )


def roboflow_retinanet(root):
    rows = [",".join(map(str, (name, *box))) for name, some in BOXES.items() for box in some]
    for split in ("train", "valid"):
        (photos(root / split, *BOXES) / "_annotations.csv").write_text("\n" + "\n".join(rows))


def ultralytics_without_empty_files(root):
    ultralytics(root)
    (root / "labels/train/3.txt").unlink()


WITH_VAL = (cvat_coco_with_two_subsets, coco_itself, roboflow_coco, roboflow_yolo, roboflow_retinanet)
WITH_VAL += (ultralytics, ultralytics_without_empty_files)


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(
    "export",
    [
        *(labelimg_voc, labelimg_yolo, cvat_voc, cvat_voc_with_polygons, cvat_coco, cvat_yolo, cvat_masks, cvat_xml),
        *(label_studio_coco, label_studio_yolo, label_studio_json, labelme_json, labelme_voc, labelme_coco),
        *(roboflow_masks, *WITH_VAL),
    ],
)
def test_an_export_is_read_as_it_is(tmp_path, export, named):
    export(tmp_path)
    manifest = read(tmp_path, annotations=tmp_path if named else None)
    for split in ("train", "val") if export in WITH_VAL else ("train",):
        assert boxes_of(manifest, split) == BOXES
        assert list(labels_of(manifest, split).values()) == ["dent|rust", "rust", "background"]
    assert (manifest.background, manifest.has_splits) == ("background", export in WITH_VAL)
    assert "no such image" not in said(manifest)


def test_cvats_polygons_are_found_from_its_folder_of_xml(tmp_path):
    cvat_voc_with_polygons(tmp_path)
    assert boxes_of(read(tmp_path / "JPEGImages", annotations=tmp_path / "Annotations")) == BOXES


def test_a_photo_that_labelme_flags_to_ignore_is_left_out(tmp_path):
    labelme_json(tmp_path)
    (tmp_path / "3.json").write_text(json.dumps({"shapes": [], "imagePath": "3.jpg", "flags": {"__ignore__": True}}))
    assert list(read(tmp_path).left_out) == ["3.jpg"]
