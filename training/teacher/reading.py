"""Images and boxes as the teacher takes them: shrunk by a whole factor."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fixcore.config import Config
from fixcore.io.pixels import Pixels, white_level
from fixcore.training.data.sample import Sample
from fixcore.training.data.views import pixel_centers
from fixcore.training.teacher.backbone import CELL, Backbone
from fixcore.training.teacher.head import Bag

OVERSHOOT = 4.0  # How far a small mark may lie outside the range that the rest of the pixels use.


@dataclass(frozen=True)
class Reader:
    backbone: Backbone
    config: Config
    black: float = 0.0  # The part of the range from 0 to 1 that the images use,
    span: float = 1.0  # which is stretched to fill it.

    def pixels(self, sample: Sample, factor: int) -> Tensor:
        """(C, h, w) from 0 to 1, in the model's colours. An image that has vanished is black, and keeps its place."""
        if (source := sample.source_if_readable()) is None:
            return torch.zeros(self.config.channels, *(-(-side // factor) for side in sample.size[::-1]))
        return self.floats(source.region(0, 0, *source.size, factor))

    def floats(self, pixels: Pixels) -> Tensor:
        mix = self.config.colour_matrix(pixels.shape[2]) / white_level(pixels)
        return torch.from_numpy(np.ascontiguousarray(np.moveaxis(pixels.astype(np.float32) @ mix, 2, 0)))

    def features(self, pixels: Tensor, cached: bool = False) -> Tensor:
        return (self.backbone.cached if cached else self.backbone)(self._stretch(pixels))

    def batch_features(self, images: Tensor) -> Tensor:
        """Of small (N, C, H, W) images, as (N, width, rows, columns)."""
        images = self._stretch(images).to(self.backbone.device, memory_format=torch.channels_last)
        return self.backbone.features(images).cpu()

    def _stretch(self, pixels: Tensor) -> Tensor:
        return ((pixels - self.black) / self.span).clamp_(-OVERSHOOT, 1 + OVERSHOOT)

    def bag(self, sample: Sample, features: Tensor, factor: int) -> Bag:
        """A class that has boxes in this image is inside them, and not a cell or more beyond them."""
        if not sample.boxes:
            return Bag(features, None, None)
        points = (pixel_centers(features.shape[1], features.shape[0]).flatten(0, 1) - 0.5) * CELL * factor
        distances = torch.full((len(points), len(self.config.classes)), torch.inf)
        for box in sample.boxes:
            low, high = torch.tensor(box[:4]).view(2, 2)
            apart = torch.maximum(low - points, points - high).amax(dim=1) / (CELL * factor)
            for label in {box.label} & {*sample.labels} or sample.labels:
                column = distances[:, self.config.classes.index(label)]
                column.copy_(column.minimum(apart - (apart.min() - 0.5).relu()))  # Every box gets a cell.
        unboxed = distances.isinf()
        return Bag(features, (distances <= 0.5) | unboxed, (distances > 1.5) & ~unboxed)
