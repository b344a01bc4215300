"""What a fixation saw, and where, as one token."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fixcore.config import Config


class Encoder(nn.Module):
    """A small CNN over the glimpse, plus sinusoidal codes of x and y. The decoder adds that of the step."""

    mean: Tensor
    std: Tensor
    frequencies: Tensor
    other_colours: Tensor  # From RGB for a grey model, or from grey for an RGB one.
    standardise = True  # Export folds it into the first layer.

    def __init__(self, config: Config) -> None:
        super().__init__()
        planes = config.feature_channels()
        self.relative, self.position_code = config.position_unit == "image", config.position_code
        self.convs = nn.ModuleList(
            nn.Conv2d(planes[i], conv.channels, conv.kernel, conv.stride) for i, conv in enumerate(config.convs)
        )
        self.project = nn.Linear(planes[-1] * config.feature_sides()[-1] ** 2, config.width)
        self.norm = nn.LayerNorm(config.width)
        self.register_buffer("mean", torch.tensor(config.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(config.std).view(-1, 1, 1), persistent=False)
        self.register_buffer("frequencies", torch.from_numpy(config.position_frequencies()), persistent=False)
        colours = torch.from_numpy(config.colour_matrix(4 - config.channels))
        self.register_buffer("other_colours", colours, persistent=False)

    def forward(self, glimpses: Tensor, centers: Tensor, image_size: Tensor) -> Tensor:
        """(N, scales, C, size, size) and (N, 2) to (N, width)."""
        x = ((glimpses - self.mean) / self.std if self.standardise else glimpses).flatten(1, 2)
        for conv in self.convs:
            x = conv(x).relu()
        what = self.norm(self.project(x.flatten(1)))
        angles = (centers / image_size if self.relative else centers)[:, :, None] * self.frequencies
        axes = torch.cat([angles.sin(), angles.cos()], dim=2)  # (N, 2, ...): sin x, cos x, then sin y, cos y
        where = axes.sum(dim=1) if self.position_code == "sum_all" else axes.flatten(1)
        if self.position_code == "concat_all":
            where = F.pad(where, (0, what.shape[1] - where.shape[1]))
        return what + where
