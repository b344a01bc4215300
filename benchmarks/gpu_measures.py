"""python -m benchmarks.gpu_measures NAME DEVICE: one part of `gpu_check`, which prints its figures as JSON.

Each first checks its answers. Images are read by Pillow, as a GPU's host may lack fixcore's decoders.
"""

import json
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

import fixcore
from fixcore import Predictor, modelfile
from fixcore._utils.onnx_sessions import has_cuda
from fixcore._utils.timing import machine, time_in_turns
from fixcore.backends.cuda import GraphRunner
from fixcore.backends.torch import EagerRunner
from fixcore.export.verify import INT8_TOLERANCE
from fixcore.kernels import profiler

EXAMPLES = Path(__file__).parent.parent / "examples"
SAMPLES = {"mnist-cued-50": "digits/7.png", "crossing-signs": "streets/crosswalk.jpg", "drones": "drones/drone.jpg"}
# By device. The CPU only shows that the code runs.
SECONDS = {"cuda": 0.4, "cpu": 0}
BATCH = {"cuda": 64, "cpu": 2}
STEPS = {"cuda": 100, "cpu": 1}
PHOTOS = {"cuda": 12, "cpu": 2}  # Of each class.


class _EagerToHost(EagerRunner):
    """The rival of the CUDA graphs: the same step, one operator at a time."""

    def play(self, *arguments: Any) -> tuple[torch.Tensor, ...]:
        return tuple(tensor.cpu() for tensor in super().play(*arguments))


def crop(device: str) -> dict[str, Any]:
    """Each kernel's share of the speed of a plain copy."""
    cases = [profiler.Case(batch=1), profiler.CASES[-1], *(profiler.GPU_CASES if device == "cuda" else ())]
    return profiler.profile(device, seconds=SECONDS[device] / 2, cases=cases)


def cuda_graphs(device: str) -> dict[str, Any]:
    def open_both(model: str) -> dict[str, Predictor]:
        predictors = {name: Predictor(model, "torch", device) for name in ("graph", "eager")}
        for name, runner in {"graph": GraphRunner, "eager": _EagerToHost}.items():
            backend: Any = predictors[name]._backend
            backend._runner = runner(backend._model)
        return predictors

    return _latencies(open_both, device)


def onnx(device: str) -> dict[str, Any]:
    if device == "cuda" and not has_cuda():
        return {"status": "skipped", "reason": "onnxruntime has no CUDA provider: it needs onnxruntime-gpu"}
    return _latencies(lambda model: {"onnx": Predictor(model, "onnx", device)}, device)


def training(device: str) -> dict[str, Any]:
    """An update of the large bundled model, which needs no download, on shifted copies of one photo."""
    photo, classes = _pixels("drones"), Predictor("drones").classes
    labels = list(classes) * PHOTOS[device]
    images = np.stack([np.roll(photo, 7 * i, axis=1) for i in range(len(labels))])
    with tempfile.TemporaryDirectory() as folder:
        overrides = {"steps": STEPS[device], "int8": device == "cuda"}
        file = fixcore.training.train((images, labels), out=folder, init="drones", overrides=overrides, device=device)
        metrics, log = modelfile.read_metadata(file).metrics, Path(folder, "metrics.jsonl").read_text().splitlines()
    seconds = {record["step"]: record["seconds"] for record in map(json.loads, log) if "step" in record}
    return {"machine": machine(), "seconds_by_step": seconds, "minutes": metrics["minutes"]}


def _pixels(model: str) -> Any:
    with Image.open(EXAMPLES / SAMPLES[model]) as image:
        return np.atleast_3d(np.array(image))


def _latencies(open_predictors: Callable[[str], dict[str, Predictor]], device: str) -> dict[str, Any]:
    """Microseconds for every fixation of an image that is on the device, alone and in a batch."""
    results: dict[str, Any] = {"machine": machine(), "batch": BATCH[device]}
    for model in SAMPLES:
        native, pixels = Predictor(model), _pixels(model)
        image = torch.from_numpy(pixels).to(device).movedim(2, 0)
        calls = {"native, on the CPU": partial(native, pixels, early_stop=False)}
        batches = {}
        for name, predictor in open_predictors(model).items():
            np.testing.assert_allclose(predictor(image).beliefs[0], native(pixels).beliefs[0], atol=INT8_TOLERANCE)
            calls[name] = partial(predictor, image, early_stop=False)
            batches[f"{name}, in a batch"] = partial(
                predictor.batch, image.repeat(BATCH[device], 1, 1, 1), early_stop=False
            )
        results[model] = _microseconds(calls, device, 1) | _microseconds(batches, device, BATCH[device])
    return results


def _microseconds(calls: dict[str, Any], device: str, images: int) -> dict[str, float]:
    return {name: round(one.p50 * 1e6 / images, 1) for name, one in time_in_turns(calls, SECONDS[device]).items()}


MEASURES = {measure.__name__: measure for measure in (crop, cuda_graphs, onnx, training)}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(MEASURES[sys.argv[1]](sys.argv[2])))
