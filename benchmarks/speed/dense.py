"""The dense rivals: plain CNNs that read every pixel of the default model's scenes.

Their trained graphs are in graphs/. To train them again: python -m benchmarks.speed.dense
"""

from pathlib import Path

import click
import onnx_ir as ir
import torch
import torch.nn.functional as F
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn
from tqdm import trange

from fixcore.cli import common
from fixcore.modelfile import DEFAULT_MODEL
from fixcore.training import mnist
from fixcore.training.optimizer import Muon, learning_rate
from fixcore.training.recipe import load_recipe
from fixcore.training.scenes import distort, make_scenes

FOLDER = Path(__file__).parent / "graphs"
CHANNELS = {"small": (8, 16, 32, 32), "medium": (16, 32, 64, 64), "large": (24, 48, 96, 96)}
STEPS, BATCH = 4000, 128


class Dense(nn.Module):
    """Four 3×3 layers, the first three with stride 2, then a global maximum. Export folds the batch norms away."""

    def __init__(self, channels: tuple[int, ...]) -> None:
        super().__init__()
        self.body = nn.Sequential()
        for inputs, outputs, stride in zip((1, *channels), channels, (2, 2, 2, 1), strict=False):
            self.body.extend(
                nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())
            )
        self.head = nn.Linear(channels[-1], len(mnist.CLASSES))

    def forward(self, image: Tensor) -> Tensor:
        """(N, 1, H, W) uint8 to logits. The first norm makes scaling the pixels needless."""
        return self.head(self.body(image.float()).amax(dim=(2, 3)))


def train(channels: tuple[int, ...], data: Path | None) -> Dense:
    """With the default model's distortions, optimiser and schedule."""
    recipe, digits = load_recipe(DEFAULT_MODEL), mnist.training_digits(data)[0]
    generator, settings = torch.manual_seed(0), recipe.optimizer
    model = Dense(channels).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    hidden = [p for p in model.body[1:].parameters() if p.ndim > 1]
    rest = [p for p in model.parameters() if all(p is not other for other in hidden)]
    optimizers = [Muon(hidden, settings.weight_decay), torch.optim.AdamW(rest, weight_decay=0, fused=True)]
    for step in trange(STEPS):
        batch = digits.select(torch.randint(len(digits.labels), [BATCH]))
        scenes = make_scenes(recipe.task, distort(recipe.task, batch, generator), generator)
        model.zero_grad()
        F.cross_entropy(model(scenes.images), scenes.labels).backward()
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate(settings, step / STEPS, 0)
            optimizer.step()
    return model.eval()


def export(model: Dense, path: Path) -> None:
    example = torch.zeros(2, 1, 50, 50, dtype=torch.uint8)
    shapes = [{0: "N", 2: "H", 3: "W"}]
    program = torch.onnx.export(model, (example,), dynamic_shapes=shapes, opset_version=18, dynamo=True, verbose=False)
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)
    path.parent.mkdir(exist_ok=True)
    ir.save(program.model, path)


@click.command()
@common.data
def main(data: Path | None) -> None:
    """Train the dense rivals, on one thread."""
    torch.set_num_threads(1)
    for name, channels in CHANNELS.items():
        export(train(channels, data).to(memory_format=torch.contiguous_format), FOLDER / f"{name}.onnx")  # type: ignore[call-overload]


if __name__ == "__main__":
    main()
