"""The pieces of learning, against values worked out by hand."""

import math

import numpy as np
import pytest
import torch

from fixcore.nn import Model
from fixcore.training import losses
from fixcore.training.calibration import calibrate, outcome
from fixcore.training.objectives import policy_gradient as stages
from fixcore.training.optim import Muon, learning_rate, make_optimizers
from fixcore.training.recipe import Optimizer, load_recipe

SMALL = {"model.width": 16, "model.layers": 1}
TRUNK = ("encoder", "decoder")


def lessons(stage, recipe, scenes, fixations=3, progress=0.5):
    torch.manual_seed(0)
    model = Model(recipe.model)
    return model, stage(model, recipe, stages.Round(scenes, fixations, progress, 0, torch.Generator().manual_seed(0)))


def test_returns_are_discounted_from_each_step():
    assert losses.discounted_returns(torch.tensor([[1.0, 2.0, 4.0]]), 0.5).tolist() == [[3, 4, 4]]


def test_one_step_targets_end_with_the_episode():
    rewards, values = torch.tensor([[1.0, 2.0, 0.0]]), torch.tensor([[10.0, 20.0, 40.0]], requires_grad=True)
    targets = losses.one_step_targets(rewards, values, torch.tensor([[True, True, False]]), 0.5)
    assert targets.tolist() == [[11, 2, 0]] and not targets.requires_grad


def test_classification_counts_every_step_or_the_chosen_ones():
    logits, labels = torch.tensor([[[0.5, 0.5], [0.25, 0.75]], [[0.9, 0.1], [0.8, 0.2]]]).log(), torch.tensor([1, 0])
    assert losses.classification(logits, labels) == pytest.approx(-math.log(0.5 * 0.75 * 0.9 * 0.8) / 4)
    chosen = torch.tensor([[False, True], [True, False]])
    assert losses.classification(logits, labels, chosen) == pytest.approx(-math.log(0.75 * 0.9) / 2)


def test_entropy():
    expected = (math.log(2) - 0.25 * math.log(0.25) - 0.75 * math.log(0.75)) / 2
    assert losses.entropy(torch.tensor([[0.5, 0.5], [0.25, 0.75]]).log()) == pytest.approx(expected)


def test_pretraining_subtracts_the_weighted_entropy(scenes):
    """With the same belief whatever is seen, equation 3 is known without any trajectory."""
    model, pending = lessons(stages.pretraining, load_recipe("thesis-pretrain/entropy-0.25", SMALL), scenes)
    with torch.no_grad():
        model.class_head.out.weight.zero_()
        model.class_head.out.bias[:] = torch.tensor([0.55, *[0.05] * 9]).log()
        terms = next(pending).terms
    zeros = float((scenes.labels == 0).float().mean())
    assert terms["classification"] == pytest.approx(-zeros * math.log(0.55) - (1 - zeros) * math.log(0.05))
    assert terms["entropy"] == pytest.approx(0.25 * (0.55 * math.log(0.55) + 0.45 * math.log(0.05)))


def test_a2c_normalises_its_advantages():
    # They become ±1/√2.
    assert losses.a2c(torch.tensor([-1.0, -3.0]), torch.tensor([5.0, 3.0])) == pytest.approx(-1 / math.sqrt(2))


def test_ppo_stops_pushing_once_a_ratio_has_gone_far_enough():
    ratios = torch.tensor([1.5, 0.5, 1.5, 0.5], requires_grad=True)
    loss = losses.ppo(ratios, torch.tensor([2.0, 2.0, -1.0, -1.0]), clip=0.2)
    loss.backward()
    assert loss.item() == pytest.approx(-(2.4 + 1 - 1.5 - 0.8) / 4) and ratios.grad.tolist() == [0, -0.5, 0.25, 0]


def test_ppo_measures_each_pass_against_the_policy_that_played(scenes):
    model, pending = lessons(stages.actor_critic, load_recipe("thesis-actions", SMALL | {"policy.passes": 3}), scenes)
    assert next(pending).metrics["clipped"] == 0
    with torch.no_grad():
        model.move_head.out.bias += 1
    second, third = (lesson.metrics for lesson in pending)
    assert second["clipped"] > 0.5 and second["kl"] == third["kl"] > 0


@pytest.mark.parametrize(
    ("stage", "recipe", "term", "reached"),
    [
        (stages.pretraining, "thesis-pretrain", "entropy", {*TRUNK, "class_head"}),
        (stages.warmup, "mnist-cued-50", "classification", {*TRUNK, "class_head"}),
        (stages.warmup, "mnist-cued-50", "guidance", {*TRUNK, "move_head"}),
        (stages.actor_critic, "mnist-cued-50", "classification", {*TRUNK, "class_head"}),
        (stages.actor_critic, "mnist-cued-50", "actor", {*TRUNK, "move_head"}),
        (stages.actor_critic, "mnist-cued-50", "critic", {"value_head"}),
        (stages.actor_critic, "thesis-search", "critic", {*TRUNK, "value_head"}),
        (stages.actor_critic, "thesis-stop", "actor", {*TRUNK, "move_head", "stop_head"}),
        (stages.actor_critic, "thesis-actions/grid", "actor", {*TRUNK, "move_head", "start_token"}),
    ],
)
def test_each_loss_reaches_only_its_own_head(scenes, stage, recipe, term, reached):
    model, pending = lessons(stage, load_recipe(recipe, SMALL), scenes)
    next(pending).terms[term].backward()
    assert {name.split(".")[0] for name, p in model.named_parameters() if p.grad is not None} == reached


@pytest.mark.parametrize("classify", ["every", "last"])
def test_nothing_after_a_stop_reaches_a_loss(scenes, monkeypatch, classify):
    recipe = load_recipe("thesis-stop/joint-3.0", SMALL | {"policy.classify": classify, "rewards.variance": 1})
    expected, explore = next(lessons(stages.actor_critic, recipe, scenes, 6)[1]).terms, stages.explore

    def scrambled(*arguments):
        play, samples = explore(*arguments)
        assert 0.1 < play.seen.float().mean() < 0.9
        for tensor in (play.path.glimpses, play.path.centers, play.path.beliefs):
            tensor[~play.seen] = torch.rand_like(tensor[~play.seen])
        samples[~play.moved] += 1
        return play, samples

    monkeypatch.setattr(stages, "explore", scrambled)
    torch.testing.assert_close(next(lessons(stages.actor_critic, recipe, scenes, 6)[1]).terms, expected)


def test_the_warmup_hands_the_fixations_over_to_the_policy(scenes, monkeypatch):
    monkeypatch.setattr(stages, "_metrics", lambda play: play.path.centers)
    recipe = load_recipe("mnist-cued-50", {"warmup.scatter": 0})
    for progress in (0, 0.7):
        centers = next(lessons(stages.warmup, recipe, scenes, 6, progress)[1]).metrics
        on_digit = (centers[:, 1:] == scenes.targets[:, None]).all(dim=2).float().mean()
        assert on_digit == pytest.approx(1 - progress, abs=0.05)


def test_the_schedules():
    recipe = load_recipe("mnist-cued-50", {"pretraining.share": 0.25, "warmup.share": 0.25})
    expected = [(stages.pretraining, 0.5), (stages.warmup, 0.5), (stages.actor_critic, 0.5)]
    assert [stages.stage_at(recipe, share) for share in (0.125, 0.375, 0.75)] == expected
    rates = [learning_rate(Optimizer(rate=2.0, ramp=0.1, decay=0.5), share, 0) for share in (0, 0.05, 0.3, 0.75, 1)]
    assert rates == pytest.approx([0.02, 1.02, 2, 1, 0])
    rates = [learning_rate(load_recipe("thesis-pretrain").optimizer, e / 200, e) for e in (0, 69, 70, 199)]
    assert rates == pytest.approx([4e-4, 4e-4, 1.6e-4, 6.4e-5])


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


@pytest.mark.parametrize("name", ["mnist-cued-50", "thesis-actions"])
def test_every_parameter_has_exactly_one_optimiser(name):
    recipe = load_recipe(name)
    model = Model(recipe.model)
    groups = [group for optimizer in make_optimizers(model, recipe.optimizer) for group in optimizer.param_groups]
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
