"""Reading and checking a user's images and boxes."""

import itertools
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from fixcore import FixcoreError
from fixcore._utils.torch_settings import torch_threads
from fixcore.datasets import Box, Options
from fixcore.training import clock
from fixcore.training.autoconfig import plan
from fixcore.training.clock import Clock
from fixcore.training.data import image_folder
from fixcore.training.data.image_folder import open_dataset
from fixcore.training.data.splits import interleave, thin_out
from fixcore.training.papers.small_images import ImageSampler
from fixcore.training.recipe import TaskConfig, parse_recipe

from helpers import noise, write_folder


@pytest.fixture
def folder(tmp_path):
    write_folder(tmp_path / "train", {"ant": 20, "bée": 4, "cat": 3})
    write_folder(tmp_path / "val", {"cat": 2}, seed=1)
    return tmp_path


def test_what_is_hidden_or_no_image_is_ignored_and_what_is_unreadable_is_named(folder):
    write_folder(folder / "train", {".ipynb_checkpoints": 1, "notes": 0})
    for name in ("ant/._frame0.png", "ant/Thumbs.db", "ant/cut.png", "cat/empty.JPG"):
        (folder / "train" / name).write_bytes(b"")
    dataset = open_dataset(folder, Clock(report=(said := []).append))
    assert dataset.classes == ("ant", "bée", "cat") and (len(dataset.samples), len(dataset.val)) == (27, 2)
    assert all(any(name in line for line in said) for name in ("cut.png", "empty.JPG"))
    assert dataset.fixed_set(dataset.val).labels.tolist() == [2, 2]


def test_linked_folders_join_their_class_once_and_loops_are_passed_over(folder):
    write_folder(folder / "elsewhere", {"day2": 5})
    links = {
        "train/cat/day2": "elsewhere/day2",
        "train/cat/latest": "elsewhere/day2",
        "train/cat/up": "train",
        "elsewhere/day2/back": "train/cat",
    }
    for link, target in links.items():
        (folder / link).symlink_to(folder / target)
    assert Counter(sample.labels[0] for sample in open_dataset(folder).samples) == {"ant": 20, "bée": 4, "cat": 8}


def test_train_may_be_the_name_of_a_class(tmp_path):
    write_folder(tmp_path, {"train": 2, "car": 2})
    assert open_dataset(tmp_path).classes == ("car", "train")


@pytest.mark.parametrize(
    ("counts", "cause"),
    [
        ({}, "has no images"),
        ({"a": 3, "b": 0}, "only the class 'a'"),
        ({"train": 3, "val": 3}, "no images in folders of their class"),
        ({"a": 3, "b": 1}, "class 'b' .* has one image"),
        ({"train/a": 2, "train/b": 2, "val/c": 1}, "val has classes that train lacks: 'c'"),
    ],
)
def test_a_folder_that_cannot_be_learned_is_refused(tmp_path, counts, cause):
    write_folder(tmp_path, counts)
    with pytest.raises(FixcoreError, match=cause):
        open_dataset(tmp_path)


def test_the_end_of_each_class_is_held_out_and_classes_are_drawn_alike(folder):
    dataset = open_dataset(folder)
    names = sorted(sample.id.removeprefix("train/") for sample in dataset.held_out)
    assert names == ["ant/frame17.png", "ant/frame18.png", "ant/frame19.png", "bée/frame3.png", "cat/frame2.png"]
    assert dataset.encode(dataset.train).bincount().tolist() == [17, 3, 2]
    assert (
        ImageSampler(dataset, TaskConfig(kind="pictures")).draw(300, torch.manual_seed(0)).labels.bincount().min() > 75
    )


def test_images_beyond_the_cache_are_read_again(folder, monkeypatch):
    expected = [sample.pixels() for sample in open_dataset(folder).samples]
    monkeypatch.setattr(image_folder, "SOURCE_BYTES", 10_000)
    samples = open_dataset(folder).samples
    assert 0 < sum(sample.pixels().nbytes for sample in samples if sample.source() is sample.source()) <= 10_000
    np.testing.assert_equal([sample.pixels() for sample in samples], expected)


def test_threads_read_the_same_samples(folder):
    expected = [(sample.id, sample.fingerprint) for sample in open_dataset(folder).samples]
    with torch_threads(3):
        assert [(sample.id, sample.fingerprint) for sample in open_dataset(folder).samples] == expected


def test_a_slow_reading_says_how_long_it_will_take(folder, monkeypatch):
    monkeypatch.setattr(clock, "time", SimpleNamespace(monotonic=itertools.count().__next__))  # A second an image.
    open_dataset(folder, Clock(report=(said := []).append))
    assert said[-1] == "Reading the images will take about 29 seconds."


def test_arrays_and_datasets_are_read_too():
    images, labels = noise(6, 9, 11), np.array([10, 2, 2, 10, 2, 10])
    assert open_dataset((images, labels)).classes == ("2", "10")
    items = torch.utils.data.TensorDataset(torch.from_numpy(images)[:, None] / 255, torch.tensor([0, 1] * 3))
    items.classes = ["yes", "no"]
    dataset = open_dataset(items)
    assert [sample.labels[0] for sample in dataset.samples[:2]] == list(dataset.classes) == ["yes", "no"]
    np.testing.assert_array_equal(dataset.samples[4].pixels()[..., 0], images[4] / np.float32(255))
    for data, cause in [
        ((images, labels[:5]), "6 images and 5 labels"),
        ((images / 2, labels), "item 0 .* from 0 to 1"),
    ]:
        with pytest.raises(FixcoreError, match=cause):
            open_dataset(data)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((28, 28), {"size": 14, "scales": 2, "channels": 1, "action": "polar"}),
        ((96, 128), {"size": 16, "scales": 4, "position_unit": "image"}),
    ],
)
def test_the_retina_fits_the_images(shape, expected):
    config = parse_recipe(plan(open_dataset(([noise(*shape)] * 4, "aabb")), "small"), {}, "").model
    assert {key: getattr(config, key) for key in expected} == expected


def test_targets_are_marked_unknown_or_background(folder):
    (boxes := folder / "boxes.csv").write_text("path,x0,y0,x1,y1\ntrain/bée/frame1.png,1,2,13.5,14", encoding="utf-8")
    dataset = open_dataset(folder, options=Options(annotations=boxes, background="ant"))
    assert {one.id.removeprefix("train/"): one.boxes for one in dataset.samples if one.boxes} == {
        "bée/frame1.png": (Box(1, 2, 13.5, 14, "bée"),)
    }
    targets = ImageSampler(dataset, TaskConfig(kind="pictures")).draw(60, torch.manual_seed(0)).targets[:, 0]
    assert {str(x) for x in targets[:, 0].tolist()} == {"7.25", "nan", "inf"}
    dataset.background = ""  # Two classes have no boxes, and that makes neither a background.
    targets = ImageSampler(dataset, TaskConfig(kind="pictures")).draw(60, torch.manual_seed(0)).targets[:, 0]
    assert {str(x) for x in targets[:, 0].tolist()} == {"7.25", "nan"}


def test_a_grey_picture_may_be_among_colour_ones(folder):
    Image.fromarray(noise(30, 30)).save(folder / "train" / "ant" / "0.png")
    assert plan(open_dataset(folder), "small")["model"]["channels"] == 3


def test_a_speck_of_colour_and_a_faint_deep_signal_are_kept():
    images = np.zeros((4, 500, 500, 3), np.uint8)
    images[1, 5:9, 5:9, 0] = 255
    assert plan(open_dataset((images, "aabb")), "")["model"]["channels"] == 3
    dataset = open_dataset((deep := noise(4, 50, 50) * np.uint16(16), "aabb"))
    assert plan(dataset, "small")["model"]["std"][0] < 0.03
    drawn = ImageSampler(dataset, TaskConfig(kind="pictures")).draw(1, torch.manual_seed(0)).images[0]
    assert any(np.array_equal(drawn[0], image) for image in deep)


def test_subjects_are_pasted_onto_background_where_their_targets_say(tmp_path):
    boxes = write_folder(tmp_path, {"cat": 4})
    write_folder(tmp_path, {"ant": 4}, size=(90, 70))
    dataset = open_dataset(tmp_path, options=Options(background="ant"))
    for sample, box in zip(dataset.samples[4:], boxes.values(), strict=True):
        sample.boxes = (Box(*box, "cat"),)
    scenes = ImageSampler(dataset, TaskConfig(kind="pictures", paste=1)).draw(40, torch.manual_seed(0))
    for image, label, ((x, y),) in zip(scenes.images, scenes.labels, scenes.targets.tolist(), strict=True):
        assert image.shape[2] >= 90 and (image[0, int(y), int(x)] > 70 if label else x == np.inf)


def test_thinning_keeps_every_class_and_leaves_a_small_set_whole():
    dataset = open_dataset((np.zeros((40, 4, 4), np.uint8), ["a", "b"] * 20))
    samples, classes = dataset.samples, dataset.classes
    assert [sample.labels for sample in thin_out(samples, classes, 20)] == [("a",), ("b",)] * 10
    assert thin_out(samples, classes, 40) == interleave(samples, classes)
