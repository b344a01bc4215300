"""The study's figures, from its trained models and the test digits."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.thesis.rows import BEST, CANVASES, SEEDS, STOP_BUDGET, TABLES, UNGUIDED
from benchmarks.thesis.runs import Run
from fixcore import Predictor, modelfile
from fixcore.nn import Model
from fixcore.plan import beyond_native
from fixcore.training.calibration import calibrate_stop
from fixcore.training.evaluate import play
from fixcore.training.papers import mnist
from fixcore.training.papers.digit_report import evaluate
from fixcore.training.papers.digits import fixed_scenes, reporting_scenes
from fixcore.training.recipe import TaskConfig

TOLERANCES = (0.001, 0.003, 0.01, 0.02, 0.04, 0.08, 0.15, 0.3)


def measure(runs: dict[tuple[str, int], Run], data: Path | None) -> dict[str, Any]:
    """`runs` is by recipe and seed."""
    first = {name: run for (name, seed), run in runs.items() if seed == SEEDS[0]}
    bundled = modelfile.resolve(modelfile.DEFAULT_MODEL)
    sized = {row.recipe: first[row.recipe].model_file for row in TABLES["sizes"]} | {modelfile.DEFAULT_MODEL: bundled}
    calibrated = {UNGUIDED: first[UNGUIDED].model_file, modelfile.DEFAULT_MODEL: bundled}
    return {
        "rows": {name: _row(run, data) for name, run in first.items()},
        "seeds": [_row(runs[BEST, seed], data)["accuracy"] for seed in SEEDS],
        "sizes": {name: _by_canvas(file, data) for name, file in sized.items()},
        "thresholds": {name: _threshold_curve(file, data) for name, file in calibrated.items()},
    }


def _open(file: Path) -> Predictor:
    return Predictor(file, "torch" if beyond_native(modelfile.read_metadata(file).config) else "native")


def _row(run: Run, data: Path | None) -> dict[str, Any]:
    if run.recipe.pretraining.share:
        return modelfile.read_metadata(run.model_file).metrics["test"]["pretraining"]
    predictor = _open(run.model_file)
    report = evaluate(predictor, data, max_fixations=STOP_BUDGET if run.recipe.model.stop_head else None)
    figures = {key: np.round(report[key], 4).tolist() for key in ("accuracy", "mean_fixations", "accuracy_by_fixation")}
    if predictor.config.start_token:  # The thesis saw some actions hold one coordinate still.
        fixations = predictor.batch(reporting_scenes(run.recipe.task, data).images).fixations
        figures["spread"] = fixations.reshape(-1, 2).std(axis=0, dtype=np.float64).round(2).tolist()
    return figures


def _by_canvas(file: Path, data: Path | None) -> dict[str, list[float]]:
    """The accuracies with the position code in pixels, and in shares of the image. At 50×50 the two are one model."""
    metadata, weights = modelfile.load(file)
    short, long = (period / TaskConfig().canvas for period in metadata.config.position_periods)
    stretched = replace(metadata.config, position_unit="image", position_periods=(short, long))
    accuracies: dict[str, list[float]] = {"pixel": [], "image": []}
    for canvas in CANVASES:
        scenes = reporting_scenes(TaskConfig(canvas), data)
        for config in (metadata.config, stretched):
            correct = play(Model.from_weights(config, weights), scenes, config.fixations).correct
            accuracies[config.position_unit].append(round(float(correct[:, -1].mean()), 4))
    return accuracies


def _threshold_curve(file: Path, data: Path | None) -> list[dict[str, float]]:
    """Thresholds calibrated on held-out digits at each tolerance, and what they give on the test digits."""
    metadata, weights = modelfile.load(file)
    model, held_out = Model.from_weights(metadata.config, weights), mnist.training_digits(data)[1]
    tuning = play(model, fixed_scenes(TaskConfig(), held_out, 4 * len(held_out.labels)), STOP_BUDGET)
    test = play(model, reporting_scenes(TaskConfig(), data), STOP_BUDGET)
    points = (test.stopped(STOP_BUDGET, calibrate_stop(tuning, STOP_BUDGET, tolerance)) for tolerance in TOLERANCES)
    return [{"accuracy": round(right.mean(), 4), "mean_fixations": round(steps.mean(), 4)} for right, steps in points]
