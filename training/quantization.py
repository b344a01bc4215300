"""Turning an encoder's convolutions to int8 once it is trained, and back."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fixcore.config import Config
from fixcore.graph import LARGEST_INT8_BIAS, LARGEST_INT8_WEIGHT, Node
from fixcore.modelfile import Weights
from fixcore.nn import Model
from fixcore.nn.graph import graph_maps

CLIPPED = 1e-5  # The share of a convolution's inputs or outputs, at each end, that may lie outside its 8 bits.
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
            scale, step = weights.pop(f"{name}.weight_scale"), weights.pop(f"{name}.input_scale")
            for part in ("input_zero_point", "output_scale", "output_zero_point"):
                del weights[f"{name}.{part}"]
            weights[f"{name}.weight"] = weights[f"{name}.weight"] * scale[:, None, None, None]
            weights[f"{name}.bias"] = weights[f"{name}.bias"].astype(np.float32) * scale * step
    return replace(config, convs=tuple(replace(node, dtype="float32") for node in config.convs)), weights


def _dense_convs(model: Model) -> dict[int, nn.Conv2d]:
    modules = model.encoder.get_submodule("convs").children() if model.config.encoder_convs else ()
    return {i: conv for i, conv in enumerate(modules) if isinstance(conv, nn.Conv2d) and conv.groups == 1}


@dataclass
class Range:
    """From the least to the most of some values, but for outliers. It takes in 0."""

    least: float = 0.0
    most: float = 0.0

    def add(self, x: Tensor) -> None:
        values, rank = x.flatten(), int(CLIPPED * x.numel()) + 1
        self.least = min(self.least, float(values.topk(rank, largest=False).values[-1]))
        self.most = max(self.most, float(values.topk(rank).values[-1]))

    def tensors(self, end: str) -> dict[str, Tensor]:
        step = max(HEADROOM * (self.most - self.least) / 255, 1e-8)
        zero_point = torch.tensor([round(-self.least / step)], dtype=torch.uint8)
        return {f"{end}_scale": torch.tensor([step]), f"{end}_zero_point": zero_point}


@dataclass
class Observed:
    """What a convolution took and gave. A patch is the values under its kernel at one place, as a row."""

    inputs: Range = field(default_factory=Range)
    outputs: Range = field(default_factory=Range)
    count: int = 0  # Of the patches,
    sums: Tensor | int = 0  # their sum,
    products: Tensor | int = 0  # and that of their outer products.

    def add(self, conv: nn.Conv2d, x: Tensor, y: Tensor) -> None:
        self.inputs.add(x)
        self.outputs.add(y)
        patches = F.unfold(x, conv.kernel_size, 1, conv.padding, conv.stride).mT.flatten(0, 1)  # type: ignore[arg-type]
        patches = patches[torch.randperm(len(patches), generator=torch.Generator().manual_seed(0))[:PATCHES]]
        self.count, self.sums = self.count + len(patches), self.sums + patches.sum(dim=0)
        self.products = self.products + patches.T @ patches


def _observe(model: Model, convs: dict[int, nn.Conv2d], run: Callable[[Model], object]) -> dict[int, Observed]:
    nodes, modules, batches = model.config.convs, cast(nn.ModuleList, model.encoder.convs), []
    with modules[0].register_forward_pre_hook(lambda _, arguments: batches.append(arguments[0].float())):
        run(model)
    seen = {i: Observed() for i in convs}
    for batch in batches:
        maps = graph_maps(nodes, modules, batch)
        for i, output in enumerate(_outputs_that_count(nodes, modules, maps)):
            if i in convs:
                seen[i].add(convs[i], maps[i + 1 - nodes[i].input], output)
    return seen


def _outputs_that_count(nodes: Sequence[Node], modules: nn.ModuleList, maps: list[Tensor]) -> list[Tensor]:
    """Each node's output before its residual, but no lower than where a ReLU would make 0 of it anyway."""
    readers = Counter(i - back for i, node in enumerate(nodes) for back in (node.input, node.residual) if back)

    def has_one_reader(i: int, activation: str) -> bool:
        return i >= 0 and readers[i] == 1 and nodes[i].activation == activation and not nodes[i].residual

    outputs: list[Tensor] = []
    for i, (node, module) in enumerate(zip(nodes, modules, strict=True)):
        source, addend = i - node.input, i - node.residual
        output = module(maps[source + 1])
        if node.op == "max_pool" and has_one_reader(source, "relu"):  # It keeps the few values that are outliers.
            outputs[source] = output
        if node.op != "conv" or node.activation not in ("relu", "relu6"):
            outputs.append(output)
        elif not node.residual:
            outputs.append(output.relu())
        else:
            outputs.append(output.maximum(-maps[addend + 1]))
            if has_one_reader(addend, "none"):
                outputs[addend] = outputs[addend].maximum(-output)
    return outputs


def _quantized(conv: nn.Conv2d, seen: Observed) -> dict[str, Tensor]:
    """Each output channel's weights have a scale of their own. The bias takes up the mean error of rounding them."""
    assert conv.bias is not None
    ranges, weight = seen.inputs.tensors("input") | seen.outputs.tensors("output"), conv.weight.flatten(1)
    step = ranges["input_scale"].item()
    scale = weight.abs().amax(dim=1) / LARGEST_INT8_WEIGHT
    scale = torch.maximum(scale, conv.bias.abs() / step / (LARGEST_INT8_BIAS / 2)).clamp(min=1e-9)
    mean, products = (torch.as_tensor(total) / seen.count for total in (seen.sums, seen.products))
    whole = _rounded(weight / scale[:, None], products - mean.outer(mean))
    bias = ((conv.bias + (weight - whole * scale[:, None]) @ mean) / (step * scale)).round()
    return ranges | {
        "weight": whole.view(conv.weight.shape).to(torch.int8),
        "bias": bias.clamp(-LARGEST_INT8_BIAS, LARGEST_INT8_BIAS).to(torch.int32),
        "weight_scale": scale,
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
