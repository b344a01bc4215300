"""Which folders are splits, which are classes, and what is passed over."""

import shutil

import pytest
from annotating import made, photos, read, summary, write_masks

from fixcore import FixcoreError
from fixcore.io.dataset import fingerprint


@pytest.mark.parametrize(
    ("train", "other", "split"),
    [
        ("train/{}", "val/{}", "val"),
        ("Training/{}", "Testing/{}", "test"),
        ("training_set/{}", "validation/{}", "val"),
        ("train2017/{}", "val2017/{}", "val"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}", "test"),
        ("{}/train", "{}/test", "test"),
        ("{}/Train/day1", "{}/Valid", "val"),
        ("archive/train/{}", "archive/val/{}", "val"),
        ("images/train/{}", "images/val/{}", "val"),
        ("train/images/{}", "valid/images/{}", "val"),
    ],
)
def test_splits_never_become_classes(tmp_path, train, other, split):
    names = [{f"{where.format(name)}/1.png": name for name in ("cat", "dog")} for where in (train, other)]
    dataset, said = read(photos(tmp_path, *names[0], *names[1]))
    assert (summary(dataset), summary(dataset, split)) == tuple(names)
    assert dataset.classes == ("cat", "dog") and dataset.has_splits and not said


@pytest.mark.parametrize("classes", [("car", "train"), ("control", "test"), ("freight_train", "tram"), ("2", "10")])
def test_a_class_may_be_named_like_a_split(tmp_path, classes):
    dataset, _ = read(photos(tmp_path, *(f"{name}/1.png" for name in classes)))
    assert dataset.classes == classes and not dataset.has_splits


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ([], "has no images$"),
        (["1.png"], "no images in folders of their class"),
        (["Training/1.png", "Testing/1.png"], "no folders of classes in its Testing and Training"),
        (["cat/train/1.png", "cat/test/1.png", "dog/1.png"], "cat/ is divided into splits and dog/ is not"),
        (["train/a/1.png", "val/a/1.png", "valid/a/1.png"], "both val/ and valid/"),
    ],
)
def test_a_layout_that_is_not_understood_is_refused(tmp_path, names, cause):
    with pytest.raises(FixcoreError, match=cause):
        read(photos(tmp_path, *names))


@pytest.mark.parametrize(
    "files",
    [
        {"ImageSets/Main/train.txt": "1\n2\n", "ImageSets/Main/val.txt": "2\n", "ImageSets/Layout/val.txt": "1\n"},
        {"valid.txt": "data/a/2.png 0\r\n", "test.txt": ""},
        {"labels.csv": "file,label,split\n1.png,a,Training\n2.png,a,validation\n3.png,b,"},
    ],
)
def test_splits_may_be_lists(tmp_path, files):
    for name, text in files.items():
        made(tmp_path / name).write_text(text)
    labels = tmp_path / "labels.csv" if "labels.csv" in files else None
    dataset, _ = read(photos(tmp_path, "a/1.png", "a/2.png", "b/3.png"), labels=labels)
    assert (summary(dataset), summary(dataset, "val")) == ({"a/1.png": "a", "b/3.png": "b"}, {"a/2.png": "a"})


def test_all_that_is_passed_over_is_reported(tmp_path):
    photos(tmp_path, "train/a/1.png", "train/b/1.png", "train/1.png", "val/1.png", "val/2.png", "extra/a/1.png")
    for name in ("a/1.CR2", "a/2.cr2", "raw/3.cr2", "b/notes", "b/.DS_Store", "__MACOSX/1.png"):
        made(tmp_path / "train" / name).touch()
    dataset, said = read(tmp_path)
    assert summary(dataset) == {"train/a/1.png": "a", "train/b/1.png": "b"} and not dataset.val
    assert said.replace(f"{tmp_path}/", "").splitlines() == [
        "Left out: 1 image in no folder of a split, such as extra/a/1.png",
        "Passed over 4 files without the suffix of an image that fixcore reads: 3 .cr2, 1 without a suffix",
        "Left out: 1 image in no folder of a class, such as train/1.png",
        "Left out: 2 images in no folder of a class, such as val/1.png",
        "Left out: train/raw has no images",
    ]


def test_files_are_in_order_of_their_numbers_and_links_are_followed_once(tmp_path):
    photos(tmp_path, "data/a/10.png", "data/a/9.png", "data/b/1.png", "day2/1.png")
    links = {"data/b/day2": "day2", "data/b/latest": "day2", "data/b/up": "data", "day2/back": "data/b"}
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    assert list(summary(read(tmp_path / "data")[0])) == ["a/9.png", "a/10.png", "b/1.png", "b/day2/1.png"]


@pytest.mark.parametrize(("where", "ending"), [("", ".png"), ("", "_mask.png"), ("", "_GT.bmp"), ("masks", ".jpg")])
def test_masks_are_never_photos(tmp_path, where, ending):
    names = ["bad/1.jpg", "bad/2.jpg", "good/1.jpg"]
    boxes = dict.fromkeys(names[:2], ((8, 8, 24, 16, ""),)) | {names[2]: []}
    write_masks(photos(tmp_path, *names) / where, boxes, ending=ending, values={"": 255})
    dataset, said = read(tmp_path)
    assert list(summary(dataset)) == names and said.startswith("Left out: 3 masks") and "\n" not in said


def test_photos_that_are_named_like_masks_are_photos(tmp_path):
    names = ["bare/1.jpg", "bare/1.png", "bare/1_mask.png", "mask/1.png"]
    dataset, said = read(photos(tmp_path, *names))
    assert list(summary(dataset)) == names and not said


def test_flat_images_are_photos_whatever_their_folder_is_called(tmp_path):
    names = ["a/1.png", "b/1.png"]
    write_masks(tmp_path / "shape_labels", dict.fromkeys(names, ((8, 8, 24, 16, ""),)))
    assert list(summary(read(tmp_path / "shape_labels")[0])) == names


def test_a_fingerprint_follows_the_content(tmp_path):
    photos(tmp_path, "1.bmp", "2.bmp", size=(400, 400))
    shutil.copy(tmp_path / "1.bmp", tmp_path / "3.bmp")
    first, second, copy = (fingerprint(tmp_path / f"{i}.bmp") for i in (1, 2, 3))
    assert first == copy != second
