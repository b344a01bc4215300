"""Sampled moves and given trajectories, against values worked out by hand."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from fixcore.config import Config
from fixcore.nn import Outputs
from fixcore.training.papers import supervised
from fixcore.training.papers.distributions import explorer_at
from fixcore.training.recipe import Deviation, Policy
from fixcore.training.task import StepContext

CONFIG = Config(classes=("a", "b"), max_move=20.0, bins=2)
THESIS = Policy(sampling="action")
SIZE = torch.tensor([60.0, 40.0])


def seeded():
    return torch.Generator().manual_seed(0)


def outputs(moves, count=1):
    center = torch.tensor([10.0, 30.0]).expand(count, 2)
    return Outputs(None, center, torch.zeros(count), torch.tensor(moves).expand(count, -1), center, None)


def normal_log_prob(error, deviation):
    return -((error / deviation) ** 2) / 2 - math.log(deviation * math.sqrt(2 * math.pi))


def test_the_sampling_schedule():
    assert [Deviation(0.25, 0.01, 0.99).at(epoch) for epoch in (0, 2, 400)] == pytest.approx([0.25, 0.245025, 0.01])


def test_a_polar_sample_is_an_angle_and_a_share_of_the_longest_move():
    explorer, down = explorer_at(CONFIG, THESIS, SIZE, 0, epoch=2), outputs([0.0, 3.0, 0.0])
    sample = torch.tensor([[math.pi, -0.25]])  # Raw: a negative distance keeps its own probability.
    np.testing.assert_allclose(explorer.center(down, sample), [[15, 30]], atol=1e-5)
    expected = normal_log_prob(math.pi / 2, 1) + normal_log_prob(0.75, 0.245025)
    assert explorer.log_prob(down, sample) == pytest.approx(expected)
    drawn = explorer.draw(outputs([0.0, 3.0, 0.0], 20_000), seeded())
    np.testing.assert_allclose([drawn.mean(0), drawn.std(0)], [[math.pi / 2, 0.5], [1, 0.245]], atol=0.02)


def test_an_angle_has_no_seam():
    explorer, sample = explorer_at(CONFIG, THESIS, SIZE, 0, 0), torch.tensor([[3.0, 0.5]])
    above, below = (explorer.log_prob(outputs([-1.0, dy, 0.0]), sample) for dy in (1e-4, -1e-4))
    assert above == pytest.approx(below, abs=1e-3)


@pytest.mark.parametrize(
    ("action", "policy", "x", "y"), [("polar", Policy(noise=(4, 2)), 3, 3), ("xy", THESIS, 0.25 * 60, 0.25 * 40)]
)
def test_noise_on_the_aim(action, policy, x, y):
    explorer = explorer_at(replace(CONFIG, action=action), policy, SIZE, progress=0.5, epoch=0)
    expected = normal_log_prob(2, x) + normal_log_prob(5, y)
    assert explorer.log_prob(outputs([0.0]), torch.tensor([[12.0, 35.0]])) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("action", "probs", "sample", "chance"),
    [("xy_discrete", [0.1, 0.9, 0.6, 0.4], [1, 0], 0.9 * 0.6), ("grid", [0.1, 0.2, 0.3, 0.4], [1], 0.2)],
)
def test_a_cell_is_drawn_by_its_probability(action, probs, sample, chance):
    explorer, logits = explorer_at(replace(CONFIG, action=action), THESIS, SIZE, 0, 0), np.log(probs).tolist()
    sample = torch.tensor([sample])
    assert explorer.center(outputs(logits), sample).tolist() == [[45, 10]]
    assert explorer.log_prob(outputs(logits), sample) == pytest.approx(math.log(chance))
    drawn = explorer.draw(outputs(logits, 20_000), seeded())
    assert (drawn == sample).all(dim=1).float().mean() == pytest.approx(chance, abs=0.01)


def test_good_trajectories_are_shuffled_lines_diagonals_and_squares(scenes):
    offsets = (supervised.crossing(scenes, 10, StepContext(None, 4, seeded())) - scenes.targets[:, None]).tolist()
    line = (-7.5, -2.5, 2.5, 7.5)
    assert {frozenset(map(tuple, path)) for path in offsets} == {
        frozenset((d, 0) for d in line),
        frozenset((0, d) for d in line),
        frozenset((d, d) for d in line),
        frozenset((d, -d) for d in line),
        frozenset([(-5, -5), (-5, 5), (5, -5), (5, 5)]),
    }
    assert len(set(map(str, offsets))) > 70  # Of 5 × 24 orders.


def test_bad_trajectories_stay_in_the_image_and_off_the_digit(scenes):
    centers = supervised.missing(scenes, 10, StepContext(None, 4, seeded()))
    assert ((centers - scenes.targets[:, None]).abs().amax(dim=2) >= 14 + 5).all()
    assert 0 <= centers.min() < 1 and 49 < centers.max() <= 50
