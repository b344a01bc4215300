"""The places in each photo that may show its subject.

A photo's candidates are (COUNT, 4): x and y, the evidence for the photo's own classes, and that for any class.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from fixcore.config import VISIT_COST, Config
from fixcore.training.data.sample import Sample
from fixcore.training.photos.readout import NEVER
from fixcore.training.photos.windows import whole_photo

COUNT = 16
KEPT = 2  # From one round to the next, so that the overview goes on learning a subject that it still misses.
UNLIKELY = -2.0  # Evidence.
POINT, OWN, ANY = slice(2), 2, 3


def scored(points: Tensor, evidence: Tensor, labels: Tensor) -> Tensor:
    """From (..., K, 2) points, their (..., K, classes) evidence and the photos' (..., classes) labels of 0 and 1."""
    own = evidence.where(labels[..., None, :].bool(), NEVER).amax(dim=-1, keepdim=True)
    return torch.cat([points, own, evidence.amax(dim=-1, keepdim=True)], dim=-1)


def best_cells(points: Tensor, scores: Tensor, window: int, count: int) -> list[int]:
    """The cells that an overview with these (cells, 2) points and scores would visit, in turn."""
    cells = []
    for _ in range(count):
        cells.append(int(scores.argmax()))
        scores = scores - VISIT_COST * ((points - points[cells[-1]]).abs().amax(dim=1) < window / 2)
    return cells


def missed(before: Tensor, points: Tensor, window: int) -> Tensor:
    """(any, 2): the best of the candidates `before` that are likely to be subjects, and are near none of the points."""
    best = before[before[:, OWN].topk(KEPT).indices]
    far = torch.cdist(best[:, POINT], points, p=torch.inf).amin(dim=1) > window / 4
    return best[far & (best[:, OWN] > UNLIKELY), POINT]


def by_contrast(sample: Sample, config: Config) -> Tensor:
    """For want of a teacher: the places that differ most from their surroundings."""
    pixels = whole_photo(sample, config, config.overview_pool)
    side = max(config.window // config.overview_pool // 4, 1)
    blurred = F.avg_pool2d(pixels, 2 * side + 1, stride=1, padding=side, count_include_pad=False)
    contrast = F.avg_pool2d((pixels - blurred).abs().sum(dim=0, keepdim=True), side, ceil_mode=True)[0]
    rows, columns = torch.meshgrid(*map(torch.arange, contrast.shape), indexing="ij")
    points = (torch.stack([columns, rows], dim=2).flatten(0, 1) + 0.5) * side * config.overview_pool
    scores = (contrast.flatten() + 1e-6).log()
    cells = best_cells(points, scores, config.window, COUNT)
    return torch.cat([points[cells], 4 * (scores[cells, None] - scores.max()).expand(-1, 2)], dim=1)


def at_random(sample: Sample, generator: torch.Generator) -> Tensor:
    return F.pad(torch.rand(COUNT, 2, generator=generator) * torch.tensor(sample.size), (0, 2), value=NEVER)


def box_distances(sample: Sample, points: Tensor) -> Tensor:
    """(K, boxes): how far each of (K, 2) points is from each box, along the axis in which it is farther."""
    low, high = torch.tensor([box[:4] for box in sample.boxes]).view(-1, 2, 2).unbind(dim=1)
    return torch.maximum(low - points[:, None], points[:, None] - high).amax(dim=2).relu()
