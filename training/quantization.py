"""Turning an encoder's convolutions to int8 once it is trained, and back."""

from collections.abc import Callable
from dataclasses import replace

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
WORTHWHILE = 2**18  # The weights of the least encoder that int8 makes notably faster.


def is_worth_quantizing(model: Model) -> bool:
    return sum(conv.weight.numel() for conv in _dense_convs(model).values()) >= WORTHWHILE


@torch.no_grad()
def quantize(model: Model, run: Callable[[Model], object]) -> Model:
    """A copy whose encoder is int8, but for depthwise convolutions. `run` shows a model some training images."""
    convs = _dense_convs(model)
    ranges, means = _observe(model, convs, run)
    weights, nodes = model.weights(), list(model.config.convs)
    for i, conv in convs.items():
        nodes[i] = replace(nodes[i], dtype="int8")
        tensors = _quantized(conv, ranges[i], means[i])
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


def _observe(
    model: Model, convs: dict[int, nn.Conv2d], run: Callable[[Model], object]
) -> tuple[dict[int, Tensor], dict[int, Tensor]]:
    """Of each convolution's input: the least and the most value but for outliers, and its mean (C, H, W) map."""
    ends, sums, counts = {i: list[Tensor]() for i in convs}, dict[int, Tensor](), dict.fromkeys(convs, 0)

    def record(i: int, x: Tensor) -> None:
        values, rank = x.float().flatten(), int(CLIPPED * x.numel()) + 1
        least, most = values.topk(rank, largest=False).values[-1], values.topk(rank).values[-1]
        ends[i].append(torch.stack([least, most]))
        sums[i], counts[i] = sums.get(i, 0) + x.float().sum(dim=0), counts[i] + len(x)

    hooks = [conv.register_forward_pre_hook(lambda _, inputs, i=i: record(i, *inputs)) for i, conv in convs.items()]
    try:
        run(model)
    finally:
        for hook in hooks:
            hook.remove()
    ranges = {
        i: torch.stack([torch.stack(some)[:, 0].min(), torch.stack(some)[:, 1].max()]) for i, some in ends.items()
    }
    return ranges, {i: sums[i] / counts[i] for i in convs}


def _quantized(conv: nn.Conv2d, extent: Tensor, mean: Tensor) -> dict[str, Tensor]:
    """Each output channel has a scale of its own. The bias takes up the mean error of rounding the weights."""
    assert conv.bias is not None
    least, most = extent[0].clamp(max=0), extent[1].clamp(min=0)
    step = (HEADROOM * (most - least) / 255).clamp(min=1e-8)
    scale = conv.weight.abs().amax(dim=(1, 2, 3)) / LARGEST_INT8_WEIGHT
    scale = torch.maximum(scale, conv.bias.abs() / step / (LARGEST_INT8_BIAS / 2)).clamp(min=1e-9)
    whole = (conv.weight / scale[:, None, None, None]).round()
    error = F.conv2d(mean[None], conv.weight - whole * scale[:, None, None, None], None, conv.stride, conv.padding)
    bias = ((conv.bias + error.mean(dim=(0, 2, 3))) / (step * scale)).round()
    return {
        "weight": whole.to(torch.int8),
        "bias": bias.clamp(-LARGEST_INT8_BIAS, LARGEST_INT8_BIAS).to(torch.int32),
        "weight_scale": scale,
        "input_scale": step[None],
        "input_zero_point": (-least / step).round().to(torch.uint8)[None],
    }
