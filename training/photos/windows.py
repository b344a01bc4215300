"""Distorted square windows of photos. Only the pixels under a window are read and resampled."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from fixcore.config import Config
from fixcore.io.pixels import white_level
from fixcore.kernels import crop
from fixcore.training.data.sample import Sample
from fixcore.training.recipe import TaskConfig


class Distortions(NamedTuple):
    matrices: Tensor  # (N, 2, 2): each takes a step in its window to one in the photo.
    colours: Tensor  # (N, C, C + 1): an affine map of each pixel.

    @classmethod
    def draw(cls, task: TaskConfig, config: Config, count: int, generator: Generator) -> Self:
        """Within the task's bounds."""
        channels = config.channels
        draws = torch.rand(8 + channels, count, generator=generator) * 2 - 1
        turn, zoom, stretch, shear, side = draws[:5]
        cos, sin = (turn * task.rotate).deg2rad().cos(), (turn * task.rotate).deg2rad().sin()
        turns = torch.stack([cos, task.shear * shear - sin, sin, cos], dim=1).view(count, 2, 2)
        # It shrinks more often than it enlarges, since small subjects are the hard ones.
        scales = (1 + task.zoom) ** (torch.stack([zoom + stretch / 6, zoom - stretch / 6], dim=1) + 0.15)
        if task.mirror:
            scales[:, 0] *= torch.where(side < 0, -1, 1)

        factors = (task.tint * draws[5:, :, None, None]).exp()
        (gain, contrast, saturation), cast = factors[:3], factors[3:, :, 0].transpose(0, 1) ** 0.25
        mix = contrast * (saturation * torch.eye(channels) + (1 - saturation) / channels)
        offset = (1 - contrast) * torch.tensor(config.mean).expand(channels)[:, None]
        return cls(turns * scales[:, None], gain * cast * torch.cat([mix, offset], dim=2))


class Windows(NamedTuple):
    samples: Sequence[Sample]
    centers: Tensor  # (N, 2), in pixels of each photo.
    distortions: Distortions | None = None

    def glimpses(self, config: Config, device: torch.device) -> Tensor:
        """(N, scales, C, size, size), as the model's retina takes them."""
        pools = [config.glimpse_pool << scale for scale in range(config.scales)]
        return torch.stack([self.read(config, config.size, pool, device) for pool in pools], dim=1)

    def read(self, config: Config, size: int, pool: int, device: torch.device) -> Tensor:
        """(N, C, size, size) floats in the model's colours, from the photos at 1 / `pool` of their size."""
        if self.distortions is None:
            return self._crops(config, size, pool, device)
        matrices, colours = (part.to(device) for part in self.distortions)
        reach = float(self.distortions.matrices.abs().sum(dim=2).max())
        grain = 8 if device.type == "cuda" else 1  # Triton compiles the crop anew for each side.
        side = size + 2 * grain * math.ceil(size * (reach - 1) / 2 / grain)
        with torch.autocast(device.type, enabled=False):
            theta = F.pad(matrices * (size / side), (0, 1))
            grid = F.affine_grid(theta, [len(theta), 1, size, size], align_corners=False)
            crops = self._crops(config, side, pool, device)
            pixels = F.grid_sample(crops, grid, padding_mode="border", align_corners=False)
            return torch.baddbmm(colours[..., -1:], colours[..., :-1], pixels.flatten(2)).clamp_(0, 1).view_as(pixels)

    def _crops(self, config: Config, side: int, pool: int, device: torch.device) -> Tensor:
        """The crop runs on the device. A photo that has vanished is black."""
        crops = torch.zeros(len(self.samples), config.channels, side, side, device=device)
        for i, (sample, (x, y)) in enumerate(zip(self.samples, (self.centers / pool).tolist(), strict=True)):
            if (part := sample.around(x, y, side // 2 + 1, pool)) is None:
                continue
            pixels, left, top = part
            planes = torch.from_numpy(pixels).to(device).permute(2, 0, 1)
            window = crop(planes[None], torch.tensor([[x - left, y - top]]), side, padding_mode=config.padding_mode)[
                0, 0
            ]
            if len(window) != config.channels:
                mix = torch.from_numpy(config.colour_matrix(len(window))).to(device)
                window = (window[:, None] * mix[..., None, None]).sum(dim=0)
            crops[i] = window
        return crops


def whole_photo(sample: Sample, config: Config, pool: int, keep: bool = True) -> Tensor:
    """(C, h, w) floats in the model's colours, at 1 / `pool` of its size. A photo that has vanished is black."""
    if (pixels := sample.shrunk(pool, keep)) is None:
        return torch.zeros(config.channels, *(-(-side // pool) for side in sample.size[::-1]))
    mix = config.colour_matrix(pixels.shape[2]) / white_level(pixels)
    return (torch.from_numpy(pixels).float() @ torch.from_numpy(mix)).permute(2, 0, 1)
