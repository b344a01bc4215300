"""What a fixation saw, and where, as one token."""

import torch
from torch import Tensor, nn

from fixcore.config import Config


class Encoder(nn.Module):
    """A small CNN over the glimpse, plus sinusoidal codes of x and y side by side."""

    mean: Tensor
    std: Tensor
    frequencies: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        planes = config.feature_channels()
        self.relative = config.position_unit == "image"
        self.convs = nn.ModuleList(
            nn.Conv2d(planes[i], conv.channels, conv.kernel, conv.stride) for i, conv in enumerate(config.convs)
        )
        self.project = nn.Linear(planes[-1] * config.feature_sides()[-1] ** 2, config.width)
        self.norm = nn.LayerNorm(config.width)
        self.register_buffer("mean", torch.tensor(config.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(config.std).view(-1, 1, 1), persistent=False)
        self.register_buffer("frequencies", torch.from_numpy(config.position_frequencies()), persistent=False)

    def forward(self, glimpses: Tensor, centers: Tensor, image_size: Tensor) -> Tensor:
        """(N, scales, C, size, size) and (N, 2) to (N, width)."""
        x = ((glimpses - self.mean) / self.std).flatten(1, 2)
        for conv in self.convs:
            x = conv(x).relu()
        what = self.norm(self.project(x.flatten(1)))
        angles = (centers / image_size if self.relative else centers)[:, :, None] * self.frequencies
        where = torch.cat([angles.sin(), angles.cos()], dim=2).flatten(1)  # sin x, cos x, sin y, cos y
        return what + where
