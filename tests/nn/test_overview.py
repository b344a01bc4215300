"""The overview, and the megapixel scenes that need it."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from fixcore import FixcoreError, Predictor
from fixcore._utils.onnx_sessions import open_session
from fixcore.backends import BACKENDS
from fixcore.export import to_onnx
from fixcore.nn.overview import best_place, visit
from fixcore.stopping import StopRule
from fixcore.training.papers import megapixel, mnist
from fixcore.training.recipe import TaskConfig

from helpers import PHOTO, SMALL_MNIST, noise, random_model, save_model

TASK = TaskConfig(1500, kind="megapixel")


def test_no_place_is_visited_twice_while_others_are_left(open_predictor, kind_files):
    path = open_predictor("native", kind_files["overview"]).batch(noise(40, 70, 90), early_stop=False).fixations
    apart = abs(path[:, :, None] - path[:, None]).max(axis=3) + 99 * np.eye(4)
    assert apart.min() >= 3 and path.min() >= 0 and (path <= (90, 70)).all()


def test_a_place_that_stands_out_is_seen_again_from_aside_but_never_as_the_same_glimpse():
    config = replace(PHOTO, size=10, revisit_cost=2.0)
    places, path = torch.tensor([[[50, 50, 9], [51, 50, 8.9], [53, 50, 8], [50, 55, 6], [90, 10, 3]]]), []
    for _ in range(4):
        path.append(center := best_place(places))
        places = visit(places, center, config)
    assert torch.cat(path).tolist() == [[50, 50], [53, 50], [90, 10], [50, 55]]


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_backend_revisits_alike_but_not_while_it_follows_a_finding(backend, tmp_path):
    config = replace(PHOTO, size=12, multilabel=False, background="", revisit_cost=0.0, familiarity=False)
    model, frame = random_model(config), noise(90, 120, 3)
    predictor = Predictor(save_model(tmp_path / "model.safetensors", model), backend)
    expected = Predictor(tmp_path / "model.safetensors", "torch")(frame, early_stop=False).fixations
    first = predictor(frame, early_stop=False).fixations
    following = predictor._backend.follow(frame, first[:1], StopRule(4))[1]

    def nearest(path):
        return (abs(path[:, None] - path).max(axis=2) + 99 * np.eye(len(path))).min()

    np.testing.assert_allclose(first, expected, atol=1e-2)
    assert config.glimpse_pool <= nearest(first) < config.window / 2 <= nearest(following)


def test_the_overview_graph_gives_the_step_graph_its_first_state(kind_files, tmp_path):
    folder = to_onnx(kind_files["overview"], tmp_path)[0].parent
    overview, step = open_session(folder / "overview.onnx"), open_session(folder / "step.onnx")
    center, places = overview.run(None, {"image": noise(2, 31, 50, 3)})
    assert [value.name for value in overview.get_outputs()] == ["center", step.get_inputs()[-1].name]
    assert places.shape == (2, 6 * 9, 3) and center[0].tolist() == places[0, places[0, :, 2].argmax(), :2].tolist()


def test_an_overview_refuses_more_pixels_than_the_limit(open_predictor, kind_files):
    with pytest.raises(FixcoreError, match=r"over the limit .* overview"):
        open_predictor("native", kind_files["overview"])(np.broadcast_to(np.uint8(0), (2**17, 2**17)))


def test_a_megapixel_scene_has_three_digits_of_its_class_and_two_of_others(monkeypatch):
    plain = mnist.Digits(
        (20 * torch.arange(1, 11, dtype=torch.uint8)).view(10, 1, 1).expand(10, 28, 28), torch.arange(10)
    )
    monkeypatch.setattr(megapixel, "NOISE", 0)
    scenes = megapixel.draw_megapixel(replace(TASK, canvas=200), plain, 50, torch.manual_seed(0), training=False)
    for image, label, targets in zip(scenes.images, scenes.labels, scenes.targets.long(), strict=True):
        assert (image > 0).sum() == 5 * 28**2 and (image == 20 * (label + 1)).sum() == 3 * 28**2
        assert image[0, targets[:, 1], targets[:, 0]].all()


def test_noise_is_two_bright_lines_from_the_corner():
    patches = megapixel._noise(2000, torch.manual_seed(0))
    assert patches[patches > 0].min() >= 204 and patches[:, 0, 0].all()
    assert (patches > 0).sum(dim=(1, 2)).max() <= 56 and (patches[:, 0, -1] > 0).float().mean() == pytest.approx(
        0.44, abs=0.04
    )


def test_the_bundled_model_reads_fixed_megapixel_scenes():
    scenes = megapixel.MegapixelTask.fixed_set(TASK, mnist.reporting_digits(SMALL_MNIST), 20)
    part = scenes.select(slice(None))
    assert part.images.shape == (20, 1, 1500, 1500) and torch.equal(part.labels, scenes.labels)
    assert torch.equal(scenes.select(slice(7, 8)).images[0], part.images[7])
    assert (Predictor("mnist-megapixel").batch(part.images).index == part.labels.numpy()).sum() >= 18
