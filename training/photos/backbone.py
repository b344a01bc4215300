"""A pretrained network, frozen, as a map of features over a whole photo."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fixcore.config import Config
from fixcore.errors import FixcoreError
from fixcore.graph import map_strides
from fixcore.nn.encoders import ConvEncoder
from fixcore.nn.graph import graph_maps
from fixcore.training.precision import autocast

CELL = 16  # Pixels from one cell of the map to the next. Cell i is centred on pixel 16 i.
TILE, MARGIN = 2048, 128  # Larger images are taken in overlapping tiles, which bounds the memory.
OVERSHOOT = 20.0  # In deviations: how far a small mark may lie outside the range that the rest of the pixels use.


class Backbone(nn.Module):
    def __init__(self, encoder: ConvEncoder, config: Config, precision: str, device: torch.device) -> None:
        super().__init__()
        self.encoder, self.config, self.precision, self.device = encoder, config, precision, device
        self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.nodes = config.convs[:-1]  # Without the mean.
        self.stage_ends = {stride: i for i, stride in enumerate(map_strides(self.nodes)) if stride >= CELL // 4}
        self.width = self.features(torch.zeros(1, config.channels, CELL, CELL)).shape[1]

    def forward(self, image: Tensor) -> Tensor:
        """(C, H, W) pixels from 0 to 1, to float16 (⌈H / 16⌉, ⌈W / 16⌉, width) features on the CPU."""
        rows = []
        for y in range(0, image.shape[1], TILE):
            tiles = []
            for x in range(0, image.shape[2], TILE):
                top, left = min(y, MARGIN), min(x, MARGIN)
                tile = image[None, :, y - top : y + TILE + MARGIN, x - left : x + TILE + MARGIN]
                cells = self.features(tile)[0].permute(1, 2, 0)
                tiles.append(cells[top // CELL :, left // CELL :][: TILE // CELL, : TILE // CELL])
            rows.append(torch.cat(tiles, dim=1))
        return torch.cat(rows)

    @torch.no_grad()
    def features(self, images: Tensor) -> Tensor:
        """(N, C, H, W) to (N, width, rows, columns): the last map of each stage, pooled to cells."""
        images = images.to(self.device, memory_format=torch.channels_last)
        images = ((images - self.encoder.mean) / self.encoder.std).clamp_(-OVERSHOOT, OVERSHOOT)
        with autocast(self.precision, self.device):
            maps = graph_maps(self.nodes, self.encoder.convs[:-1], images)
        pooled = []
        for stride, i in self.stage_ends.items():
            if (ratio := CELL // stride) == 1:
                pooled.append(maps[i])
            elif ratio == 2:
                pooled.append(F.avg_pool2d(maps[i], 3, stride=2, padding=1, count_include_pad=False))
            else:  # A mean would dilute a mark of a few pixels.
                pooled.append(F.max_pool2d(maps[i], ratio + 1, stride=ratio, padding=ratio // 2))
        features = torch.cat(pooled, dim=1).half().cpu()
        if not features.isfinite().all():
            raise FixcoreError("the teacher is damaged, for its features overflow: fetch it again")
        return features
