"""Which folders are splits, which are classes, and what is left out."""

import pytest
from annotating import labels_of, made, photos, read, said, write_masks

from fixcore import FixcoreError


@pytest.mark.parametrize(
    ("train", "other", "split"),
    [
        ("train/{}", "val/{}", "val"),
        ("Training/{}", "Testing/{}", "test"),
        ("training_set/{}", "validation/{}", "val"),
        ("train2017/{}", "val2017/{}", "val"),
        ("train/{}", "holdout/{}", "test"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}", "test"),
        ("{}/train", "{}/test", "test"),
        ("{}/Train/day1", "{}/Valid", "val"),
        ("archive/train/{}", "archive/val/{}", "val"),
        ("images/train/{}", "images/val/{}", "val"),
        ("train/images/{}", "valid/images/{}", "val"),
        ("{}", "val/{}", "val"),
        ("{}", "valid/{}", "val"),
        ("{}", "test/{}", "test"),
        ("{}", "{}/val", "val"),
    ],
)
def test_splits_never_become_classes(tmp_path, train, other, split):
    names = [{f"{where.format(name)}/1.png": name for name in ("cat", "dog")} for where in (train, other)]
    manifest = read(photos(tmp_path, *names[0], *names[1]))
    assert (labels_of(manifest), labels_of(manifest, split)) == tuple(names)
    assert manifest.classes == ("cat", "dog") and manifest.has_splits and not manifest.left_out


@pytest.mark.parametrize("under", ["", "train/"])
@pytest.mark.parametrize(
    "classes",
    [
        ("bus", "car", "train"),
        ("control", "test"),
        ("not_valid", "valid"),
        ("freight_train", "passenger_train"),
        ("blood_test", "urine_test", "x_ray"),
        ("test1", "test2"),
        ("data", "images"),
        ("mask", "no_mask"),
        ("2", "10"),
    ],
)
def test_a_class_may_be_named_like_a_split_or_a_tools_folder(tmp_path, classes, under):
    manifest = read(photos(tmp_path, *(f"{under}{name}/1.png" for name in classes)))
    assert manifest.classes == classes and not manifest.has_splits and not manifest.left_out


def test_a_folder_with_two_readings_needs_a_flag(tmp_path):
    photos(tmp_path, "expired/1.png", "forged/1.png", "valid/1.png")
    with pytest.raises(FixcoreError, match=r"valid/ could be a split or a class: pass --folders splits, or classes"):
        read(tmp_path)
    assert read(tmp_path, folders="classes").classes == ("expired", "forged", "valid")
    assert read(tmp_path, folders="splits").left_out == {"valid/1.png": "in no folder of a class"}


def test_a_folder_that_has_the_classes_again_is_no_class(tmp_path):
    photos(tmp_path, "cat/1.png", "dog/1.png", "unseen/cat/1.png", "unseen/dog/1.png")
    with pytest.raises(FixcoreError, match="unseen/ could be a split or a class: pass --folders splits"):
        read(tmp_path)
    assert labels_of(read(tmp_path, folders="splits"), "val") == {"unseen/cat/1.png": "cat", "unseen/dog/1.png": "dog"}


def test_trains_are_a_class_beside_a_val_that_has_them_too(tmp_path):
    manifest = read(photos(tmp_path, "bus/1.png", "train/1.png", "val/bus/1.png", "val/train/1.png"))
    assert labels_of(manifest) == {"bus/1.png": "bus", "train/1.png": "train"} and len(manifest.split("val")) == 2


@pytest.mark.parametrize("classes", [("bus", "test", "train"), ("rejection", "validation")])
def test_any_folders_may_be_declared_classes(tmp_path, classes):
    assert read(photos(tmp_path, *(f"{name}/1.png" for name in classes)), folders="classes").classes == classes


def test_lists_of_several_folds_are_refused(tmp_path):
    for name, text in {"train1": "a/1.png", "test1": "a/2.png", "train2": "a/2.png", "test2": "a/1.png"}.items():
        (photos(tmp_path, "a/1.png", "a/2.png") / f"{name}.txt").write_text(text)
    with pytest.raises(FixcoreError, match="keep one list for each split"):
        read(tmp_path)


def test_a_val_without_classes_is_no_class(tmp_path):
    manifest = read(photos(tmp_path, "cat/1.png", "dog/1.png", "val/1.png"))
    assert manifest.classes == ("cat", "dog") and list(manifest.left_out) == ["val/1.png"]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ([], "has no images$"),
        (["1.png"], "no images in folders of their class"),
        (["Training/1.png", "Testing/1.png"], "no images in folders of their class"),
    ],
)
def test_a_folder_without_classes_is_refused(tmp_path, names, cause):
    with pytest.raises(FixcoreError, match=cause):
        read(photos(tmp_path, *names))


@pytest.mark.parametrize(
    "files",
    [
        {"ImageSets/Main/train.txt": "1\n2\n3", "ImageSets/Main/val.txt": "2\n", "ImageSets/Layout/val.txt": "1\n"},
        {"val.txt": "a/2.png,0", "conf.yaml": "a: {{b}}\n---\n"},
        {"valid.txt": "data/a/2.png 0\r\n", "test.txt": ""},
        {"labels.csv": "file,label,split\n1.png,a,Training\n2.png,a,validation\n3.png,b,"},
    ],
)
def test_splits_may_be_lists(tmp_path, files):
    for name, text in files.items():
        made(tmp_path / name).write_text(text)
    table = tmp_path / "labels.csv" if "labels.csv" in files else None
    manifest = read(photos(tmp_path, "a/1.png", "a/2.png", "b/3.png"), labels=table)
    assert (labels_of(manifest), labels_of(manifest, "val")) == ({"a/1.png": "a", "b/3.png": "b"}, {"a/2.png": "a"})


def test_a_list_cannot_bring_a_photo_of_val_into_training(tmp_path):
    (photos(tmp_path, "train/a/1.png", "val/a/2.png") / "train.txt").write_text("train/a/1.png\nval/a/2.png")
    assert labels_of(read(tmp_path), "val") == {"val/a/2.png": "a"}


def test_each_file_that_is_left_out_has_its_reason(tmp_path):
    photos(tmp_path, "train/a/1.png", "train/b/1.png", "train/1.png", "val/1.png", "val/2.png", "extra/a/1.png")
    for name in ("a/1.CR2", "b/notes.txt", "b/cut.png", "b/.DS_Store", "__MACOSX/1.png"):
        made(tmp_path / "train" / name).touch()
    manifest = read(tmp_path)
    assert labels_of(manifest) == {"train/a/1.png": "a", "train/b/1.png": "b"} and len(manifest.rows) == 2
    assert manifest.left_out == {
        "extra/a/1.png": "in no folder of a split",
        **dict.fromkeys(["train/1.png", "val/1.png", "val/2.png"], "in no folder of a class"),
        "train/a/1.CR2": "not an image that fixcore reads",
        "train/b/notes.txt": "not read as labels or annotations",
        "train/b/cut.png": "cannot be read (it is empty)",
    }
    assert "Left out: 3 files, such as train/1.png: in no folder of a class." in said(manifest)


def test_files_are_in_order_of_their_numbers_and_links_are_followed_once(tmp_path):
    photos(tmp_path, "data/a/10.png", "data/a/9.png", "data/b/1.png", "day2/1.png")
    links = {"data/b/day2": "day2", "data/b/latest": "day2", "data/b/up": "data", "day2/back": "data/b"}
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    assert list(labels_of(read(tmp_path / "data"))) == ["a/9.png", "a/10.png", "b/1.png", "b/day2/1.png"]


@pytest.mark.parametrize(
    ("where", "ending"),
    [
        ("", ".png"),
        ("", "_mask.png"),
        ("", "_GT.bmp"),
        ("masks", ".jpg"),
        ("", "_mask_1.png"),
        ("labels", "_P.png"),
        ("annotations/trimaps", ".png"),
    ],
)
def test_masks_are_never_photos(tmp_path, where, ending):
    names = ["bad/1.jpg", "bad/2.jpg", "good/1.jpg"]
    boxes = dict.fromkeys(names[:2], ((8, 8, 24, 16, ""),)) | {names[2]: []}
    write_masks(photos(tmp_path, *names) / where, boxes, ending=ending, values={"": 255})
    manifest = read(tmp_path)
    assert list(labels_of(manifest)) == names
    assert list(manifest.left_out.values()) == ["a mask or a preview, not a photo"] * 3


def test_photos_that_are_named_like_masks_are_photos(tmp_path):
    names = ["bare/1.jpg", "bare/1.png", "bare/1_mask.png", "mask/1.png"]
    assert list(labels_of(read(photos(tmp_path, *names)))) == names


@pytest.mark.parametrize(
    "classes", [("invoice", "shipping_label"), ("invoice", "labels", "receipt"), ("a", "b", "mask")]
)
def test_scans_in_black_and_white_are_photos_whatever_their_class_is_called(tmp_path, classes):
    write_masks(tmp_path, {f"{name}/1.png": [(8, 8, 24 + i, 16, "")] for i, name in enumerate(classes)})
    assert read(tmp_path).classes == classes


@pytest.mark.parametrize(
    ("classes", "given", "background"),
    [
        (("bird", "drone"), None, ""),
        (("bird", "drone"), "none", ""),
        (("none", "pothole"), "none", "none"),
        (("a", "b"), "b", "b"),
    ],
)
def test_class_folders_have_a_background_only_if_it_is_named(tmp_path, classes, given, background):
    manifest = read(photos(tmp_path, *(f"{name}/1.png" for name in classes)), background=given)
    assert manifest.background == background and ("--background" in said(manifest)) == (not background)


def test_the_one_class_without_boxes_is_the_background_unless_there_is_to_be_none(tmp_path):
    (table := photos(tmp_path, "a/1.png", "b/1.png") / "boxes.csv").write_text("path,x0,y0,x1,y1\nb/1.png,1,1,9,9")
    assert [read(tmp_path, annotations=table, background=given).background for given in (None, "none")] == ["a", ""]
    assert not read(photos(tmp_path, "c/1.png"), annotations=table).background
    with pytest.raises(FixcoreError, match="'d' is not one of the classes a, b, c"):
        read(tmp_path, background="d")
