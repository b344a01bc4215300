"""torch modules from the list of layers. A module holds each layer under its name, so its state dict is the file."""

import torch
from torch import Tensor, nn

from fixcore.layers import Layer

Layers = dict[str, Layer]


def under(layers: Layers, module: str) -> Layers:
    """The layers of a submodule, by their names within it."""
    return {name.removeprefix(f"{module}."): layer for name, layer in layers.items() if name.startswith(f"{module}.")}


class Conv(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        # On a CPU, torch 2.14 makes the bfloat16 gradient of a strided convolution of one column from stray memory.
        if x.shape[-1] == 1 and torch.is_autocast_enabled("cpu"):
            with torch.autocast("cpu", enabled=False):
                return super().forward(x.float())
        return super().forward(x)


def conv(layer: Layer) -> nn.Conv2d:
    outputs, inputs, kernel, _ = layer.shape
    return Conv(inputs * layer.groups, outputs, kernel, layer.stride, layer.padding, groups=layer.groups)


def linear(layer: Layer) -> nn.Linear:
    outputs, inputs = layer.shape
    return nn.Linear(inputs, outputs)


def norm(layer: Layer) -> nn.LayerNorm:
    return nn.LayerNorm(layer.shape[0])


class MLP(nn.Module):
    """One hidden layer, or none."""

    def __init__(self, layers: Layers) -> None:
        super().__init__()
        self.hidden = linear(layers["hidden"]) if "hidden" in layers else None
        self.out = linear(layers["out"])

    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.hidden(x).relu() if self.hidden else x)
