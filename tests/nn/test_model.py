import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from fixcore.config import Config
from fixcore.layers import tensor_shapes
from fixcore.nn import Model, rollout
from fixcore.nn.actions import polar
from fixcore.stopping import StopRule

from helpers import ODD, noise, random_model

PLAIN = Config(classes=("a", "b"))
SIZE = torch.tensor([60.0, 40.0])


def play(model, count=5, rule=None, **options):
    images = torch.from_numpy(noise(count, model.config.channels, 40, 60))
    start = torch.rand(count, 2, generator=torch.Generator().manual_seed(0)) * SIZE
    return rollout(model, images, start, rule or StopRule(model.config.cache_length), **options)


@pytest.mark.parametrize("config", [PLAIN, ODD, replace(PLAIN, convs=())])
def test_the_format_names_exactly_the_models_tensors(config):
    assert {name: array.shape for name, array in Model(config).weights().items()} == tensor_shapes(config)


@pytest.mark.parametrize("config", [PLAIN, ODD])
@pytest.mark.parametrize("count", [1, 5])
def test_cached_and_full_passes_agree_at_every_step(config, count):
    model = random_model(config)
    path = play(model, count)
    logits, aims, *_ = model(path.glimpses, path.centers, path.image_size)
    torch.testing.assert_close(logits.softmax(-1), path.beliefs, rtol=0, atol=1e-5)
    torch.testing.assert_close(aims, path.actions, rtol=0, atol=1e-3)


def test_a_step_sees_the_past_and_not_the_future():
    model = random_model(PLAIN)
    path = play(model)
    changed = path.glimpses.clone()
    changed[:, 2] = 1 - changed[:, 2]
    difference = (model(changed, path.centers, SIZE).logits - model(path.glimpses, path.centers, SIZE).logits).abs()
    assert not difference[:, :2].any() and (difference[:, 2:].amax(dim=(0, 2)) > 1e-4).all()


@pytest.mark.parametrize(("unit", "x", "y"), [("pixel", 15, 4), ("image", 15 / 60, 4 / 40)])
def test_the_position_code_puts_x_before_y(unit, x, y):
    config = replace(PLAIN, width=8, position_unit=unit, position_periods=(7.0, 100.0))
    encoder, glimpse = Model(config).encoder.requires_grad_(False), torch.zeros(1, 1, 1, 10, 10)
    encoder.norm.weight.zero_()
    expected = [f(2 * math.pi * c / period) for c in (x, y) for f in (math.sin, math.cos) for period in (7, 100)]
    np.testing.assert_allclose(encoder(glimpse, torch.tensor([[15.0, 4.0]]), SIZE)[0], expected, atol=1e-5)


def test_the_step_code_is_vaswanis():
    expected = [math.sin(3), math.sin(3 / 100), math.cos(3), math.cos(3 / 100)]
    np.testing.assert_allclose(replace(PLAIN, width=4).step_codes()[3], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("changes", "aim", "landed"),
    [
        ({"max_move": 40.0}, [10 - 12, 30 + 16], [0, 40]),
        ({"max_move": 40.0, "clamp": False}, [-2, 46], [-2, 46]),
        ({"max_move": 0.5, "move_unit": "image"}, [10 - 0.15 * 60, 30 + 0.2 * 40], [1, 38]),
    ],
)
def test_a_move_is_a_direction_and_a_distance(changes, aim, landed):
    model = Model(replace(PLAIN, **changes))
    moves = torch.tensor([[-300.0, 400.0, 0.0]])  # Half the longest move, toward (-0.6, 0.8).
    got = polar(model.config, moves, torch.tensor([[10.0, 30.0]]), SIZE)
    np.testing.assert_allclose(got[0], aim, atol=1e-3)
    np.testing.assert_allclose(model.clamp_centers(got, SIZE)[0], landed, atol=1e-3)


def test_actions_are_recorded_before_the_clamp():
    path = play(random_model(PLAIN), steer=lambda step: torch.full_like(step.next_centers, 99))
    assert (path.actions == 99).all() and (path.centers[:, 1:] == SIZE).all()


def test_stopped_episodes_leave_the_batch():
    model = random_model(ODD)
    batch_sizes = []
    model.encoder.register_forward_hook(lambda module, inputs, output: batch_sizes.append(len(output)))
    path = play(model, 40, StopRule.of(ODD, ODD.cache_length))
    assert len(path.steps.unique()) > 1
    assert batch_sizes == [int((path.steps > t).sum()) for t in range(int(path.steps.max()))]
