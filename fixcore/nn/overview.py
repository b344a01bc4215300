"""The overview: one coarse look at the whole image, which ranks the places to fixate.

Places are (B, cells, 3): for each cell of the map, row by row, the x and y to look at and a score.
"""

import torch
from torch import Tensor, nn

from fixcore.config import VISIT_COST, Config


class Overview(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.pool, self.cell_side = config.overview_pool, config.cell_side
        planes = [config.channels, *(conv.channels for conv in config.overview_convs)]
        self.convs = nn.ModuleList(
            nn.Conv2d(planes[i], conv.channels, conv.kernel, conv.stride, padding=conv.kernel // 2)
            for i, conv in enumerate(config.overview_convs)
        )
        self.strides = [conv.stride for conv in config.overview_convs]
        self.out = nn.Conv2d(planes[-1], 3, 1)
        self.register_buffer("mean", torch.tensor(config.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(config.std).view(-1, 1, 1), persistent=False)

    def forward(self, pooled: Tensor, image_size: Tensor, inside: Tensor | None = None) -> Tensor:
        """Pooled (B, C, h, w) images to places. Where they differ in size, (B, 1, h, w) `inside` marks their own."""
        x = (pooled - self.mean) / self.std
        for conv, stride in zip(self.convs, self.strides, strict=True):
            x = conv(x if inside is None else x * inside).relu()
            inside = None if inside is None else inside[..., ::stride, ::stride]
        shifts, scores = self.out(x).float().permute(0, 2, 3, 1).split([2, 1], dim=3)
        points = (self.anchors(x) + self.cell_side * shifts.tanh()).flatten(1, 2)
        if inside is not None:
            scores = scores.masked_fill(~inside.permute(0, 2, 3, 1), -torch.inf)
        return torch.cat([torch.minimum(points.relu(), image_size[..., None, :]), scores.flatten(1, 2)], dim=2)

    def anchors(self, cells: Tensor) -> Tensor:
        """(h, w, 2): the middle of what each cell of a (..., h, w) map sees, in pixels."""
        x, y = (torch.arange(cells.shape[axis], device=cells.device) for axis in (-1, -2))
        return torch.stack(torch.broadcast_tensors(x, y[:, None]), dim=2) * float(self.cell_side) + self.pool / 2


def visit(places: Tensor, center: Tensor, size: int) -> Tensor:
    """Put every place that lies in the finest window at `center` behind those that are visited less."""
    points, scores = places.split([2, 1], dim=2)
    near = (points - center[:, None]).abs().amax(dim=2, keepdim=True) < size / 2
    return torch.cat([points, scores - VISIT_COST * near], dim=2)


def best_place(places: Tensor) -> Tensor:
    """(B, 2): the point with the highest score, or the first of equals."""
    points, scores = places.split([2, 1], dim=2)
    return points.gather(1, scores.argmax(dim=1, keepdim=True).expand(-1, 1, 2))[:, 0]
