"""Models with an overview, on large arrays. With every fixation made, time does not depend on the pixels."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.speed import floor
from benchmarks.speed.measure import microseconds
from fixcore import Predictor, modelfile
from fixcore.backends.native import NativeBackend
from fixcore.config import Config
from fixcore.kernels import crop
from fixcore.stopping import StopRule

PHOTO, SMALL_PHOTO, LARGE_PHOTO = (2048, 1024), (400, 300), (3264, 2448)


def against_a_read(photo_model: str, seconds: float) -> list[dict[str, Any]]:
    """A call, beside one pass of NumPy over its array and its multiply-adds at the peak rate."""
    rows = []
    for model, size in [("mnist-megapixel", (1500, 1500)), (photo_model, PHOTO), (photo_model, LARGE_PHOTO)]:
        predictor = Predictor(model)
        [image] = _noise(1, size, predictor.config)
        calls = {"call": partial(predictor, image, early_stop=False), "read": image.max}
        calls["arithmetic"] = floor.arithmetic(_multiply_adds(predictor.config, size))
        rows.append({"model": Path(model).stem, "size": size} | microseconds(calls, seconds))
    return rows


def batches(photo_model: str, seconds: float) -> list[dict[str, Any]]:
    """The share of the peak rate that a batch reaches. Averaging the pixels counts as time, and not as arithmetic."""
    predictor, rows = Predictor(photo_model), []
    for count, size in [(24, SMALL_PHOTO), (6, PHOTO)]:
        calls = {
            "batch": partial(predictor.batch, _noise(count, size, predictor.config), early_stop=False),
            "arithmetic": floor.arithmetic(count * _multiply_adds(predictor.config, size)),
        }
        times = microseconds(calls, seconds)
        rows.append({"model": Path(photo_model).stem, "size": size, "share": times["arithmetic"] / times["batch"]})
    return rows


def familiarity_cost(photo_model: str, seconds: float) -> float:
    """The share of the engine's time for a photo that goes to the familiarity layer."""
    metadata, weights = modelfile.load(modelfile.resolve(photo_model))
    config, start = metadata.config, np.full((1, 2), np.nan, np.float32)
    [image], calls = _noise(1, PHOTO, config), dict[str, Callable[[], object]]()
    for name, model in {"with": config, "without": replace(config, familiarity=False)}.items():
        backend = NativeBackend(modelfile.Metadata(model), weights)
        calls[name] = partial(backend.run_one, image, start, StopRule(config.fixations))
    times = microseconds(calls, seconds)
    return 1 - times["without"] / times["with"]


def colour_crop(seconds: float) -> float:
    """The crop of 64 RGB photos at 64², over the time of a copy of its output."""
    generator = torch.Generator().manual_seed(0)
    images = torch.randint(256, (64, 512, 512, 3), generator=generator, dtype=torch.uint8).movedim(3, 1)
    cut = partial(crop, images, 512 * torch.rand(64, 2, generator=generator), 64)
    times = microseconds({"crop": cut, "copy": partial(cut().copy_, cut())}, seconds)
    return times["crop"] / times["copy"]


def _noise(count: int, size: tuple[int, int], config: Config) -> NDArray[np.uint8]:
    return np.random.default_rng(0).integers(0, 256, (count, size[1], size[0], config.channels), np.uint8)


def _multiply_adds(config: Config, size: tuple[int, int]) -> int:
    return floor.work(config)[0] + floor.overview_work(config, *size)
