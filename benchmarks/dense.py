"""Dense rivals: plain CNNs that read every pixel, with the same optimiser and schedule as our models."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from time import monotonic

import onnx_ir as ir
import torch
import torch.nn.functional as F
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from fixcore.training.optim import Muon, learning_rate
from fixcore.training.recipe import Optimizer

CHANNELS = {"small": (8, 16, 32, 32), "medium": (16, 32, 64, 64), "large": (24, 48, 96, 96)}


class Dense(nn.Module):
    """3×3 layers, then a global maximum. Export folds the batch norms away."""

    def __init__(self, channels: tuple[int, ...], strides: tuple[int, ...] = (2, 2, 2, 1)) -> None:
        super().__init__()
        self.body = nn.Sequential()
        for (inputs, outputs), stride in zip(pairwise((1, *channels)), strides, strict=True):
            self.body.extend(
                nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())
            )
        self.head = nn.Linear(channels[-1], 10)

    def forward(self, image: Tensor) -> Tensor:
        """(N, 1, H, W) uint8 to logits. The first norm makes scaling the pixels needless."""
        return self.head(self.body(image.float()).amax(dim=(2, 3)))


def fit(
    model: Dense,
    draw: Callable[[], tuple[Tensor, Tensor]],
    settings: Optimizer,
    shares: Iterable[float],
    half: bool = False,
) -> Dense:
    """Take a step on fresh images and labels at each share of the schedule."""
    model.to(memory_format=torch.channels_last)
    hidden: list[Tensor] = [p for p in model.body[1:].parameters() if p.ndim > 1]
    rest = [p for p in model.parameters() if all(p is not other for other in hidden)]
    optimizers = [Muon(hidden, settings.weight_decay), torch.optim.AdamW(rest, weight_decay=0, fused=True)]
    for share in shares:
        images, labels = draw()
        with torch.autocast("cpu", torch.bfloat16, half):
            loss = F.cross_entropy(model(images), labels)
        model.zero_grad()
        loss.backward()
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate(settings, share, 0)
            optimizer.step()
    return model.eval().to(memory_format=torch.contiguous_format)


def for_minutes(minutes: float) -> Iterator[float]:
    began = monotonic()
    while (share := (monotonic() - began) / (60 * minutes)) < 1:
        yield share


def export(model: nn.Module, path: Path, channels: int = 1) -> None:
    example = torch.zeros(2, channels, 50, 50, dtype=torch.uint8)
    shapes = [{0: "N", 2: "H", 3: "W"}]
    program = torch.onnx.export(model, (example,), dynamic_shapes=shapes, opset_version=18, dynamo=True, verbose=False)
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)
    path.parent.mkdir(parents=True, exist_ok=True)
    ir.save(program.model, path)
