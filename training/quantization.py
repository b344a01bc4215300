"""Turning an encoder's convolutions to int8 once it is trained, and back."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fixcore.config import Config
from fixcore.graph import LARGEST_INT8_BIAS, LARGEST_INT8_WEIGHT
from fixcore.modelfile import Weights
from fixcore.nn import Model

CLIPPED = 1e-5  # The share of a convolution's inputs, at each end, that may lie outside its 8 bits.
# Without it, a glimpse's 256 levels could all fall halfway between two steps, where engines may round either way.
HEADROOM = 1.0037
PATCHES = 1024  # Of each batch, from which the covariance of a convolution's inputs is taken.
DAMPING = 0.1  # The share of their mean variance that is added to each.
WORTHWHILE = 2**18  # The weights of the least encoder that int8 makes notably faster.


def is_worth_quantizing(model: Model) -> bool:
    return sum(conv.weight.numel() for conv in _dense_convs(model).values()) >= WORTHWHILE


@torch.no_grad()
def quantize(model: Model, run: Callable[[Model], object]) -> Model:
    """A copy whose encoder is int8, but for depthwise convolutions. `run` shows a model some training images."""
    convs = _dense_convs(model)
    seen = _observe(model, convs, run)
    weights, nodes = model.weights(), list(model.config.convs)
    for i, conv in convs.items():
        nodes[i] = replace(nodes[i], dtype="int8")
        tensors = _quantized(conv, seen[i])
        weights |= {f"encoder.convs.{i}.{part}": tensor.cpu().contiguous().numpy() for part, tensor in tensors.items()}
    return Model.from_weights(replace(model.config, convs=tuple(nodes)), weights).to(model.device)


def dequantize(config: Config, weights: Weights) -> tuple[Config, Weights]:
    """The nearest model in float32, from which training can go on."""
    weights = dict(weights)
    for i, node in enumerate(config.encoder_convs):
        if node.dtype == "int8":
            name = f"encoder.convs.{i}"
            scale, step, _ = (
                weights.pop(f"{name}.{part}") for part in ("weight_scale", "input_scale", "input_zero_point")
            )
            weights[f"{name}.weight"] = weights[f"{name}.weight"] * scale[:, None, None, None]
            weights[f"{name}.bias"] = weights[f"{name}.bias"].astype(np.float32) * scale * step
    return replace(config, convs=tuple(replace(node, dtype="float32") for node in config.convs)), weights


def _dense_convs(model: Model) -> dict[int, nn.Conv2d]:
    modules = model.encoder.get_submodule("convs").children() if model.config.encoder_convs else ()
    return {i: conv for i, conv in enumerate(modules) if isinstance(conv, nn.Conv2d) and conv.groups == 1}


@dataclass
class Inputs:
    """What a convolution was given. A patch is the values under its kernel at one place, as a row."""

    ends: list[Tensor] = field(default_factory=list)  # Of each batch: the least and the most value but for outliers.
    count: int = 0  # Of the patches,
    sums: Tensor | int = 0  # their sum,
    products: Tensor | int = 0  # and that of their outer products.

    def add(self, conv: nn.Conv2d, arguments: tuple[Tensor]) -> None:
        x = arguments[0].float()
        values, rank = x.flatten(), int(CLIPPED * x.numel()) + 1
        self.ends.append(torch.stack([values.topk(rank, largest=False).values[-1], values.topk(rank).values[-1]]))
        patches = F.unfold(x, conv.kernel_size, 1, conv.padding, conv.stride).mT.flatten(0, 1)  # type: ignore[arg-type]
        patches = patches[torch.randperm(len(patches), generator=torch.Generator().manual_seed(0))[:PATCHES]]
        self.count, self.sums = self.count + len(patches), self.sums + patches.sum(dim=0)
        self.products = self.products + patches.T @ patches


def _observe(model: Model, convs: dict[int, nn.Conv2d], run: Callable[[Model], object]) -> dict[int, Inputs]:
    seen = {i: Inputs() for i in convs}
    hooks = [conv.register_forward_pre_hook(seen[i].add) for i, conv in convs.items()]
    try:
        run(model)
    finally:
        for hook in hooks:
            hook.remove()
    return seen


def _quantized(conv: nn.Conv2d, inputs: Inputs) -> dict[str, Tensor]:
    """Each output channel has a scale of its own. The bias takes up the mean error of rounding the weights."""
    assert conv.bias is not None
    ends, weight = torch.stack(inputs.ends), conv.weight.flatten(1)
    least, most = ends.min().clamp(max=0), ends.max().clamp(min=0)
    step = (HEADROOM * (most - least) / 255).clamp(min=1e-8)
    scale = weight.abs().amax(dim=1) / LARGEST_INT8_WEIGHT
    scale = torch.maximum(scale, conv.bias.abs() / step / (LARGEST_INT8_BIAS / 2)).clamp(min=1e-9)
    mean, products = (torch.as_tensor(total) / inputs.count for total in (inputs.sums, inputs.products))
    whole = _rounded(weight / scale[:, None], products - mean.outer(mean))
    bias = ((conv.bias + (weight - whole * scale[:, None]) @ mean) / (step * scale)).round()
    return {
        "weight": whole.view(conv.weight.shape).to(torch.int8),
        "bias": bias.clamp(-LARGEST_INT8_BIAS, LARGEST_INT8_BIAS).to(torch.int32),
        "weight_scale": scale,
        "input_scale": step[None],
        "input_zero_point": (-least / step).round().to(torch.uint8)[None],
    }


def _rounded(weight: Tensor, covariance: Tensor) -> Tensor:
    """(outputs, inputs) weights as whole numbers, by GPTQ (Frantar et al., 2023).

    The inputs are taken in turn. The error of rounding one's weights is made up by those of the later inputs, as far as
    they are correlated with it.
    """
    damping = DAMPING * covariance.diagonal().mean().clamp(min=0) + 1e-6 * (1 + covariance.abs().max())
    damped = covariance.double() + damping * torch.eye(len(covariance), device=covariance.device)
    spread = torch.linalg.cholesky(torch.cholesky_inverse(torch.linalg.cholesky(damped)), upper=True).float()
    rows = weight.T.contiguous()
    for i in range(len(rows)):
        whole = rows[i].round().clamp(-LARGEST_INT8_WEIGHT, LARGEST_INT8_WEIGHT)
        rows[i + 1 :].addr_(spread[i, i + 1 :], (whole - rows[i]) / spread[i, i])
        rows[i] = whole
    return rows.T.contiguous()
