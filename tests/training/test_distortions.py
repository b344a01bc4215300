"""Training distorts images only in ways that keep the meaning of every class, with a teacher and without one."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from fixcore import Predictor, modelfile, training
from fixcore.training import autoconfig
from fixcore.training.clock import Clock
from fixcore.training.data.image_folder import open_dataset
from fixcore.training.distortions import NO_DISTORTIONS, harmless_distortions
from fixcore.training.papers.pixel_probe import with_harmless_distortions
from fixcore.training.photos.survey import survey
from fixcore.training.recipe import TaskConfig, parse_recipe

from helpers import noise, tiny_teacher

ARROW = np.array([(-1, 0), (0, -1), (0, -0.3), (1, -0.3), (1, 0.3), (0, 0.3), (0, 1)])
DISC = np.array([(np.cos(angle), np.sin(angle)) for angle in np.linspace(0, 2 * np.pi, 24)])
BAR = np.array([(-1, -0.2), (1, -0.2), (1, 0.2), (-1, 0.2)])
WHITE = (230, 230, 230)
COLOURS = [(230, 0, 0), (0, 230, 0), (0, 0, 230), (230, 230, 0), (230, 0, 230), (0, 230, 230), (230, 110, 0), (0, 0, 0)]
OTHERS = {f"disc {i}": (DISC, colour) for i, colour in enumerate(COLOURS)}
# Two classes that one distortion would merge.
PAIRS = {
    "left and right": [(ARROW, WHITE), (ARROW * (-1, 1), WHITE)],
    "up and down": [(ARROW[:, ::-1], WHITE), (ARROW[:, ::-1] * (1, -1), WHITE)],
    "level and tilted": [(BAR, WHITE), (BAR @ [[0.99, 0.14], [-0.14, 0.99]], WHITE)],
    "small and large": [(0.85 * DISC, WHITE), (DISC, WHITE)],
    "dim and bright": [(DISC, (190, 190, 190)), (DISC, (210, 210, 210))],
    "warm and cold": [(DISC, (203, 200, 197)), (DISC, (197, 200, 203))],
}


def drawings(shapes, count, side, seed=0):
    """Each class is a coloured polygon on grey noise: near the middle of a small image, and anywhere in a large one."""
    rng, images, labels = np.random.default_rng(seed), [], []
    radius, reach = (11, 3) if side < 100 else (20, side / 2 - 40)
    for name, (outline, colour) in shapes.items():
        for _ in range(count):
            mask, corners = Image.new("L", (4 * side, 4 * side)), side / 2 + rng.uniform(-reach, reach, 2)
            ImageDraw.Draw(mask).polygon((4 * (corners + radius * outline)).ravel().tolist(), 255)
            ground = Image.fromarray(rng.integers(90, 110, (side, side, 3), np.uint8))
            ground.paste(colour, mask=mask.reduce(4))
            images.append(np.asarray(ground))
            labels.append(name)
    return images, labels


def among_ten(pair):
    return OTHERS | dict(zip(("first", "second"), PAIRS[pair], strict=True))


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return str(tiny_teacher(tmp_path_factory.mktemp("teacher"), width=32))  # A narrower one cannot see a tilt.


def taught(network, examples):
    data, keys = open_dataset(examples), {"teacher.weights": network, "model.glimpse_pool": 1}
    recipe = parse_recipe(autoconfig.plan(data, "large", keys), {"precision": "float32"}, "")
    chosen = survey(recipe, data, torch.device("cpu"), Clock()).chosen
    return {name: chosen.get(f"task.{name}", off) for name, off in NO_DISTORTIONS.items()}


def untaught(examples, own=None):
    data, own = open_dataset(examples), own or {}
    recipe = parse_recipe(autoconfig.plan(data, "small"), own, "")
    task = with_harmless_distortions(recipe, data.train, {f"task.{name}" for name in NO_DISTORTIONS} - set(own)).task
    return {name: getattr(task, name) for name in NO_DISTORTIONS}


@pytest.mark.parametrize(
    ("pair", "name", "most"),
    [
        ("left and right", "mirror", False),
        ("up and down", "rotate", 10),
        ("level and tilted", "rotate", 0),
        ("small and large", "zoom", 0),
        ("dim and bright", "tint", 0),
    ],
)
def test_a_teacher_merges_no_pair_among_ten_classes(network, pair, name, most):
    chosen = taught(network, drawings(among_ten(pair), 16, 176))
    assert chosen[name] <= most and any(chosen.values())


@pytest.mark.parametrize(
    ("pair", "name", "most"),
    [
        ("level and tilted", "rotate", 0),
        ("small and large", "zoom", 0.05),
        ("dim and bright", "tint", 0.034),
        ("warm and cold", "tint", 0),
    ],
)
def test_small_images_have_no_pair_among_ten_classes_merged(pair, name, most):
    assert untaught(drawings(among_ten(pair), 24, 40))[name] <= most


def test_harmless_distortions_are_all_kept(network):
    shapes = dict(list(OTHERS.items())[:3])
    assert untaught(drawings(shapes, 16, 40)) == {
        "mirror": False,
        "rotate": 10,
        "zoom": 0.15,
        "shear": 0.1,
        "tint": 0.1,
    }
    chosen = taught(network, drawings(shapes, 16, 176))
    assert (chosen["mirror"], chosen["rotate"], chosen["zoom"]) == (True, 180, 0.6) and chosen["tint"] > 0


@pytest.mark.parametrize("lack", ["images", "skill"])
def test_where_nothing_shows_them_to_be_safe_there_are_none(network, lack):
    shapes = dict(list(OTHERS.items())[:3])
    if lack == "skill":
        shapes["the same again"] = shapes["disc 0"]
    count = 6 if lack == "images" else 16
    assert taught(network, drawings(shapes, count, 176)) == untaught(drawings(shapes, count, 40)) == NO_DISTORTIONS


def test_the_users_own_distortions_stand():
    assert untaught((noise(8, 20, 20), "ab" * 4), own={"task.zoom": 0.4}) == NO_DISTORTIONS | {"zoom": 0.4}


def test_two_distortions_may_not_take_both_of_a_pairs_cues():
    labels = torch.arange(80) % 2

    def features(task, seed):
        scatter = torch.randn(80, 2, generator=torch.Generator().manual_seed(seed))
        cues = labels[:, None] * torch.tensor([1.0 - task.zoom, 1.0 - task.tint])
        return 10 * cues + scatter + 5 * torch.tensor([task.zoom, task.tint])

    candidates, folds = {"zoom": [1.0], "tint": [1.0]}, torch.arange(80) // 20
    task = harmless_distortions(TaskConfig(), candidates, features, labels, folds)
    assert (task.zoom, task.tint) == (1, 0)


def test_a_model_tells_left_arrows_from_right_ones_among_ten_classes(tmp_path):
    shapes, settings = (
        among_ten("left and right"),
        {"steps": 200, "model.glimpse_pool": 2, "model.size": 32, "model.width": 32, "model.fixations": 2},
    )
    file = training.train(drawings(shapes, 16, 176), out=tmp_path, teacher=tiny_teacher(tmp_path), overrides=settings)
    images, labels = drawings({name: shapes[name] for name in ("first", "second")}, 15, 176, seed=1)
    assert not modelfile.read_metadata(file).recipe["task"]["mirror"]
    assert (
        np.mean([answer.label == label for answer, label in zip(Predictor(file)(images), labels, strict=True)]) >= 0.9
    )
