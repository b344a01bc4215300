"""The overview: one coarse look at the whole image, which ranks the places to fixate.

Places are (B, cells, 3): for each cell of the map, row by row, the x and y to look at and a score.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from fixcore.config import VISIT_COST, Config
from fixcore.nn.modules import Layers, conv, under


class OverviewMap(NamedTuple):
    places: Tensor  # (B, cells, 3)
    anchors: Tensor  # (B, cells, 2): the points from which the places are shifted
    features: Tensor  # (B, channels): the mean over the image of each channel of each convolution


class Overview(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, config: Config, layers: Layers) -> None:
        super().__init__()
        self.pool, self.cell_side = config.overview_pool, config.cell_side
        self.convs = nn.ModuleList(map(conv, under(layers, "convs").values()))
        self.strides = [layer.stride for layer in under(layers, "convs").values()]
        self.out = conv(layers["out"])
        self.register_buffer("mean", torch.tensor(config.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(config.std).view(-1, 1, 1), persistent=False)

    def forward(self, pooled: Tensor, image_size: Tensor, inside: Tensor | None = None) -> Tensor:
        """The places alone."""
        return self.map(pooled, image_size, inside).places

    def map(self, pooled: Tensor, image_size: Tensor, inside: Tensor | None = None) -> OverviewMap:
        """Of pooled (B, C, h, w) images. Where they differ in size, (B, 1, h, w) `inside` marks their own pixels."""
        x, means = (pooled - self.mean) / self.std, [pooled.new_empty(len(pooled), 0)]
        x = x if inside is None else x * inside
        for layer, stride in zip(self.convs, self.strides, strict=True):
            x = layer(x).relu()
            if inside is not None:
                inside = inside[..., ::stride, ::stride]
                x = x * inside
            cells = x.shape[2] * x.shape[3] if inside is None else inside.sum(dim=(2, 3))
            means.append(x.sum(dim=(2, 3), dtype=torch.float32) / cells)
        shifts, scores = self.out(x).float().permute(0, 2, 3, 1).flatten(1, 2).split([2, 1], dim=2)
        if inside is not None:
            scores = scores.masked_fill(~inside.flatten(1)[..., None], -torch.inf)
        anchors = self.anchors(x).flatten(0, 1).expand_as(shifts)
        points = torch.minimum((anchors + self.cell_side * shifts.tanh()).relu(), image_size[..., None, :])
        return OverviewMap(torch.cat([points, scores], dim=2), anchors, torch.cat(means, dim=1))

    def anchors(self, cells: Tensor) -> Tensor:
        """(h, w, 2): the middle of what each cell of a (..., h, w) map sees, in pixels."""
        x, y = (torch.arange(cells.shape[axis], device=cells.device) for axis in (-1, -2))
        return torch.stack(torch.broadcast_tensors(x, y[:, None]), dim=2) * float(self.cell_side) + self.pool / 2


def visit(places: Tensor, center: Tensor, config: Config) -> Tensor:
    """Lower the scores of the places in the window at `center`. Those that would give the same glimpse go last.

    With a low `revisit_cost`, a place that stands out is seen again from a few pixels aside, which evens out the noise.
    """
    points, scores = places.split([2, 1], dim=2)
    distances = (points - center[:, None]).abs().amax(dim=2, keepdim=True)
    costs = torch.where(distances < config.glimpse_pool, VISIT_COST, config.revisit_cost)
    return torch.cat([points, scores - costs * (distances < config.window / 2)], dim=2)


def best_place(places: Tensor) -> Tensor:
    """(B, 2): the point with the highest score, or the first of equals."""
    points, scores = places.split([2, 1], dim=2)
    return points.gather(1, scores.argmax(dim=1, keepdim=True).expand(-1, 1, 2))[:, 0]


def pad_places(places: Tensor, cells: int) -> Tensor:
    """Add places that are never the best, up to this many."""
    padding = places.new_zeros(len(places), cells - places.shape[1], 3)
    padding[..., 2] = -torch.inf
    return torch.cat([places, padding], dim=1)
