import pytest
import torch

from fixcore.nn import Model
from fixcore.training.optim import Muon, learning_rate, make_optimizers
from fixcore.training.recipe import Optimizer, load_recipe


def test_the_rate_follows_its_schedule():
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
