"""The pieces of learning, against values worked out by hand."""

import math

import pytest
import torch

from fixcore.nn import Model
from fixcore.training import losses
from fixcore.training.papers import policy_gradient, supervised
from fixcore.training.recipe import load_recipe
from fixcore.training.rewards import Play
from fixcore.training.task import StepContext

SMALL = {"model.width": 16, "model.layers": 1}
TRUNK = ("encoder", "decoder")


def prepared(stage, recipe, scenes, fixations=3, progress=0.5):
    torch.manual_seed(0)
    model = Model(recipe.model)
    context = StepContext(recipe, fixations, torch.Generator().manual_seed(0), progress=progress)
    if stage is policy_gradient.actor_critic:
        return model, stage(model, scenes, context).__next__
    return model, lambda: stage(model, scenes, context)


def test_returns_are_discounted_from_each_step():
    assert losses.discounted_returns(torch.tensor([[1.0, 2.0, 4.0]]), 0.5).tolist() == [[3, 4, 4]]


def test_one_step_targets_end_with_the_episode():
    rewards, values = torch.tensor([[1.0, 2.0, 0.0]]), torch.tensor([[10.0, 20.0, 40.0]], requires_grad=True)
    targets = losses.traced_returns(rewards, values * torch.tensor([[True, True, False]]), 0.5, trace=0)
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
    model, step = prepared(supervised.pretraining, load_recipe("thesis-pretrain/entropy-0.25", SMALL), scenes)
    with torch.no_grad():
        model.class_head.out.weight.zero_()
        model.class_head.out.bias[:] = torch.tensor([0.55, *[0.05] * 9]).log()
        terms = step().losses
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
    model, step = prepared(
        policy_gradient.actor_critic, load_recipe("thesis-actions", SMALL | {"policy.passes": 3}), scenes
    )
    first = step()
    assert first.metrics["clipped"] == 0
    with torch.no_grad():
        model.move_head.out.bias += 1
    second, third = step(), step()
    assert second.metrics["clipped"] > 0.5 and second.metrics["kl"] == third.metrics["kl"] > 0
    with pytest.raises(StopIteration):
        step()


@pytest.mark.parametrize(
    ("stage", "recipe", "term", "reached"),
    [
        (supervised.pretraining, "thesis-pretrain", "entropy", {*TRUNK, "class_head"}),
        (supervised.warmup, "mnist-cued-50", "classification", {*TRUNK, "class_head"}),
        (supervised.warmup, "mnist-cued-50", "guidance", {*TRUNK, "move_head"}),
        (policy_gradient.actor_critic, "mnist-cued-50", "classification", {*TRUNK, "class_head"}),
        (policy_gradient.actor_critic, "mnist-cued-50", "actor", {*TRUNK, "move_head"}),
        (policy_gradient.actor_critic, "mnist-cued-50", "critic", {"value_head"}),
        (policy_gradient.actor_critic, "thesis-search", "critic", {*TRUNK, "value_head"}),
        (policy_gradient.actor_critic, "thesis-stop", "actor", {*TRUNK, "move_head", "stop_head"}),
        (policy_gradient.actor_critic, "thesis-actions/grid", "actor", {*TRUNK, "move_head", "start_token"}),
    ],
)
def test_each_loss_reaches_only_its_own_head(scenes, stage, recipe, term, reached):
    model, step = prepared(stage, load_recipe(recipe, SMALL), scenes)
    step().losses[term].backward()
    assert {name.split(".")[0] for name, p in model.named_parameters() if p.grad is not None} == reached


@pytest.mark.parametrize("classify", ["every", "last"])
def test_nothing_after_a_stop_reaches_a_loss(scenes, monkeypatch, classify):
    recipe = load_recipe("thesis-stop/joint-3.0", SMALL | {"policy.classify": classify, "rewards.variance": 1})
    expected, explore = prepared(policy_gradient.actor_critic, recipe, scenes, 6)[1]().losses, policy_gradient.explore

    def scrambled(*arguments):
        play, samples = explore(*arguments)
        assert 0.1 < play.seen.float().mean() < 0.9
        for tensor in (play.path.glimpses, play.path.centers, play.path.beliefs):
            tensor[~play.seen] = torch.rand_like(tensor[~play.seen])
        samples[~play.moved] += 1
        return play, samples

    monkeypatch.setattr(policy_gradient, "explore", scrambled)
    torch.testing.assert_close(prepared(policy_gradient.actor_critic, recipe, scenes, 6)[1]().losses, expected)


def test_the_warmup_hands_the_fixations_over_to_the_policy(scenes, monkeypatch):
    monkeypatch.setattr(Play, "metrics", lambda play: play.path.centers)
    recipe = load_recipe("mnist-cued-50", {"warmup.scatter": 0})
    for progress in (0, 0.7):
        centers = prepared(supervised.warmup, recipe, scenes, 6, progress)[1]().metrics
        on_digit = (centers[:, 1:] == scenes.targets[:, None]).all(dim=2).float().mean()
        assert on_digit == pytest.approx(1 - progress, abs=0.05)


def test_the_stages_follow_their_shares():
    recipe = load_recipe("mnist-cued-50", {"pretraining.share": 0.25, "warmup.share": 0.25})
    expected = [("pretraining", 0.5), ("warmup", 0.5), ("actor_critic", 0.5)]
    assert [recipe.stage_at(share) for share in (0.125, 0.375, 0.75)] == expected
