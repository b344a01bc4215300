"""What is held out, and what is said about copies."""

import shutil

import pytest
from PIL import Image

from fixcore import FixcoreError
from fixcore.datasets import Options
from fixcore.training.clock import Clock
from fixcore.training.data.image_folder import open_dataset

from helpers import noise, write_folder


def write(root, names):
    for i, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(8, 8, seed=i)).save(root / name)


def parts(samples):
    return {sample.id[-9:-4] for sample in samples}


@pytest.mark.parametrize("group", [r"part\d", r"_part(\d)\.png", r"^light\d_(part\d)"])
def test_a_group_stays_on_one_side_even_across_classes(tmp_path, group):
    write(tmp_path, [f"{name}/light{i}_part{j}.png" for name in ("bad", "good") for i in range(4) for j in range(6)])
    plain, grouped = open_dataset(tmp_path), open_dataset(tmp_path, options=Options(group=group))
    assert parts(plain.held_out) <= parts(plain.train)
    assert parts(grouped.held_out) == {"part5"} and len(grouped.held_out) == 8 and "part5" not in parts(grouped.train)


def test_a_group_may_be_a_folder_and_what_escapes_it_is_reported(tmp_path):
    names = [f"train/{name}/video{i}/{j}.png" for name in "ab" for i in range(3) for j in range(2)]
    write(tmp_path, [*names, "train/a/loose.png", "val/a/video1/9.png"])
    dataset = open_dataset(tmp_path, Clock(report=(said := []).append), Options(group=r"video\d"))
    assert {sample.id.split("/")[2] for sample in dataset.held_out} == {"video2"}
    assert (
        "Groups: 3" in said[-3]
        and "1 image, such as train/a/loose.png" in said[-2]
        and "val/a/video1/9.png" in said[-1]
    )


@pytest.mark.parametrize(
    ("group", "cause"), [("(", "regular expression"), ("nothing", "matches no"), (r"^\w+/", "two groups or more")]
)
def test_groups_that_cannot_be_used_are_refused(tmp_path, group, cause):
    write_folder(tmp_path, {"ant": 3, "bee": 3})
    with pytest.raises(FixcoreError, match=cause):
        open_dataset(tmp_path, options=Options(group=group))


def test_every_label_is_both_learned_and_held_out(tmp_path):
    labels = ["rust;mite", "rust;mite", *["rust"] * 10, *[""] * 8]
    write(tmp_path, [f"{i}.png" for i in range(20)])
    (table := tmp_path / "labels.csv").write_text(
        "\n".join(["path,labels", *map("{}.png,{}".format, range(20), labels)])
    )
    dataset = open_dataset(tmp_path, options=Options(table))
    assert dataset.multilabel and dataset.classes == ("background", "mite", "rust")
    assert dataset.encode(dataset.held_out).sum(dim=0).tolist() == [2, 1, 2]
    assert dataset.encode(dataset.train).sum(dim=0).tolist() == [6, 1, 10]


def test_what_a_run_has_learned_from_is_not_held_out_when_files_come_and_go(tmp_path):
    write_folder(tmp_path, {"ant": 20, "bee": 20})
    before = {sample.id for sample in open_dataset(tmp_path).held_out}
    (tmp_path / "ant" / "frame19.png").unlink()
    assert {sample.id for sample in open_dataset(tmp_path, held_out=before).held_out} == before - {"ant/frame19.png"}


def scenes(root, names):
    """Smooth ones, which are still themselves when they are resized."""
    for i, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(24, 24, 3, seed=i)).resize((160, 160), Image.Resampling.BICUBIC).save(root / name)


@pytest.mark.parametrize(
    "copy",
    [
        shutil.copy,
        lambda original, copy: Image.open(original).save(copy, "BMP"),
        lambda original, copy: Image.open(original).save(copy, "JPEG", quality=80),
        lambda original, copy: Image.open(original).resize((100, 100)).save(copy),
        lambda original, copy: Image.open(original).transpose(Image.Transpose.ROTATE_90).save(copy),
    ],
    ids=["bytes", "pixels", "saved again", "resized", "turned"],
)
def test_a_copy_is_never_held_out_from_its_original(tmp_path, copy):
    scenes(tmp_path, [f"{name}/{i}.png" for name in "ab" for i in range(10)])
    copy(tmp_path / "a/0.png", tmp_path / "a/Copy of 0.png")
    held = {sample.id for sample in open_dataset(tmp_path).held_out}
    assert held == {"a/0.png", "a/Copy of 0.png", "b/8.png", "b/9.png"}


def test_copies_among_arrays_stay_together_too():
    images = noise(12, 8, 8)
    images[5] = images[0]
    assert {sample.id for sample in open_dataset((images, "aaaaaabbbbbb")).held_out} == {"0", "5", "11"}


def test_roboflows_versions_of_a_photo_stay_together(tmp_path):
    write(
        tmp_path, [f"{name}/{name}{i}_jpg.rf.{j:032x}.jpg" for name in "ab" for i in range(6) for j in range(3)][::-1]
    )
    assert sorted(sample.id[2:4] for sample in open_dataset(tmp_path).held_out) == ["a5"] * 3 + ["b5"] * 3


def test_a_class_of_one_photo_is_learned_with_a_warning():
    open_dataset(([noise(8, 8)] * 2 + list(noise(2, 8, 8, seed=1)), "aabb"), Clock(report=(said := []).append))
    assert said == ["Warning: a class has too few different photos to hold one out, so its held-out score is too good."]


def test_copies_in_val_are_left_out_and_other_labels_are_reported(tmp_path):
    write_folder(tmp_path / "train", {"ant": 3, "bee": 3})
    write_folder(tmp_path / "val", {"ant": 2}, seed=1)
    shutil.copy(tmp_path / "train/ant/frame0.png", tmp_path / "train/bee/copy.png")
    shutil.copy(tmp_path / "train/ant/frame2.png", tmp_path / "val/ant/copy.png")
    Image.open(tmp_path / "train/ant/frame1.png").save(tmp_path / "val/ant/copy.bmp")
    dataset = open_dataset(tmp_path, Clock(report=(said := []).append))
    assert [sample.id for sample in dataset.val] == ["val/ant/frame0.png", "val/ant/frame1.png"]
    assert "Left out: val/ant/copy.bmp: a copy of a training image (train/ant/frame1.png)." in said
    assert (
        "Warning: some duplicates have different labels, such as train/ant/frame0.png and train/bee/copy.png." in said
    )
