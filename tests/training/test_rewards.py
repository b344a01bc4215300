"""Each reward against values worked out by hand from its equation."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from fixcore import FixcoreError
from fixcore.config import Config
from fixcore.training import rewards, train
from fixcore.training.papers.policy_gradient import decisions
from fixcore.training.recipe import load_recipe
from fixcore.training.rewards import Play, compute_rewards

from helpers import SMALL_MNIST

CONFIG = Config(classes=("a", "b"), max_move=20.0)
BELIEFS = [[0.6, 0.4], [0.9, 0.1], [0.2, 0.8]]


def episode(stops=(0, 0, 0), label=1, config=CONFIG, scenes=None, **path):
    """A batch of one."""
    path = {name: torch.tensor([value]).float() for name, value in ({"beliefs": BELIEFS} | path).items()}
    scenes = SimpleNamespace(labels=torch.tensor([label]), **scenes or {})
    path = SimpleNamespace(image_size=torch.tensor([50.0, 50.0]), **path)
    return Play(config, scenes, path, torch.tensor([stops]).bool())


def assert_pays(terms, play, expected):
    np.testing.assert_allclose(compute_rewards(terms, play)[0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("stops", "expected"), [((0, 0, 0), [0, 0, 0.8]), ((0, 1, 1), [0, -4.5, 0]), ((1, 0, 1), [-4.5, 0, 0])]
)
def test_classification_pays_the_answer_alone(stops, expected):
    assert_pays({"classification": {"mistake_penalty": 4.5}}, episode(stops), expected)


def test_surface_pays_a_climb_and_offsets_a_descent_by_its_length():
    # Windows of one pixel, at 2, 0 and then 1 standard deviations from the top.
    centers = [[30.5, 10.5], [10.5, 10.5], [10.5, 15.5]]
    cue = {"targets": torch.tensor([[10.5, 10.5]]), "cues": torch.tensor([[10.0, 5.0, 0.0]])}
    cue["images"] = torch.zeros(1, 1, 50, 50)
    play = episode(
        config=replace(CONFIG, size=1, convs=()), scenes=cue, centers=centers, actions=[*centers[1:], [0, 0]]
    )
    expected = [1 - math.exp(-2), math.exp(-0.5) - 1 + 0.3 * 5 / 20, 0]
    assert_pays({"surface": {"weight": 0.5, "distance_scale": 0.3}}, play, 0.5 * np.array(expected))


def test_variance_pays_its_rise():
    assert_pays({"variance": 1.0}, episode(glimpses=[[0, 0, 0, 0], [0, 1, 0, 1], [0, 0, 0, 1]]), [1 / 4, -1 / 16, 0])


def test_confidence_pays_any_change_but_the_true_class_gain_has_a_sign():
    assert_pays({"confidence": 1.0}, episode(), [0.3, 0.1, 0])
    assert_pays({"true_class_gain": 1.0}, episode(), [-0.3, 0.7, 0])


def test_overlap_counts_each_pixel_once_and_is_free_up_to_its_threshold():
    # The second window shares 20% with the first. The third has 60% in each, which is all of it together.
    # The fourth has its upper half in them.
    play = episode((0, 0, 0, 0), centers=[[10, 10], [18, 10], [14, 10], [14, 15]])
    assert_pays({"overlap": {"weight": 0.1, "threshold": 0.3}}, play, [0, -0.1, -0.1 * 0.2 / 0.7, 0])


@pytest.mark.parametrize(
    ("stops", "expected"), [((0, 0, 0), [-0.1, -0.1, -0.6]), ((0, 0, 1), [-0.1] * 3), ((0, 1, 0), [-0.1, -0.1, 0])]
)
def test_the_step_and_budget_penalties(stops, expected):
    assert_pays({"step": 0.1, "budget": 0.5}, episode(stops), expected)


def test_a_move_that_a_stop_prevented_is_not_paid():
    assert_pays({"true_class_gain": 1.0}, episode((0, 1, 0)), [-0.3, 0, 0])


@pytest.mark.parametrize(
    ("changes", "stops", "earned", "decided"),
    [
        ({}, (0, 0, 0), [1, 6, 0], [1, 1, 0]),
        ({"stop_head": True}, (0, 0, 0), [1, 2, 4], [1, 1, 1]),
        ({"stop_head": True, "start_token": True}, (0, 1, 0), [0, 1, 2, 0], [1, 1, 1, 0]),
    ],
)
def test_rewards_go_to_the_decisions_that_earned_them(changes, stops, earned, decided):
    got = decisions(episode(stops, config=replace(CONFIG, **changes)), torch.tensor([[1.0, 2.0, 4.0]]))
    assert [tensor[0].tolist() for tensor in got] == [earned, decided]


def test_a_new_reward_is_one_function(monkeypatch):
    monkeypatch.setattr(rewards, "REWARDS", dict(rewards.REWARDS))

    @rewards.reward
    def short_moves(play, free=0.0):
        return -(play.path.centers.diff(dim=1).norm(dim=2) - free).relu()

    @rewards.reward
    def flat(play):
        return torch.zeros(1)

    terms = load_recipe("mnist-cued-50", {"rewards": {"short_moves": {"weight": 2, "free": 1}}}).rewards
    assert_pays(terms, episode(centers=[[0, 0], [3, 4], [3, 4]]), [-8, 0, 0])
    with pytest.raises(FixcoreError, match=r"flat must return .* \(1, 2\) or \(1, 3\)"):
        compute_rewards({"flat": 1.0}, episode())


def test_a_reward_is_given_the_documented_shapes(tmp_path, monkeypatch):
    plays = []

    def recorded(play):
        plays.append(play)
        return play.seen.float()

    monkeypatch.setitem(rewards.REWARDS, "recorded", recorded)
    overrides = {"rewards.recorded": 0.01, "steps": 6, "batch_size": 4, "stop.scenes": 9, "model.width": 16}
    train("mnist-cued-50", out=tmp_path, data=SMALL_MNIST, overrides=overrides)
    play = plays[-1]
    count, steps = play.stops.shape
    assert play.seen.shape == play.moved.shape == play.answered.shape == (count, steps)
    assert play.path.centers.shape == play.path.actions.shape == (count, steps, 2)
    assert play.path.glimpses.shape == (count, steps, 1, 1, 10, 10)
    assert play.path.beliefs.shape == (count, steps, 10)
    assert play.scenes.images.shape == (count, 1, 50, 50)
    assert (play.scenes.labels.shape, play.scenes.targets.shape) == ((count,), (count, 2))
