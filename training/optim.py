"""The optimiser: AdamW, or Muon for the hidden weight matrices and AdamW for the rest, at one rate."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fixcore.training.recipe import Optimizer


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, with each matrix's update made nearly orthogonal (Jordan et al., 2024).

    `torch.optim.Muon` refuses convolutions, and works in bfloat16, which is slow on most CPUs.
    """

    def __init__(self, parameters: list[Tensor], weight_decay: float) -> None:
        super().__init__(parameters, {"lr": 0.0, "weight_decay": weight_decay, "momentum": 0.95})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                average = self.state[weight].setdefault("average", torch.zeros_like(weight))
                average.lerp_(weight.grad, 1 - group["momentum"])
                update = orthogonalize(weight.grad.lerp(average, group["momentum"]).flatten(1))
                size = 0.2 * max(update.shape) ** 0.5  # That of a usual AdamW update, so the two can share a rate.
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update.reshape_as(weight), alpha=group["lr"] * size)


def orthogonalize(matrix: Tensor) -> Tensor:
    """Bring the singular values near 1, by five Newton–Schulz steps of x ← a x + (b xxᵀ + c (xxᵀ)²) x."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T).T
    x = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def make_optimizers(
    model: nn.Module, settings: Optimizer, factors: Sequence[tuple[list[nn.Parameter], float]] = ()
) -> list[torch.optim.Optimizer]:
    """First convolutions and output layers are always left to AdamW, and so is what has one of the rate's `factors`.

    Biases and norms do not decay.
    """
    special = {id(parameter) for parameters, _ in factors for parameter in parameters}
    usual = {name: parameter for name, parameter in model.named_parameters() if id(parameter) not in special}
    matrices = {name: parameter for name, parameter in usual.items() if parameter.ndim > 1}
    outer = ("convs.0.weight", "encoder.where.weight", "_head.out.weight", "overview.out.weight")
    inner = [name for name in matrices if not name.endswith(outer)]
    muon = [Muon([matrices.pop(name) for name in inner], settings.weight_decay)] if settings.kind == "muon" else []
    own: list[dict[str, Any]] = []
    if settings.policy_rate != 1:
        heads = [name for name in matrices if name.endswith(("move_head.out.weight", "value_head.out.weight"))]
        own.append({"params": [matrices.pop(name) for name in heads], "factor": settings.policy_rate})
    for parameters, factor in factors:
        own.append({"params": [one for one in parameters if one.ndim > 1], "factor": factor})
        own.append({"params": [one for one in parameters if one.ndim <= 1], "factor": factor, "weight_decay": 0.0})
    decaying = {"params": list(matrices.values())}
    vectors = {"params": [one for one in usual.values() if one.ndim <= 1], "weight_decay": 0.0}
    groups: list[Any] = [decaying, vectors, *own]
    return [torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=True), *muon]


def learning_rate(settings: Optimizer, share: float, epoch: int) -> float:
    """A trapezoid over the share of the run that is done, times the thesis's step decay."""
    rising = 0.01 + share / settings.ramp if settings.ramp else 1
    falling = (1 - share) / settings.decay if settings.decay else 1
    drops = epoch // settings.step_epochs if settings.step_epochs else 0
    return settings.rate * min(rising, 1, falling) * settings.step_factor**drops
