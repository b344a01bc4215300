"""The frozen teacher's features, its head, and what the survey chooses."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from fixcore.datasets import Box
from fixcore.training.autoconfig import plan
from fixcore.training.clock import Clock
from fixcore.training.data.image_folder import open_dataset
from fixcore.training.photos import backbone, candidates, head, planning, scale, survey
from fixcore.training.photos.head import fit_head
from fixcore.training.photos.readout import NEVER, Readout
from fixcore.training.recipe import parse_recipe

from helpers import noise, tiny_teacher

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    return str(tiny_teacher(tmp_path_factory.mktemp("teacher")))


def recipe_for(data, teacher, variant="large"):
    keys = {"teacher.weights": teacher}
    return parse_recipe(plan(data, variant, keys), keys | {"precision": "float32"}, "")


def test_tiles_give_the_features_of_the_whole_image(teacher, monkeypatch):
    data, image = open_dataset((noise(4, 20, 20, 3), "abab")), torch.from_numpy(noise(3, 150, 411)) / 255
    network = survey._backbone(recipe_for(data, teacher), data, CPU)
    whole = network(image)
    monkeypatch.setattr(backbone, "TILE", 128)
    assert whole.shape == (10, 26, 12 + 24 + 48)
    torch.testing.assert_close(network(image), whole, rtol=2e-3, atol=2e-3)


def planted(labels):
    """Noise on 5×6 cells, but for one cell for each class above 0."""
    torch.manual_seed(0)
    features, cells = torch.randn(len(labels), 30, 8), torch.randint(30, (len(labels),))
    features[torch.arange(len(labels)), cells, labels] += 6.0 * (labels > 0)
    return list(features.view(-1, 5, 6, 8)), cells


@pytest.mark.parametrize("background", [(), (0,)], ids=["unnamed", "named"])
def test_the_head_finds_the_deciding_cell_and_no_evidence_for_the_lack_of_one(background):
    labels = torch.arange(90) % 3
    (maps, cells), present = planted(labels), F.one_hot(labels).float()
    fit = fit_head(maps, present, torch.arange(90) % 4, Readout(background, False))
    assert fit.readout.featureless == (0,) and fit.readout.skill(fit.logits, present) > 0.8
    found = torch.stack([fit.head(features)[..., k].argmax() for features, k in zip(maps, labels, strict=True)])
    assert (found == cells)[labels > 0].all() and fit.head(maps[0])[..., 0].max() < NEVER


@pytest.mark.parametrize("classes", [2, 4])
def test_where_every_class_is_something_to_find_the_head_finds_each(classes):
    labels = torch.arange(96) % classes
    (maps, cells), present = planted(labels + 1), F.one_hot(labels).float()
    fit = fit_head(maps, present, torch.arange(96) // 24, Readout((), False))
    assert fit.readout.featureless == () and fit.readout.skill(fit.logits, present) > 0.8
    found = torch.stack([fit.head(features)[..., k].argmax() for features, k in zip(maps, labels, strict=True)])
    assert (found == cells).all()


def test_labels_that_mean_nothing_show_no_skill():
    maps, present = planted(torch.zeros(80, dtype=torch.int64))[0], F.one_hot(torch.arange(80) % 2).float()
    fit = fit_head(maps, present, torch.arange(80) // 20, Readout((0,), False))
    assert fit.readout.skill(fit.logits, present) < head.LEARNED


@pytest.mark.parametrize(
    ("area", "skills", "best"),
    [
        (2**22, {4: 0.45, 8: 0.44}, 4),
        (2**22, {4: 0.4, 8: 0.6, 16: 0.5}, 8),
        (2**23, {8: 0.97, 16: 0.97, 32: 0.5}, 16),
        (2**22, {4: 0.09, 8: 0.02, 2: 0.5, 1: 0.66}, 1),
        (2**22, {4: 0.3, 8: 0.1, 2: 0.32}, 4),
        (2**24, {8: 0.0, 16: 0.0, 4: 0.0, 2: 0.0}, 8),
        (2**14, {1: 0.5}, 1),
    ],
    ids=[
        "level",
        "coarser gains",
        "perfect",
        "finer gains",
        "finer stalls",
        "too large to go on",
        "too small to halve",
    ],
)
def test_the_search_for_a_scale_tries_only_what_promises_a_gain(area, skills, best):
    asked = []
    assert scale.best_factor(area, lambda factor: asked.append(factor) or skills[factor]) == best
    assert asked == list(skills)


@pytest.mark.parametrize(
    ("side", "retina"), [(4, (1, 64)), (42, (1, 64)), (60, (1, 96)), (80, (2, 64)), (400, (8, 96))]
)
def test_a_glimpse_takes_in_the_usual_box_with_a_margin(side, retina):
    sides = [(side, 2), (side,), (9 * side,), ()]
    samples = [SimpleNamespace(boxes=[Box(5, 5, 6, 5 + one) for one in own]) for own in sides]
    assert scale.retina_for_boxes(samples) == retina


def marked(draw, count=24):
    """Three classes of grey photos, and the middle of what is drawn on each."""
    rng, labels = np.random.default_rng(0), ["a", "b", "c"] * count
    images, corners = (
        rng.integers(100, 110, (len(labels), 170, 170, 3), np.uint8),
        rng.integers(20, 130, (3 * count, 2)),
    )
    for image, label, (x, y) in zip(images, labels, corners, strict=True):
        draw(image[y : y + 20, x : x + 20], label)
    return open_dataset((images, labels)), torch.tensor(corners + 10)


def coloured(patch, label):
    patch[:] = {"a": (255, 0, 0), "b": patch, "c": (0, 0, 255)}[label]


def test_marks_that_differ_in_colour_are_found_and_may_be_turned(teacher):
    data, middles = marked(coloured)
    found = survey.survey(recipe_for(data, teacher), data, CPU, Clock())
    assert (found.chosen["task.mirror"], found.chosen["task.rotate"], found.chosen["model.size"]) == (True, 180, 64)
    assert found.featureless == (1,)
    for sample in data.train:
        if sample.labels != ("b",):
            own = found.candidates[sample.id]
            assert (own[own[:, candidates.OWN].argmax(), :2] - middles[int(sample.id)]).abs().max() < 24


def test_marks_that_differ_in_direction_are_not_turned(teacher):
    def striped(patch, label):
        if label != "b":
            (patch if label == "a" else patch.swapaxes(0, 1))[np.arange(20) % 8 < 4] = 255

    data = marked(striped)[0]
    assert survey.survey(recipe_for(data, teacher), data, CPU, Clock()).chosen["task.rotate"] <= 10


def test_the_survey_keeps_no_more_features_than_its_bound(teacher, monkeypatch):
    monkeypatch.setattr(survey, "MOST_FEATURES", 30 * 84 * (170 / 16) ** 2)
    data = marked(coloured)[0]
    recipe = parse_recipe(plan(data, "large", {"teacher.weights": teacher, "model.glimpse_pool": 1}), {}, "")
    assert len(survey.survey(recipe, data, CPU, Clock()).candidates) in (29, 30)


def test_large_photos_among_many_small_ones_count_for_their_size():
    samples = [SimpleNamespace(size=(4000, 3000) if i % 3 == 0 else (200, 200)) for i in range(900)]
    assert survey._photos_that_fit(samples, 448, 1) == 57  # 19 large ones, of 21 million features each.


@pytest.mark.parametrize(("boxed", "gained"), [("abc", ("background",)), ("a", ())])
def test_a_background_is_gained_only_if_every_class_has_boxes(teacher, boxed, gained):
    data = marked(coloured, count=2)[0]
    for sample in data.samples:
        sample.boxes = (Box(5, 5, 9, 9),) if sample.labels[0] in boxed else ()
    found = survey.Survey({survey.SCALE: 1, survey.SIZE: 64}, (), {}, {})
    assert planning.settle(recipe_for(data, teacher), found, data).model.classes == ("a", "b", "c", *gained)


def test_the_large_model_follows_a_small_ones_shorter_or_gentler_training(teacher):
    data = marked(coloured, count=8)[0]
    small = recipe_for(data, teacher, "teacher")
    small = replace(small, steps=0, epochs=2, batch_size=4, optimizer=replace(small.optimizer, rate=1e-4))
    large = planning.large_recipe(small, data)
    assert (large.steps, large.batch_size, large.optimizer.rate) == (math.ceil(len(data.train) / 2), 4, 1e-4)


@pytest.mark.parametrize(("size", "skills", "retina"), [(64, 0.5, (1, 8)), (64, 0.1, (1, 4)), (96, 0.1, (2, 8))])
def test_a_small_model_follows_the_large_ones_retina(teacher, size, skills, retina):
    data = marked(coloured, count=2)[0]
    found = survey.Survey({survey.SCALE: 2, survey.SIZE: size}, (), {2: 0.6, 4: skills}, {})
    small = planning.settle(recipe_for(data, teacher, "teacher"), found, data)
    large = planning.large_recipe(small, data).model
    assert (small.model.size, small.model.scales, small.model.overview_pool) == (48, *retina)
    assert (large.size, large.scales, large.glimpse_pool, large.overview_pool) == (size, 1, 2, 4)
    assert small.model.cell_side == large.cell_side == 32
