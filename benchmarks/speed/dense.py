"""The dense rivals of the default model, on its scenes.

Their trained graphs are in graphs/. To train them again: python -m benchmarks.speed.dense
"""

from pathlib import Path

import click
import torch
from torch import Tensor
from tqdm import trange

from benchmarks.dense import CHANNELS, Dense, export, fit
from fixcore.cli import common
from fixcore.modelfile import DEFAULT_MODEL
from fixcore.training.papers.digits import DigitTask
from fixcore.training.recipe import load_recipe

FOLDER = Path(__file__).parent / "graphs"
STEPS, BATCH = 4000, 128


@click.command()
@common.data
def main(data: Path | None) -> None:
    """Train the dense rivals on one thread, with the default model's distortions."""
    torch.set_num_threads(1)
    recipe = load_recipe(DEFAULT_MODEL, {"stop.scenes": 1})
    source = DigitTask(recipe, data, torch.device("cpu"))

    def draw() -> tuple[Tensor, Tensor]:
        return source.draw(BATCH, torch.default_generator)[:2]

    for name, channels in CHANNELS.items():
        torch.manual_seed(0)
        model = fit(Dense(channels), draw, recipe.optimizer, (step / STEPS for step in trange(STEPS)))
        export(model, FOLDER / f"{name}.onnx")


if __name__ == "__main__":
    main()
