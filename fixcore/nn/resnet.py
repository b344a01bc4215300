"""The first stages of a ResNet of basic blocks (He et al., 2016), with each batch norm folded into its convolution."""

import torch.nn.functional as F
from torch import Tensor, nn

from fixcore.config import Config


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(inputs, outputs, 3, stride=outputs // inputs, padding=1)
        self.second = nn.Conv2d(outputs, outputs, 3, padding=1)
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride=2) if inputs != outputs else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (self.shortcut(x) + self.second(self.first(x).relu())).relu()


class ResNet(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, 64, 7, stride=2, padding=3)
        self.blocks = nn.Sequential(*(BasicBlock(*channels) for channels in config.resnet_layout()))

    def forward(self, images: Tensor) -> Tensor:
        """Standardised (N, 3, H, W) images to a map of features."""
        return self.blocks(F.max_pool2d(self.stem(images).relu(), 3, stride=2, padding=1))
