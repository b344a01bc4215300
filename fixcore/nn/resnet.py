"""The first stages of a ResNet of basic blocks (He et al., 2016), with each batch norm folded into its convolution."""

import torch.nn.functional as F
from torch import Tensor, nn

from fixcore.nn.modules import Layers, conv, under


class BasicBlock(nn.Module):
    def __init__(self, layers: Layers) -> None:
        super().__init__()
        self.first, self.second = conv(layers["first"]), conv(layers["second"])
        self.shortcut = conv(layers["shortcut"]) if "shortcut" in layers else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (self.shortcut(x) + self.second(self.first(x).relu())).relu()


class ResNet(nn.Module):
    def __init__(self, layers: Layers, blocks: int) -> None:
        super().__init__()
        self.stem = conv(layers["stem"])
        self.blocks = nn.Sequential(*(BasicBlock(under(layers, f"blocks.{i}")) for i in range(blocks)))

    def forward(self, images: Tensor) -> Tensor:
        """Standardised (N, 3, H, W) images to a map of features."""
        return self.blocks(F.max_pool2d(self.stem(images).relu(), 3, stride=2, padding=1))
