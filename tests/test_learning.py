"""The pieces of learning, against values worked out by hand."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from fixcore.nn import Model
from fixcore.training import losses, stages
from fixcore.training.calibration import calibrate, outcome
from fixcore.training.optimizer import Muon, learning_rate, make_optimizers
from fixcore.training.recipe import Optimizer, load_recipe
from fixcore.training.rewards import true_class_gain

RECIPE = load_recipe("mnist-cued-50")


def test_the_reward_is_the_signed_gain_of_the_true_class():
    path = SimpleNamespace(beliefs=torch.tensor([[[0.5, 0.5], [0.9, 0.1], [0.2, 0.8]]]))
    np.testing.assert_allclose(true_class_gain(path, SimpleNamespace(labels=torch.tensor([1]))), [[-0.4, 0.7]], 1e-6)


def test_returns_are_discounted_from_each_step():
    assert losses.discounted_returns(torch.tensor([[1.0, 2.0, 4.0]]), 0.5).tolist() == [[3, 4, 4]]


def test_classification_counts_every_step():
    logits = torch.tensor([[[0.5, 0.5], [0.25, 0.75]], [[0.9, 0.1], [0.8, 0.2]]]).log()
    assert losses.classification(logits, torch.tensor([1, 0])) == pytest.approx(-math.log(0.5 * 0.75 * 0.9 * 0.8) / 4)


def test_the_actor_moves_toward_good_samples_and_away_from_bad_ones():
    aims = torch.zeros(2, 1, 2, requires_grad=True)
    actions = aims + torch.tensor([[[4.0, 0.0]], [[0.0, 8.0]]])  # Still attached: the loss must detach them.
    losses.actor(aims, actions, 2.0, torch.tensor([[5.0], [3.0]])).backward()
    # The normalised advantages are ±1/√2, and the gradient of the mean is -A (a - μ) / σ² / 2.
    np.testing.assert_allclose(aims.grad[:, 0], np.array([[-0.5, 0], [0, 1]]) / math.sqrt(2), atol=1e-6)


@pytest.mark.parametrize(
    ("stage", "term", "reached"),
    [
        (stages.warmup, "classification", {"encoder", "decoder", "class_head"}),
        (stages.warmup, "guidance", {"encoder", "decoder", "move_head"}),
        (stages.actor_critic, "classification", {"encoder", "decoder", "class_head"}),
        (stages.actor_critic, "actor", {"encoder", "decoder", "move_head"}),
        (stages.actor_critic, "critic", {"value_head"}),
    ],
)
def test_each_loss_reaches_only_its_own_head(scenes, stage, term, reached):
    torch.manual_seed(0)
    model = Model(RECIPE.model)
    _, terms = stage(model, RECIPE, stages.Round(scenes, 3, 0.5, torch.Generator().manual_seed(0)))
    terms[term].backward()
    assert {name.split(".")[0] for name, p in model.named_parameters() if p.grad is not None} == reached


def test_the_warmup_hands_the_fixations_over_to_the_policy(scenes):
    recipe = load_recipe("mnist-cued-50", {"warmup.scatter": 0})
    for progress in (0, 0.7):
        turn = stages.Round(scenes, 6, progress, torch.Generator().manual_seed(0))
        path, _ = stages.warmup(Model(recipe.model), recipe, turn)
        on_digit = (path.centers[:, 1:] == scenes.targets[:, None]).all(dim=2).float().mean()
        assert on_digit == pytest.approx(1 - progress, abs=0.05)


def test_the_schedules():
    recipe = load_recipe("mnist-cued-50", {"warmup.share": 0.2})
    assert stages.stage_at(recipe, 0.1) == (stages.warmup, 0.5)
    assert stages.stage_at(recipe, 0.6) == (stages.actor_critic, pytest.approx(0.5))
    rates = [learning_rate(Optimizer(rate=2.0, ramp=0.1, decay=0.5), share) for share in (0, 0.05, 0.3, 0.75, 1)]
    assert rates == pytest.approx([0.02, 1.02, 2, 1, 0])


@pytest.mark.parametrize("shape", [(24, 40), (40, 24)])
def test_muon_agrees_with_torchs_within_bfloat16(shape):
    torch.manual_seed(0)
    ours = torch.randn(shape) / 10
    theirs = ours.clone()
    optimizers = [Muon([ours], 0.1), torch.optim.Muon([theirs], weight_decay=0.1, adjust_lr_fn="match_rms_adamw")]
    for _ in range(3):
        ours.grad = torch.randn(shape)
        theirs.grad = ours.grad.clone()
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = 0.5
            optimizer.step()
    assert (ours - theirs).norm() < 0.03 * theirs.norm()


def test_every_parameter_has_exactly_one_optimiser():
    model = Model(RECIPE.model)
    groups = [group for optimizer in make_optimizers(model, RECIPE.optimizer) for group in optimizer.param_groups]
    assert sorted(id(p) for group in groups for p in group["params"]) == sorted(map(id, model.parameters()))


def test_calibration_trades_only_the_accuracy_that_it_may():
    # 70 easy images, 20 that are sure at the second step, and 10 that are fairly sure of a mistake until the third.
    confidence = np.repeat([[0.99, 0.99, 0.99], [0.3, 0.99, 0.99], [0.8, 0.8, 0.99]], [70, 20, 10], axis=0)
    correct = np.repeat([[True, True, True], [False, True, True], [False, False, True]], [70, 20, 10], axis=0)
    thresholds = np.array(calibrate(confidence, correct, 3, tolerance=0))
    assert (thresholds > 0.8).all() and outcome(confidence, correct, thresholds) == (1, pytest.approx(1.4))


def test_a_looser_tolerance_buys_fewer_fixations():
    rng = np.random.default_rng(0)
    confidence = 1 - 0.9 * np.cumprod(rng.random((4000, 8)), axis=1)
    correct = rng.random((4000, 1)) < confidence
    steps = []
    for tolerance in (0.002, 0.01, 0.05):
        thresholds = np.array(calibrate(confidence, correct, 6, tolerance))
        accuracy, mean = outcome(confidence[:, :6], correct[:, :6], thresholds[:6])
        assert len(thresholds) == 8 and accuracy >= correct[:, 5].mean() - tolerance
        steps.append(mean)
    assert 6 > steps[0] > steps[1] > steps[2]
