"""`fixcore.graph` in torch."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fixcore.graph import Node
from fixcore.layers import Layer
from fixcore.nn.modules import Layers, conv

ACTIVATIONS = {"relu": F.relu, "none": lambda x: x, "relu6": F.relu6, "hardswish": F.hardswish}


class Int8Conv(nn.Module):
    """It rounds its input and its output to 8 bits. Between them are whole numbers, held as floats."""

    weight: Tensor
    bias: Tensor
    weight_scale: Tensor
    input_scale: Tensor
    input_zero_point: Tensor
    output_scale: Tensor
    output_zero_point: Tensor

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.stride, self.padding = layer.stride, layer.padding
        for name, (shape, dtype) in layer.tensors().items():
            self.register_buffer(name, torch.ones(shape, dtype=getattr(torch, dtype)))

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            steps = _steps(x.float() * self.input_scale.reciprocal(), self.input_zero_point)
            sums = F.conv2d(steps, self.weight.float(), self.bias.float(), self.stride, self.padding)
            gains = self.input_scale * self.weight_scale / self.output_scale
            return _steps(sums * gains[:, None, None], self.output_zero_point) * self.output_scale


def _steps(x: Tensor, zero_point: Tensor) -> Tensor:
    """The nearest byte, less the zero point."""
    return x.round().clamp(-zero_point.float(), 255 - zero_point.float())


def graph_modules(nodes: Sequence[Node], layers: Layers) -> nn.ModuleList:
    """A module for each node. `layers` has those of the convolutions, by their nodes' numbers."""
    modules = nn.ModuleList()
    for i, node in enumerate(nodes):
        if node.op == "max_pool":
            modules.append(nn.MaxPool2d(node.kernel, node.stride, node.padding))
        elif node.op == "mean":
            modules.append(nn.AdaptiveAvgPool2d(1))
        else:
            modules.append(Int8Conv(layers[str(i)]) if node.dtype == "int8" else conv(layers[str(i)]))
    return modules


def run_graph(nodes: Sequence[Node], modules: nn.ModuleList, x: Tensor) -> Tensor:
    """(N, C, H, W) images to the last map."""
    return graph_maps(nodes, modules, x)[-1]


def graph_maps(nodes: Sequence[Node], modules: nn.ModuleList, x: Tensor) -> list[Tensor]:
    """The images, then each node's map."""
    maps = [x]
    for node, module in zip(nodes, modules, strict=True):
        x = module(maps[-node.input])
        if node.residual:
            x = x + maps[-node.residual]
        maps.append(ACTIVATIONS[node.activation](x) if node.op == "conv" else x)
    return maps
