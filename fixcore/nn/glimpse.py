"""What a model takes from images: glimpses, and a pooled copy for its overview."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fixcore.io.decode import Pixels
from fixcore.kernels import _native, crop
from fixcore.kernels.pooling import pool
from fixcore.nn.model import Model

# A (B, C, H, W) tensor or array, or (C, H, W) tensors that differ in size or in colours.
Images = Tensor | Pixels | list[Tensor]


def image_sizes(images: Images) -> Tensor:
    """Width and height: (2,) for a batch, and (B, 2) for a list."""
    if isinstance(images, list):
        return torch.tensor([image.shape[:0:-1] for image in images], dtype=torch.float32, device=images[0].device)
    return torch.tensor(images.shape[:1:-1], dtype=torch.float32, device=getattr(images, "device", "cpu"))


def look(model: Model, images: Images, centers: Tensor) -> Tensor:
    """The glimpses at (B, 2) or (B, T, 2) centres, in the model's colours."""
    if isinstance(images, list):
        return torch.cat([look(model, image[None], at) for image, at in zip(images, centers.split(1), strict=True)])
    size, scales = model.config.size, model.config.scales
    if isinstance(images, Tensor):
        return _recolour(model, crop(images, centers, size, scales))
    points = centers.numpy()
    glimpses = _native.crop(images.transpose(0, 2, 3, 1), points if points.ndim == 3 else points[:, None], size, scales)
    return _recolour(model, torch.from_numpy(glimpses if points.ndim == 3 else glimpses[:, 0]))


def shrink(model: Model, images: Images, block: int) -> tuple[Tensor, Tensor | None]:
    """(B, C, h, w) means of blocks, in the model's colours. A list is padded, and a mask marks each one's own."""
    if not isinstance(images, list):
        return _recolour(model, pool(images, block)), None
    each = [_recolour(model, pool(image[None], block)) for image in images]
    height, width = (max(one.shape[axis] for one in each) for axis in (2, 3))

    def padded(one: Tensor) -> Tensor:
        return F.pad(one, (0, width - one.shape[3], 0, height - one.shape[2]))

    inside = [padded(torch.ones_like(one[:, :1], dtype=torch.bool)) for one in each]
    return torch.cat([padded(one) for one in each]), torch.cat(inside)


def alike(images: Images) -> list[Images]:
    """The images in groups to be shrunk together: all of them, unless padding would take most of the memory."""
    if isinstance(images, list) and (sizes := image_sizes(images)).amax(dim=0).prod() > 5 * sizes.prod(dim=1).mean():
        return [image[None] for image in images]
    return [images]


def survey(model: Model, images: Images) -> Tensor:
    """The places of the model's overview."""
    return survey_with_anchors(model, images)[0]


def survey_with_anchors(model: Model, images: Images) -> tuple[Tensor, Tensor]:
    """Also the (B, cells, 2) points from which the places are shifted. A place that only pads scores -inf."""
    config, maps = model.config, []
    stride = config.cell_side // config.overview_pool
    for group in alike(images):
        pooled, inside = shrink(model, group, config.overview_pool)
        anchors = model.overview.anchors(pooled[..., ::stride, ::stride]).flatten(0, 1).expand(len(pooled), -1, 2)
        maps.append(torch.cat([anchors, model.overview(pooled, image_sizes(group), inside)], dim=2))
    most, padding = max(one.shape[1] for one in maps), maps[0].new_tensor([0, 0, 0, 0, -torch.inf])
    whole = torch.cat([torch.cat([one, padding.expand(len(one), most - one.shape[1], 5)], dim=1) for one in maps])
    return whole[..., 2:], whole[..., :2].detach()


def _recolour(model: Model, pixels: Tensor) -> Tensor:
    if pixels.shape[-3] == model.config.channels:
        return pixels
    return torch.einsum("...iyx,io->...oyx", pixels, model.encoder.other_colours).float()
