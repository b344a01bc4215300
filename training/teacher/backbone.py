"""The teacher's frozen features."""

import hashlib
from contextlib import suppress
from pathlib import Path

import safetensors.torch
import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from torch import Tensor, nn

from fixcore._utils.files import cache_dir, write_files
from fixcore.errors import FixcoreError
from fixcore.training.pretrained import IMAGENET, fold_norm
from fixcore.training.resnet_weights import block_count, not_a_resnet, read_weights

CELL = 16  # Pixels from one cell of the map to the next. Cell i is centred on pixel 16 i.
TILE, MARGIN = 2048, 128  # Larger images are taken in overlapping tiles, which bounds the memory.


class Backbone(nn.Module):
    """The first three stages of a ResNet of any depth and width, from tensors named as in timm and torchvision."""

    def __init__(self, source: str, device: torch.device) -> None:
        super().__init__()
        weights, self.source, self.device = read_weights(source), source, device
        try:
            self.stem = _conv(weights, "conv1", "bn1", stride=2)
            self.stages = nn.ModuleList(_stage(weights, stage) for stage in (1, 2, 3))
            self.to(device, memory_format=torch.channels_last).requires_grad_(False)  # type: ignore[call-overload]
            self.width = self(torch.zeros(3, CELL, CELL)).shape[2]
        except KeyError as error:
            raise not_a_resnet(source, f"it has no {error.args[0]}") from error
        except (RuntimeError, ValueError) as error:
            raise not_a_resnet(source, "the shapes of its tensors do not fit together") from error
        self._digest = hashlib.sha256()
        for parameter in self.parameters():
            self._digest.update(parameter.cpu().numpy().tobytes())

    def forward(self, image: Tensor) -> Tensor:
        """(C, H, W) pixels from 0 to 1, to float16 (⌈H / 16⌉, ⌈W / 16⌉, width) features on the CPU."""
        rows = []
        for y in range(0, image.shape[1], TILE):
            tiles = []
            for x in range(0, image.shape[2], TILE):
                top, left = min(y, MARGIN), min(x, MARGIN)
                tile = image[None, :, y - top : y + TILE + MARGIN, x - left : x + TILE + MARGIN].to(self.device)
                cells = self.features(tile.contiguous(memory_format=torch.channels_last))[0].permute(1, 2, 0)
                tiles.append(cells[top // CELL :, left // CELL :][: TILE // CELL, : TILE // CELL])
            rows.append(torch.cat(tiles, dim=1))
        features = torch.cat(rows).half().cpu()
        if not features.isfinite().all():
            raise FixcoreError(f"the teacher {self.source} is damaged, for its features overflow: fetch it again")
        return features

    def cached(self, image: Tensor) -> Tensor:
        """The same, through the user's cache. The key is the content, so another run on these images finds it too."""
        digest = self._digest.copy()
        digest.update(repr(image.shape).encode() + image.numpy().tobytes())
        name = Path("features", f"{digest.hexdigest()[:32]}.safetensors")
        with suppress(FixcoreError, OSError, SafetensorError):
            return safetensors.torch.load((cache_dir() / name).read_bytes())["features"]
        features = self(image)
        with suppress(FixcoreError):  # Training does without a cache where there can be none.
            write_files({cache_dir() / name: safetensors.torch.save({"features": features})})
        return features

    def features(self, images: Tensor) -> Tensor:
        """(N, C, H, W) to (N, width, rows, columns)."""
        mean, std = (torch.tensor(IMAGENET[key], device=self.device).view(3, 1, 1) for key in ("mean", "std"))
        fine = self.stages[0](F.max_pool2d(self.stem((images - mean) / std).relu_(), 3, stride=2, padding=1))
        middle = self.stages[1](fine)
        maps = [
            F.max_pool2d(fine, 5, stride=4, padding=2),  # A mean would dilute a mark of a few pixels.
            F.avg_pool2d(middle, 3, stride=2, padding=1, count_include_pad=False),
            self.stages[2](middle),
        ]
        return torch.cat(maps, dim=1)


class Block(nn.Module):
    """A basic block has two convolutions, and a bottleneck three. The last but one has the stride."""

    def __init__(self, weights: dict[str, Tensor], name: str, stride: int) -> None:
        super().__init__()
        count = 3 if f"{name}.conv3.weight" in weights else 2
        self.convs = nn.ModuleList(
            _conv(weights, f"{name}.conv{i}", f"{name}.bn{i}", stride if i == count - 1 else 1)
            for i in range(1, count + 1)
        )
        self.shortcut: nn.Module = nn.Identity()
        if f"{name}.downsample.0.weight" in weights:
            self.shortcut = _conv(weights, f"{name}.downsample.0", f"{name}.downsample.1", stride)

    def forward(self, x: Tensor) -> Tensor:
        y = self.convs[0](x)
        for conv in self.convs[1:]:
            y = conv(y.relu_())
        return y.add_(self.shortcut(x)).relu_()


def _stage(weights: dict[str, Tensor], stage: int) -> nn.Sequential:
    later = range(1, block_count(weights, stage))
    first = Block(weights, f"layer{stage}.0", stride=min(stage, 2))
    return nn.Sequential(first, *(Block(weights, f"layer{stage}.{i}", stride=1) for i in later))


def _conv(weights: dict[str, Tensor], conv: str, norm: str, stride: int) -> nn.Conv2d:
    weight, bias = fold_norm(weights, conv, norm)
    outputs, inputs, kernel, _ = weight.shape
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, device="meta")
    layer.load_state_dict({"weight": weight, "bias": bias}, assign=True)
    return layer
