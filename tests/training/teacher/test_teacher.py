"""The teacher's features, its head and what it chooses."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import Generator

from fixcore.config import Config
from fixcore.datasets import Box
from fixcore.training.autoconfig import plan
from fixcore.training.clock import Clock
from fixcore.training.data.image_folder import open_dataset
from fixcore.training.data.views import Distortion
from fixcore.training.recipe import TaskConfig, parse_recipe
from fixcore.training.teacher import backbone, head, selection
from fixcore.training.teacher.backbone import Backbone
from fixcore.training.teacher.head import Bag, Readout, fit_head
from fixcore.training.teacher.reading import Reader

from helpers import noise, tiny_teacher

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return Backbone(str(tiny_teacher(tmp_path_factory.mktemp("teacher"))), CPU)


def test_tiles_give_the_features_of_the_whole_image(network, monkeypatch):
    image = torch.from_numpy(noise(3, 150, 411)) / 255
    whole = network(image)
    monkeypatch.setattr(backbone, "TILE", 128)
    assert whole.shape == (10, 26, 12 + 24 + 48)
    torch.testing.assert_close(network(image), whole, rtol=2e-3, atol=2e-3)


def test_features_are_cached_by_content_and_a_damaged_entry_is_made_again(network, tmp_path, monkeypatch):
    monkeypatch.setenv("FIXCORE_CACHE", str(tmp_path))
    image, calls, features = torch.rand(1, 40, 40), [], network.features
    monkeypatch.setattr(network, "features", lambda tile: calls.append(1) or features(tile))
    first = network.cached(image)
    assert torch.equal(network.cached(image.clone()), first) and len(calls) == 1
    next(tmp_path.glob("features/*")).write_bytes(b"junk")
    assert torch.equal(network.cached(image), first) and len(calls) == 2
    assert not torch.equal(network.cached(1 - image), first)


def test_a_bottleneck_block_strides_in_its_middle_convolution():
    torch.manual_seed(0)
    shapes = {"conv1": (2, 4, 1, 1), "conv2": (2, 2, 3, 3), "conv3": (8, 2, 1, 1), "downsample.0": (8, 4, 1, 1)}
    weights, x = {f"b.{name}.weight": torch.randn(shape) for name, shape in shapes.items()}, torch.randn(1, 4, 6, 6)
    for norm, count in {"bn1": 2, "bn2": 2, "bn3": 8, "downsample.1": 8}.items():
        values = {"weight": 1.0, "bias": 0.0, "running_mean": 0.0, "running_var": 1.0}
        weights |= {f"b.{norm}.{key}": torch.full((count,), value) for key, value in values.items()}
    first, second, third, shortcut = (weights[f"b.{name}.weight"] for name in shapes)
    middle = F.conv2d(F.conv2d(x, first).relu(), second, stride=2, padding=1).relu()
    expected = (F.conv2d(middle, third) + F.conv2d(x, shortcut, stride=2)).relu()
    torch.testing.assert_close(backbone.Block(weights, "b", stride=2)(x), expected, rtol=1e-3, atol=1e-3)


def planted(labels):
    """Noise on 5×6 cells, but for one cell for each class above 0."""
    torch.manual_seed(0)
    features, cells = torch.randn(len(labels), 30, 8), torch.randint(30, (len(labels),))
    features[torch.arange(len(labels)), cells, labels] += 6.0 * (labels > 0)
    return [Bag(each.view(5, 6, 8), None, None) for each in features], cells


@pytest.mark.parametrize("background", [(), (0,)], ids=["unnamed", "named"])
def test_the_head_finds_the_deciding_cell_and_no_evidence_for_the_lack_of_one(background):
    labels = torch.arange(90) % 3
    (bags, cells), present = planted(labels), F.one_hot(labels).float()
    fit = fit_head(bags, present, torch.arange(90) % 4, Readout(background, False), Clock())
    assert fit.readout.featureless == (0,) and fit.readout.skill(fit.logits, present) > 0.8
    found = torch.stack([fit.head(bag.features)[..., k].argmax() for bag, k in zip(bags, labels, strict=True)])
    assert (found == cells)[labels > 0].all() and fit.head(bags[0].features)[..., 0].max() < head.NEVER


@pytest.mark.parametrize("classes", [2, 4])
def test_where_every_class_is_something_to_find_the_head_finds_each(classes):
    labels = torch.arange(96) % classes
    (bags, cells), present = planted(labels + 1), F.one_hot(labels).float()
    fit = fit_head(bags, present, torch.arange(96) // 24, Readout((), False), Clock())
    assert fit.readout.featureless == () and fit.readout.skill(fit.logits, present) > 0.8
    found = torch.stack([fit.head(bag.features)[..., k].argmax() for bag, k in zip(bags, labels, strict=True)])
    assert (found == cells).all()


def test_labels_that_mean_nothing_show_no_skill():
    bags, present = planted(torch.zeros(80, dtype=torch.int64))[0], F.one_hot(torch.arange(80) % 2).float()
    fit = fit_head(bags, present, torch.arange(80) // 20, Readout((0,), False), Clock())
    assert fit.readout.skill(fit.logits, present) < head.LEARNED


def test_a_fit_ends_with_the_time(monkeypatch):
    labels, calls, pooled = torch.arange(8) % 2, [], head._pooled
    monkeypatch.setattr(head, "_pooled", lambda *arguments: calls.append(1) or pooled(*arguments))
    fit_head(planted(labels)[0], F.one_hot(labels).float(), torch.arange(8) // 2, Readout((0,), False), Clock(1, 60))
    assert len(calls) == head.LEAST_STEPS * head.BATCH_SIZE


def test_boxes_hold_a_class_to_their_cells(network):
    sample = open_dataset(([noise(64, 160)] * 4, ["a", "b"] * 2)).samples[1]
    sample.boxes = (Box(60, 28, 70, 36, "b"), Box(146, 2, 148, 4, ""))  # The second lies between the cells' centres.
    bag = Reader(network, Config(classes=("a", "b"))).bag(sample, torch.zeros(2, 5, 28), factor=2)
    assert bag.inside[:, 0].all() and not bag.outside[:, 0].any()
    assert bag.inside[:, 1].nonzero().flatten().tolist() == [4, 7]
    assert bag.outside[:, 1].nonzero().flatten().tolist() == [0, 5]


def choices(network, draw, count=24):
    rng, labels = np.random.default_rng(0), ["a", "b", "c"] * count
    images = rng.integers(100, 110, (len(labels), 170, 170, 3), np.uint8)
    for image, label, (x, y) in zip(images, labels, rng.integers(20, 130, (len(labels), 2)), strict=True):
        draw(image[y : y + 20, x : x + 20], label)
    data = open_dataset((images, labels))
    recipe = parse_recipe(plan(data, "teacher"), {}, "")
    return selection.Selection(Reader(network, recipe.model), recipe, data.train, Clock()).run()[1]


def test_marks_that_differ_in_colour_may_be_turned_and_get_no_background(network):
    def draw(patch, label):
        patch[:] = {"a": (255, 0, 0), "b": patch, "c": (0, 0, 255)}[label]

    chosen = choices(network, draw)
    assert "model.background" not in chosen and (chosen["task.mirror"], chosen["task.rotate"]) == (True, 180)


def test_marks_that_differ_in_direction_are_not_turned(network):
    def draw(patch, label):
        if label != "b":
            (patch if label == "a" else patch.swapaxes(0, 1))[np.arange(20) % 8 < 4] = 255

    assert choices(network, draw)["task.rotate"] <= 10


def test_a_window_is_the_crop_under_the_distortions_matrix_and_colours():
    image, center = torch.from_numpy(noise(3, 40, 50)), torch.tensor([[20.0, 18.0]])
    plain, expected = Distortion.draw(TaskConfig(), torch.zeros(3), Generator()), image[:, 14:22, 16:24] / 255
    torch.testing.assert_close(plain.windows(image, center, 8)[0, 0], expected)
    turned = Distortion(torch.tensor([[0.0, -1.0], [1.0, 0.0]]), plain.colours / 2)
    torch.testing.assert_close(turned.windows(image, center, 8)[0, 0], expected.rot90(1, (1, 2)) / 2)
