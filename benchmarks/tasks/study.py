"""What the parts of this benchmark share: its folders, training once, and timing in turns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fixcore import Predictor, modelfile
from fixcore._utils.onnx_sessions import open_session
from fixcore._utils.timing import time_in_turns
from fixcore.datasets import Row, read_manifest
from fixcore.evaluation import Evaluation
from fixcore.evaluation.unseen import rows_to_score
from fixcore.io.pixels import Pixels
from fixcore.training import train

Call = Callable[[Pixels], Any]


@dataclass(frozen=True)
class Study:
    data: Path  # It holds a folder for each data set.
    out: Path
    seconds: float

    @property
    def mnist(self) -> Path:
        return self.data / "mnist"

    def trained(self, name: str, recipe: Any, **options: Any) -> Path:
        """The model of this run, which is finished first if need be."""
        file = self.out / name / "model.safetensors"
        return file if file.exists() else train(recipe, out=file.parent, resume=True, **options)

    def microseconds(self, calls: Mapping[str, tuple[Call, list[Pixels]]]) -> dict[str, float]:
        """The mean time for one of each call's images, as the median of its turns."""
        timings = time_in_turns({name: partial(_each, *call) for name, call in calls.items()}, self.seconds)
        return {name: round(timing.p50 * 1e6 / len(calls[name][1]), 1) for name, timing in timings.items()}

    def equal_size(self, rival: Call, ours: Call, images: list[Pixels]) -> tuple[int, int]:
        """The least width and height, in the images' shape, at which the rival is as slow as we are."""
        height, width, channels = images[0].shape
        for side in range(16, width, 8):
            blank = np.zeros((side * height // width, side, channels), np.uint8)
            times = Study(self.data, self.out, 0.2).microseconds({"ours": (ours, images), "rival": (rival, [blank])})
            if times["rival"] >= times["ours"]:
                return side, len(blank)
        return width, height


def graph(path: Path) -> Call:
    """A dense rival in onnxruntime on one thread: (H, W, C) pixels to logits."""
    session = open_session(path)
    return lambda pixels: session.run(None, {"image": pixels.transpose(2, 0, 1)[None]})[0][0]


def on_folder(file: Path, folder: Path) -> dict[str, Any]:
    predictor = Predictor(file)
    return figures(file, report_on(predictor, rows_to_score(read_manifest(folder), predictor._metadata)))


def report_on(predictor: Predictor, examples: list[Row]) -> dict[str, Any]:
    evaluation = Evaluation(predictor, len(examples))
    if failures := evaluation.add_files(examples):
        raise failures[0]
    return evaluation.report()


def figures(file: Path, report: dict[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {
        key: report[key] for key in ("accuracy", "balanced_accuracy", "mean_fixations") if key in report
    }
    if "random_fixations" in report:
        found["at_budget"] = report["accuracy_by_fixation"][-1]
        found["random"] = report["random_fixations"]["balanced_accuracy_by_fixation"][-1]
    metrics = modelfile.read_metadata(file).metrics
    found |= {key: metrics[key] for key in ("minutes", "steps", "frames") if key in metrics}
    return {key: round(value, 4) for key, value in found.items()}


def _each(call: Call, images: list[Pixels]) -> None:
    for image in images:
        call(image)
