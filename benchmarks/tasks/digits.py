"""The tasks on digits: the bundled models, the rivals on clutter, megapixel scenes, and clutter in a folder."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Generator, Tensor

from benchmarks import dense
from benchmarks.speed.dense import FOLDER as GRAPHS
from benchmarks.tasks.study import Study, figures, graph, on_folder
from fixcore import Predictor, modelfile
from fixcore.evaluation import play_catch
from fixcore.kernels.pooling import pool
from fixcore.training.data.batch import chunks
from fixcore.training.papers import mnist
from fixcore.training.papers.digit_report import evaluate, scenes_to_report
from fixcore.training.papers.digits import DigitTask, add_clutter
from fixcore.training.precision import uses_bfloat16
from fixcore.training.recipe import load_recipe
from fixcore.training.recipes import bundled_recipes

CLUTTERED, MEGAPIXEL = "mnist-cluttered-60", "mnist-megapixel"
# The best of eight trials of shape and rate, on held-out images.
CLUTTER_CNN: dict[str, Any] = {"channels": (16, 32, 48, 64, 96, 96), "strides": (1, 2, 2, 1, 2, 1)}
EQUAL_MINUTES = 8.0  # For each model in the comparison on clutter.
SHRUNK_MINUTES = 20.0  # Far more than the megapixel model had, so that its rival lacks only pixels.
CPU = torch.device("cpu")


def bundled(study: Study) -> dict[str, Any]:
    rows = {}
    for name in sorted({*modelfile.bundled_models()} & {*bundled_recipes()}):
        predictor = Predictor(name)
        report = play_catch(predictor, 24) if name == "catch" else evaluate(predictor, study.mnist)
        rows[name] = figures(modelfile.resolve(name), report)
    return rows


def minutes_of(name: str) -> float:
    """The budget of the variants of a bundled model."""
    return EQUAL_MINUTES if name == CLUTTERED else modelfile.read_metadata(modelfile.resolve(name)).metrics["minutes"]


def variant(study: Study, recipe: str) -> Path:
    minutes = minutes_of(recipe.partition("/")[0])
    return study.trained(recipe.replace("/", "-"), recipe, data=study.mnist, minutes=minutes)


def dense_graph(
    study: Study, name: str, shape: dict[str, Any], block: int = 1, batch: int = 128, minutes: float = EQUAL_MINUTES
) -> Path:
    """A CNN that is trained on the scenes of the bundled model `name`, shrunk by `block`."""
    if not (path := study.out / f"{name}-dense-{block}.onnx").exists():
        recipe = load_recipe(name)
        source, generator = DigitTask(recipe, study.mnist, CPU), torch.manual_seed(0)

        def draw() -> tuple[Tensor, Tensor]:
            scenes = source.draw(batch, generator)
            return shrink(scenes.images, block), scenes.labels

        shares, half = dense.for_minutes(minutes), uses_bfloat16(recipe.precision, CPU)
        dense.export(dense.fit(dense.Dense(**shape), draw, recipe.optimizer, shares, half), path)
    return path


def clutter(study: Study) -> dict[str, Any]:
    files = {key: variant(study, f"{CLUTTERED}/{key}".removesuffix("/ours")) for key in ("ours", "ram", "random")}
    cnn, scenes = (
        graph(dense_graph(study, CLUTTERED, CLUTTER_CNN)),
        scenes_to_report(load_recipe(CLUTTERED).task, study.mnist),
    )
    images = list(scenes.select(slice(None)).images.movedim(1, 3).numpy())
    rows = {}
    for key, file in files.items():
        answers = Predictor(file, "torch" if key == "random" else "native").batch(np.stack(images), early_stop=False)
        rows[key] = figures(file, {}) | {"at_budget": float(np.mean(answers.index == scenes.labels.numpy()))}
    right = [cnn(image).argmax() == label for image, label in zip(images, scenes.labels.tolist(), strict=True)]
    rows["dense"] = {"at_budget": float(np.mean(right)), "minutes": EQUAL_MINUTES}
    return rows


def megapixel(study: Study) -> dict[str, Any]:
    task = load_recipe(MEGAPIXEL).task
    scenes, labels_only = scenes_to_report(task, study.mnist), variant(study, f"{MEGAPIXEL}/labels-only")
    images = list(scenes.select(slice(8)).images.movedim(1, 3).numpy())
    ours, medium = Predictor(MEGAPIXEL), graph(GRAPHS / "medium.onnx")
    earlier = [int(path.stem.rpartition("-")[2]) for path in study.out.glob(f"{MEGAPIXEL}-dense-*.onnx")]
    block = earlier[0] if earlier else task.canvas // study.equal_size(medium, ours, images)[0]
    shape = {"channels": dense.CHANNELS["medium"]}
    shrunk = graph(dense_graph(study, MEGAPIXEL, shape, block, batch=32, minutes=SHRUNK_MINUTES))
    small = [image for part in chunks(scenes) for image in shrink(part.images, block).movedim(1, 3).numpy()]
    return {
        "labels_only": figures(labels_only, evaluate(Predictor(labels_only), study.mnist)),
        "shrunk": {
            "side": len(small[0]),
            "accuracy": float(np.mean([shrunk(image).argmax() for image in small] == scenes.labels.numpy())),
        },
    }


def folder_run(study: Study) -> Path:
    """8,000 PNGs of 96×128 from training digits and 1,000 from test digits, each with 8 pieces of clutter."""
    folder, generator = study.out / "cluttered-folder-images", Generator().manual_seed(0)
    if not (folder / "written").exists():
        splits = {
            "train": (mnist.training_digits(study.mnist)[0], 8000),
            "val": (mnist.reporting_digits(study.mnist), 1000),
        }
        for split, (digits, count) in splits.items():
            canvas = torch.zeros(count, 1, 96, 128)
            for scene, digit in zip(canvas, digits.images, strict=False):
                y, x = (int(torch.randint(side - mnist.SIDE + 1, (), generator=generator)) for side in scene.shape[1:])
                scene[0, y : y + mnist.SIDE, x : x + mnist.SIDE] = digit / 255
            pixels = add_clutter(canvas, digits.images, 8, generator).mul_(255).round_().byte().numpy()
            for i, (image, label) in enumerate(zip(pixels, digits.labels.tolist(), strict=False)):
                (folder / split / str(label)).mkdir(parents=True, exist_ok=True)
                Image.fromarray(image[0]).save(folder / split / str(label) / f"{i}.png")
        (folder / "written").touch()
    return study.trained("cluttered-folder", folder, minutes=10)


def cluttered_folder(study: Study) -> dict[str, Any]:
    return on_folder(folder_run(study), study.out / "cluttered-folder-images")


def shrink(images: Tensor, block: int) -> Tensor:
    return images if block == 1 else pool(images, block).mul_(255).round_().byte()
