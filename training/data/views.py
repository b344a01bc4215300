"""Distorted views of large images. Only the parts that a model looks at are ever resampled."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from fixcore.kernels import crop
from fixcore.training.recipe import TaskConfig


class Distortion(NamedTuple):
    matrix: Tensor  # (2, 2): takes a step in the view to one in the image.
    colours: Tensor  # (C, C + 1): an affine map of each pixel.

    @classmethod
    def draw(cls, task: TaskConfig, mean: Tensor, generator: Generator) -> "Distortion":
        """Within the task's bounds. `mean` is the images' (C,) mean colour, around which the contrast changes."""
        channels = len(mean)
        turn, zoom, stretch, shear, side, *light = (torch.rand(8 + channels, generator=generator) * 2 - 1).tolist()
        cos, sin = math.cos(math.radians(turn * task.rotate)), math.sin(math.radians(turn * task.rotate))
        # It shrinks more often than it enlarges, since small subjects are the hard ones.
        scale = (1 + task.zoom) ** (zoom + 0.15 + torch.tensor([stretch, -stretch]) / 6)
        scale[0] *= -1 if task.mirror and side < 0 else 1
        factors = (task.tint * torch.tensor(light)).exp()
        (gain, contrast, saturation), cast = factors[:3], factors[3:, None] ** 0.25
        mix = contrast * (saturation * torch.eye(channels) + (1 - saturation) / channels)
        colours = gain * cast * torch.column_stack([mix, (1 - contrast) * mean])
        return cls(torch.tensor([[cos, task.shear * shear - sin], [sin, cos]]) * scale, colours)

    def windows(self, image: Tensor, centers: Tensor, size: int, scales: int = 1) -> Tensor:
        """(n, scales, C, size, size) glimpses of a (C, H, W) image, at (n, 2) centres in its own pixels."""
        side = size + 2 * math.ceil(size * (float(self.matrix.abs().sum(dim=1).max()) - 1) / 2)
        around = crop(image[None], centers[None], side, scales, padding_mode="edge")[0]
        grid = (pixel_centers(size, size) - size / 2) @ self.matrix.T * (2 / side)
        planes = F.grid_sample(around.flatten(0, 2)[None], grid[None], padding_mode="border", align_corners=False)
        return self.tint(planes.view(*around.shape[:3], size, size))

    def tint(self, pixels: Tensor) -> Tensor:
        """Of (..., C, h, w) pixels."""
        return (self.colours[:, :-1] @ pixels.flatten(-2)).add_(self.colours[:, -1:]).clamp_(0, 1).view_as(pixels)


def pixel_centers(width: int, height: int) -> Tensor:
    """(height, width, 2): x and y."""
    return torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"), dim=2) + 0.5


def interpolate(planes: Tensor, points: Tensor) -> Tensor:
    """(C, h, w) planes at (..., 2) points in their own pixels, as (..., C). The edge goes on for ever."""
    grid = points.reshape(1, 1, -1, 2) * (2 / torch.tensor(planes.shape[:0:-1])) - 1
    values = F.grid_sample(planes[None].float(), grid, padding_mode="border", align_corners=False)
    return values[0, :, 0].T.unflatten(0, points.shape[:-1])
