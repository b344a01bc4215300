"""The latency and throughput of each backend, through the whole `Predictor` call."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fixcore.backends import BACKENDS
from fixcore.errors import FixcoreError
from fixcore.files import StrPath
from fixcore.predictor import Predictor
from fixcore.timing import machine, time_in_turns

SMALL, LARGE, BATCH = 50, 4096, 256


def bench(model: StrPath, backend: str | None, device: str, threads: int, seconds: float) -> dict[str, Any]:
    """Time one backend, or all that can run. Every call makes the model's full number of fixations.

    The work of a fixation does not depend on what it sees, so the images are noise.
    """
    predictors, skipped = {}, {}
    first = Predictor(model, backend or "auto", device, threads)  # If this fails, no other backend will do.
    for name in [first.backend] if backend else BACKENDS:
        try:
            predictors[name] = first if name == first.backend else Predictor(model, name, device, threads)
        except FixcoreError as error:
            skipped[name] = str(error)

    rng, channels = np.random.default_rng(0), first.config.channels
    batch = rng.integers(0, 256, (BATCH, SMALL, SMALL, channels), np.uint8)
    large = rng.integers(0, 256, (LARGE, LARGE, channels), np.uint8)
    calls: dict[str, Callable[[], object]] = {}
    for name, predictor in predictors.items():
        calls[f"{name} small"] = partial(predictor, batch[0], early_stop=False)
        calls[f"{name} large"] = partial(predictor, large, early_stop=False)
        calls[f"{name} batch"] = partial(predictor.batch, batch, early_stop=False)
    timings = time_in_turns(calls, seconds)

    results = {
        name: {
            "p50_us": timings[f"{name} small"].p50 * 1e6,
            "p99_us": timings[f"{name} small"].p99 * 1e6,
            "large_p50_us": timings[f"{name} large"].p50 * 1e6,
            "images_per_second": BATCH / timings[f"{name} batch"].p50,
        }
        for name in predictors
    }
    setting = {"device": device, "threads": threads, "fixations": first.config.fixations}
    sizes = {"side": SMALL, "large_side": LARGE, "batch": BATCH}
    return {"model": str(model), "machine": machine(), **setting, **sizes, "backends": results, "skipped": skipped}
