"""Learning to classify: a recipe's stages on scenes from any source, then the stop thresholds."""

import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import torch
from torch import Generator

from fixcore.config import SEEN
from fixcore.evaluation import balance
from fixcore.nn import Model
from fixcore.training.calibration import calibrate
from fixcore.training.data.batch import Scenes, SceneSet
from fixcore.training.evaluate import beliefs_of, diagnose, play, predicted_start, summary
from fixcore.training.objectives import overview as surveying
from fixcore.training.objectives import policy_gradient as stages
from fixcore.training.recipe import Recipe
from fixcore.training.tasks.base import Course, Moment

VALIDATION_SCENES = 2000
_FOR_OVERVIEW: dict[stages.Stage, stages.Stage] = {
    stages.warmup: surveying.map_warmup,
    stages.actor_critic: surveying.map_policy,
}


class Source(Protocol):
    """Where scenes come from."""

    examples: int
    finite: bool  # Whether it can be learned by heart, and its classes may differ in size.
    held_out: SceneSet
    test: SceneSet | None

    def draw(self, count: int, generator: Generator) -> Scenes:
        """Fresh training scenes, on the generator's device."""

    def sizes(self) -> list[tuple[int, int]]:
        """The widths and heights that its images have."""

    def brightnesses(self) -> list[float]:
        """Those of its images, or of a sample if they are endless."""


class Classifying(Course):
    def __init__(self, recipe: Recipe, source: Source) -> None:
        self.recipe, self.source = recipe, source
        self.examples, self.keeps_best = source.examples, source.finite

    def teach(self, model: Model, moment: Moment) -> tuple[str, Iterator[stages.StepOutput]]:
        stage, progress = stages.stage_at(self.recipe, moment.share)
        if model.config.has_overview:
            stage = _FOR_OVERVIEW.get(stage, stage)
        scenes = self.source.draw(moment.count, moment.generator)
        turn = stages.Round(scenes, moment.fixations, progress, moment.epoch, moment.generator)
        return stage.__name__, stage(model, self.recipe, turn)

    def validate(self, model: Model) -> dict[str, float]:
        """The score is the mean probability of the true class, which is steadier than the accuracy on few scenes."""
        scenes = self.source.held_out
        probs = beliefs_of(model, scenes, model.config.fixations, min(VALIDATION_SCENES, 16 * scenes.chunk))[:, -1]
        labels = scenes.labels[: len(probs)].numpy()
        weights = balance(labels) if self.source.finite else None
        return {
            "held_out_accuracy": float(np.average(probs.argmax(axis=1) == labels, weights=weights)),
            "held_out_score": float(np.average(probs[np.arange(len(labels)), labels], weights=weights)),
        }

    def seconds_to_finish(self, model: Model) -> float:
        """The scenes of the calibration and the report at the measured pace, with a margin."""
        held_out, config = self.source.held_out, model.config
        count = len(beliefs_of(model, held_out, config.fixations, held_out.chunk))  # The first pass is slow.
        began = time.monotonic()
        beliefs_of(model, held_out, config.fixations, count)
        scenes = len(held_out.labels) * (config.cache_length / config.fixations + 2) + 2 * min(
            len(held_out.labels), 2000
        )
        scenes += 2 * len(self.source.test.labels) if self.source.test else 0
        return 2 + 1.25 * (time.monotonic() - began) * scenes / count

    def finish(self, model: Model) -> dict[str, Any]:
        recipe, source, device = self.recipe, self.source, next(model.parameters()).device
        model.config = replace(model.config, **seen(source))
        if model.config.start_token:  # The engines take the token's choice from the config.
            image_size = source.held_out.select(slice(1)).image_size.view(2).to(device)
            x, y = (predicted_start(model, image_size) / image_size).tolist()
            model.config = replace(model.config, start=(x, y))
        if recipe.stop.calibrate:
            episodes = play(model, source.held_out, model.config.cache_length)
            weights = balance(source.held_out.labels.numpy()) if source.finite else None
            thresholds = calibrate(*episodes, model.config.fixations, recipe.stop.tolerance, weights)
            model.config = replace(model.config, thresholds=thresholds)

        metrics: dict[str, Any] = {}
        for name, scenes in {"held_out": source.held_out, "test": source.test}.items():
            if scenes:
                metrics[name] = summary(model, scenes)
            if isinstance(scenes, Scenes) and recipe.pretraining.share:
                with torch.no_grad():
                    turn = stages.Round(scenes.to(device), 0, 1.0, 0, Generator(device).manual_seed(0))
                    given = next(stages.pretraining(model, recipe, turn)).metrics
                metrics[name]["pretraining"] = {key: round(float(value), 6) for key, value in given.items()}
        if model.config.action != "random" and recipe.pretraining.share < 1:
            metrics["policy"], trouble = diagnose(
                model, source.held_out, min(VALIDATION_SCENES, 16 * source.held_out.chunk)
            )
            if trouble:
                warnings.warn(trouble, stacklevel=1)
        return metrics


def seen(source: Source) -> dict[str, Any]:
    """The config's record of the sizes and the brightness that training saw."""
    widths, heights = zip(*source.sizes(), strict=True)
    values = [round(value, 4) for value in source.brightnesses()]
    return {key: (min(each), max(each)) for key, each in zip(SEEN, (widths, heights, values), strict=True)}
