"""The measurements. Whatever is compared is timed in turns, so that a noisy machine disturbs it all alike."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.dense import CHANNELS
from benchmarks.speed import dense, floor, runtimes
from fixcore import Predictor
from fixcore._utils.onnx_sessions import open_session
from fixcore._utils.timing import time_in_turns
from fixcore.bench import BATCH
from fixcore.kernels import crop
from fixcore.modelfile import DEFAULT_MODEL
from fixcore.training.checkpoint import Progress
from fixcore.training.data.batch import Batch
from fixcore.training.papers.digits import DigitTask
from fixcore.training.recipe import load_recipe
from fixcore.training.trainer import Trainer

SIDES = (50, 128, 256, 512, 1024, 2048, 4096)
TIMED_SCENES = 200  # An early stop's time depends on the image, so it is averaged over these.

Images = NDArray[np.uint8]


def against_runtimes(images: Images, seconds: float) -> dict[str, Any]:
    """One image in each runtime, then a batch, and the floor."""
    predictor = Predictor()
    batch = partial(predictor.batch, np.resize(images, (BATCH, *images.shape[1:])), early_stop=False)
    calls = runtimes.same_model(images[0])
    times = microseconds(calls | floor.floor_calls(predictor.config) | {"batch": batch}, seconds)
    multiply_adds, weight_bytes = floor.work(predictor.config)
    return {
        "runtimes_us": {name: times[name] for name in calls},
        "batch_us": times["batch"] / BATCH,
        "floor_us": {name: times[name] / floor.REPEATS for name in ("arithmetic", "reading")},
        "work": {"multiply_adds": multiply_adds, "weight_bytes": weight_bytes},
    }


def against_dense(scenes: Batch, seconds: float) -> dict[str, dict[str, float]]:
    """The accuracy on all test scenes, and the mean time for one, as a user would call it: from the middle."""
    images, labels, predictor = scenes.images.numpy(), scenes.labels.numpy(), Predictor()
    settings: dict[str, dict[str, Any]] = {"early stop": {}}
    settings |= {f"{n} fixations": {"max_fixations": n, "early_stop": False} for n in (2, 3, 4, 6)}
    answers = {name: predictor.batch(images[:, 0], **options).index for name, options in settings.items()}
    calls = {
        name: partial(_each, partial(predictor, **options), images[:TIMED_SCENES, 0])
        for name, options in settings.items()
    }
    for name in CHANNELS:
        classify = _dense(name)
        answers[name] = np.concatenate([classify(part).argmax(axis=1) for part in np.array_split(images, 100)])
        calls[name] = partial(_each, classify, images[:TIMED_SCENES, None])
    times = microseconds(calls, seconds)
    return {name: {"accuracy": (answers[name] == labels).mean(), "us": times[name] / TIMED_SCENES} for name in calls}


def by_image_size(seconds: float) -> dict[str, list[float]]:
    rng, predictors = np.random.default_rng(0), {name: Predictor(backend=name) for name in ("native", "onnx")}
    images = [rng.integers(0, 256, (side, side), np.uint8) for side in SIDES]
    calls = {f"{name} {len(x)}": partial(p, x, early_stop=False) for name, p in predictors.items() for x in images}
    calls |= {f"{name} {len(x)}": partial(_dense(name), x[None, None]) for name in CHANNELS for x in images}
    times = microseconds(calls, seconds / 4)
    return {name: [times[f"{name} {side}"] for side in SIDES] for name in (*predictors, *CHANNELS)}


def two_threads(images: Images, seconds: float) -> dict[str, float]:
    """How many times faster than one thread the same work goes."""
    images = np.resize(images, (BATCH, *images.shape[1:]))
    one, two = (partial(Predictor(threads=n).batch, early_stop=False) for n in (1, 2))
    singly = partial(_each, partial(Predictor(), early_stop=False))
    with ThreadPoolExecutor(2) as pool:
        calls: dict[str, Callable[[], object]] = {
            "batch alone": lambda: one(images),
            "singly alone": lambda: singly(images),
            "batch": lambda: two(images),
            "callers with batches": lambda: list(pool.map(one, np.split(images, 2))),
            "callers with images": lambda: list(pool.map(singly, np.split(images, 2))),
        }
        times = microseconds(calls, seconds)
    alone = {"batch": "batch alone", "callers with batches": "batch alone", "callers with images": "singly alone"}
    return {name: times[base] / times[name] for name, base in alone.items()}


def training_step(data: Path | None, seconds: float) -> dict[str, float]:
    """An actor-critic step of the default recipe, and the part of it that makes scenes and crops them."""
    recipe = load_recipe(DEFAULT_MODEL, {"long_episodes": 0, "stop.scenes": 1})
    task = DigitTask(recipe, data, torch.device("cpu"))
    task.setup(Path())
    trainer = Trainer(task)
    batches = trainer.batches(Progress(share=0.5))

    def scenes_and_crops() -> None:
        scenes = task.draw(recipe.batch_size, torch.default_generator)
        for _ in range(recipe.model.fixations):
            crop(scenes.images, scenes.starts, recipe.model.size)

    return microseconds({"step": lambda: trainer.step(*next(batches), 0), "data": scenes_and_crops}, seconds)


def _dense(name: str) -> Callable[[Images], Any]:
    session = open_session(dense.FOLDER / f"{name}.onnx")
    outputs = [session.get_outputs()[0].name]
    return lambda images: session.run(outputs, {"image": images})[0]


def _each(call: Callable[[Any], object], images: Iterable[Any]) -> None:
    for image in images:
        call(image)


def microseconds(calls: dict[str, Any], seconds: float) -> dict[str, float]:
    return {name: round(timing.p50 * 1e6, 2) for name, timing in time_in_turns(calls, seconds).items()}
