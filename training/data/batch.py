"""A batch of labelled images, and fixed sets of them."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fixcore.nn.glimpse import LazyImage, image_sizes


class Batch(NamedTuple):
    """Where an image has several targets, NaN pads them, and infinity says that there is nothing to find."""

    images: Any  # (B, 1, H, W) uint8, or a list of (C, H, W) images and image sources
    labels: Tensor  # (B,), or (B, classes) of 0 and 1 where an image may have several
    targets: Tensor  # (B, 2): the centre of the digit's box; or (B, K, 2)
    starts: Tensor  # (B, 2): a first fixation, or NaN for the model's own
    cues: Tensor  # (B, 3): the cue's σx, σy and ρ, or zeros without one

    @classmethod
    def plain(cls, images: Any, labels: Tensor, targets: Tensor) -> "Batch":
        """With no cue, and the model's own start."""
        count = len(labels)
        return cls(images, labels, targets, targets.new_full((count, 2), torch.nan), targets.new_zeros(count, 3))

    @property
    def image_size(self) -> Tensor:
        return image_sizes(self.images)

    @property
    def chunk(self) -> int:
        return 500

    def select(self, rows: Tensor | slice) -> "Batch":
        return Batch(*(tensor[rows] for tensor in self))

    def to(self, device: torch.device) -> "Batch":
        """Arrays become tensors here: from a worker, each tensor would take shared memory of its own."""

        def move(image: Any) -> Any:
            if isinstance(image, np.ndarray | Tensor):
                return torch.as_tensor(image, device=device)
            return image if isinstance(image, LazyImage) else LazyImage(image, device)

        images = list(map(move, self.images)) if isinstance(self.images, list) else move(self.images)
        return Batch(images, *map(move, self[1:]))


class LazySet(NamedTuple):
    """Images to measure a model on, which are not all in memory."""

    labels: Tensor
    select: Callable[[slice], Batch]
    chunk: int  # How many to select at a time.


FixedSet = Batch | LazySet


def chunks(examples: FixedSet, count: int | None = None, size: int | None = None) -> Iterator[Batch]:
    """All the examples, or the first `count`, in parts of this `size` or of their own."""
    end, size = min(count or len(examples.labels), len(examples.labels)), size or examples.chunk
    for first in range(0, end, size):
        if len((batch := examples.select(slice(first, min(end, first + size)))).labels):  # Files may vanish.
            yield batch


def cue_surface(canvas: int, mean: Tensor, sigma: Tensor, rho: Tensor) -> Tensor:
    """(B, canvas, canvas): exp(-d²/2) at pixel centres, where d is the Mahalanobis distance from `mean`."""
    pixels = torch.arange(canvas, device=mean.device) + 0.5
    scaled = (pixels - mean[..., None]) / sigma[..., None]  # (B, 2, canvas)
    x, y, rho = scaled[:, 0, None, :], scaled[:, 1, :, None], rho[:, None, None]
    return ((x - rho * y).square_().div_(1 - rho**2).add_(y**2)).mul_(-0.5).exp_()
