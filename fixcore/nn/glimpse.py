"""What a model takes from images: glimpses, and a pooled copy for its overview."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fixcore.config import Config
from fixcore.io.pixels import Pixels, white_level
from fixcore.io.sources import ImageSource, read_glimpse, read_pooled, read_thumbnail
from fixcore.kernels import _native, crop, pooling
from fixcore.nn.model import Model
from fixcore.nn.overview import OverviewMap, pad_places

LARGE_AREA = 2**18  # Pixels.


@dataclass(frozen=True)
class Thumbnail:
    """All that is needed to begin an episode on one image, when the caller cuts the glimpses."""

    image_size: Tensor  # (2,)
    pooled: Tensor | None  # (1, C, h, w), for a model with an overview

    def __len__(self) -> int:
        return 1


@dataclass(frozen=True)
class LazyImage:
    """An image source that stands in a list of (C, H, W) tensors."""

    source: ImageSource
    device: torch.device

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.source.channels, self.source.size[1], self.source.size[0]

    def glimpses(self, config: Config, centers: Tensor) -> Tensor:
        each = [read_glimpse(self.source, center, config) for center in centers.reshape(-1, 2).cpu().numpy()]
        return torch.as_tensor(np.stack(each), device=self.device).unflatten(0, centers.shape[:-1])

    def pooled(self, config: Config, block: int) -> Tensor:
        pixels = (
            read_pooled(self.source, config) if block == config.overview_pool else read_thumbnail(self.source, block)
        )
        pixels = np.divide(pixels, white_level(pixels), dtype=np.float32)
        return torch.as_tensor(pixels, device=self.device).permute(2, 0, 1)[None]


# A (B, C, H, W) tensor or array, or (C, H, W) images that differ in size or in colours.
Images = Tensor | Pixels | list[Tensor | LazyImage]


def image_sizes(images: Images | Thumbnail) -> Tensor:
    """Width and height: (2,) for a batch, and (B, 2) for a list."""
    if isinstance(images, Thumbnail):
        return images.image_size
    if isinstance(images, list):
        return torch.tensor([image.shape[:0:-1] for image in images], dtype=torch.float32, device=images[0].device)
    return torch.tensor(images.shape[:1:-1], dtype=torch.float32, device=getattr(images, "device", "cpu"))


def look(model: Model, images: Images, centers: Tensor) -> Tensor:
    """The glimpses at (B, 2) or (B, T, 2) centres, in the model's colours."""
    if isinstance(images, list):
        each = [
            look(model, image[None], at)
            if isinstance(image, Tensor)
            else recolour(model, image.glimpses(model.config, at))
            for image, at in zip(images, centers.split(1), strict=True)
        ]
        return torch.cat(each)
    config = model.config
    size, scales, pool, mode = config.size, config.scales, config.glimpse_pool, config.padding_mode
    if isinstance(images, Tensor):
        return recolour(model, crop(images, centers, size, scales, pool=pool, padding_mode=mode))
    points = (centers if centers.ndim == 3 else centers[:, None]).numpy()
    glimpses = torch.from_numpy(_native.crop(images.transpose(0, 2, 3, 1), points, size, scales, pool, mode))
    return recolour(model, glimpses if centers.ndim == 3 else glimpses[:, 0])


def shrink(model: Model, images: Images, block: int) -> tuple[Tensor, Tensor | None]:
    """(B, C, h, w) means of blocks, in the model's colours. A list is padded, and a mask marks each one's own."""
    if not isinstance(images, list):
        return recolour(model, pooling.pool(images, block, model.config.padding_mode)), None
    each = [
        shrink(model, image[None], block)[0]
        if isinstance(image, Tensor)
        else recolour(model, image.pooled(model.config, block))
        for image in images
    ]
    if len(each) == 1:
        return each[0], None
    height, width = (max(one.shape[axis] for one in each) for axis in (2, 3))

    def padded(one: Tensor) -> Tensor:
        return F.pad(one, (0, width - one.shape[3], 0, height - one.shape[2]))

    inside = [padded(torch.ones_like(one[:, :1], dtype=torch.bool)) for one in each]
    return torch.cat([padded(one) for one in each]), torch.cat(inside)


def alike(images: Images) -> list[Images]:
    """The images in groups to be shrunk together: all of them, unless padding would take most of the memory.

    On a CPU, large images also go alone, since their maps together would not stay in its cache.
    """
    if not isinstance(images, list):
        return [images]
    sizes = image_sizes(images)
    area = sizes.prod(dim=1).mean()
    if sizes.amax(dim=0).prod() > 5 * area or (sizes.is_cpu and area > LARGE_AREA):
        return [[image] for image in images]
    return [images]


def overview_map(model: Model, images: Images | Thumbnail) -> OverviewMap:
    """What the model's overview makes of the images. A place that only pads scores -inf."""
    if isinstance(images, Thumbnail):
        assert images.pooled is not None
        return model.overview.map(recolour(model, images.pooled), images.image_size)
    maps = []
    for group in alike(images):
        pooled, inside = shrink(model, group, model.config.overview_pool)
        maps.append(model.overview.map(pooled, image_sizes(group), inside))
    cells = max(one.places.shape[1] for one in maps)
    return OverviewMap(
        torch.cat([pad_places(one.places, cells) for one in maps]),
        torch.cat([F.pad(one.anchors, (0, 0, 0, cells - one.anchors.shape[1])) for one in maps]),
        torch.cat([one.features for one in maps]),
    )


def recolour(model: Model, pixels: Tensor) -> Tensor:
    """(..., C, h, w) in the model's colours."""
    if pixels.shape[-3] == model.config.channels:
        return pixels
    # Not a matrix product, which autocast or TF32 would round.
    return (pixels[..., None, :, :] * model.encoder.other_colours[..., None, None]).sum(dim=-4)
