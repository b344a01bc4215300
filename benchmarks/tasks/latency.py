"""The latencies. They need no training: a rival that never stops early takes the same time with any weights."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks import dense
from benchmarks.speed.dense import FOLDER as GRAPHS
from benchmarks.tasks.digits import CLUTTER_CNN, CLUTTERED, MEGAPIXEL, shrink
from benchmarks.tasks.study import Study, graph
from fixcore import Predictor, modelfile
from fixcore._utils.timing import machine
from fixcore.io.pixels import Pixels
from fixcore.kernels import _native
from fixcore.nn import Model
from fixcore.training.papers.digit_report import scenes_to_report
from fixcore.training.recipe import load_recipe


def latencies(study: Study, shrunk_side: int) -> dict[str, Any]:
    """Microseconds an image. `shrunk_side` is the size at which the megapixel task's dense rival was trained."""
    torch.manual_seed(0)
    return {
        "machine": machine() | {"instruction_set": _native.instruction_sets()[0]},
        "clutter": _clutter(study),
        "megapixel": _megapixel(study, shrunk_side),
    }


def _clutter(study: Study) -> dict[str, float]:
    images = _test_images(study, CLUTTERED, 50)
    ram_file, cnn_file = study.out / "untrained-ram.safetensors", study.out / "untrained-dense.onnx"
    ram, cnn = Model(load_recipe(f"{CLUTTERED}/ram").model), dense.Dense(**CLUTTER_CNN)
    modelfile.save(ram_file, modelfile.Metadata(ram.config), ram.weights())
    cnn(images)  # Moves the batch norms off zero, or export would drop the biases that a trained network has.
    dense.export(cnn.eval(), cnn_file)
    calls: dict[str, Callable[[Pixels], Any]] = {
        "ours": partial(Predictor(CLUTTERED), early_stop=False),
        "ram": partial(Predictor(ram_file), early_stop=False),
        "stopping": Predictor(CLUTTERED),
        "dense": graph(cnn_file),
    }
    return study.microseconds({key: (call, _arrays(images)) for key, call in calls.items()})


def _megapixel(study: Study, shrunk_side: int) -> dict[str, float]:
    images, medium = _test_images(study, MEGAPIXEL, 8), graph(GRAPHS / "medium.onnx")
    whole, block = _arrays(images), -(-images.shape[-1] // shrunk_side)
    return study.microseconds(
        {
            "ours": (Predictor(MEGAPIXEL), whole),
            "onnx": (Predictor(MEGAPIXEL, "onnx"), whole),
            "read": (np.max, whole),
            "dense": (medium, whole[:1]),
            "shrunk": (medium, _arrays(shrink(images, block))),
        }
    )


def _test_images(study: Study, name: str, count: int) -> Tensor:
    return scenes_to_report(load_recipe(name).task, study.mnist).select(slice(count)).images


def _arrays(images: Tensor) -> list[Pixels]:
    return list(images.movedim(1, 3).numpy())
