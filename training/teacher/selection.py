"""Choosing by cross-validation on the training images: the scale, the retina and the distortions."""

import math
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fixcore.training.clock import Clock
from fixcore.training.data.folds import with_folds
from fixcore.training.data.sample import Sample
from fixcore.training.distortions import NO_DISTORTIONS, example_rows, without_distortions
from fixcore.training.recipe import Recipe
from fixcore.training.teacher.backbone import CELL
from fixcore.training.teacher.head import LEARNED, Bag, Fit, Head, Readout, fit_head, principal_components
from fixcore.training.teacher.invariances import Example, choose_distortions, needs_context
from fixcore.training.teacher.reading import Reader

FIRST_AREA = 2**18  # The first scale that is tried has at most these pixels,
LEAST_AREA, MOST_AREA = 2**13, 2**22  # and no other has fewer or more than these.
MOST_FACTOR = 64
MOST_FEATURES, MOST_IMAGES = 2**29, 1000  # What one scale is tried on: 1 GB in float16.
WINDOWS = 64  # The images on which the need for a second scale is judged.
TIME_SHARE = 0.25  # Of a time limit, for one scale. No other is begun once that share has passed.
PERFECT = 0.9  # A skill that leaves nothing to gain.

# What validation may choose. `Recipe.teacher.choose` lists those that the user has left to it.
SCALE, OVERVIEW, OVERVIEW_CONVS = "model.glimpse_pool", "model.overview_pool", "model.overview_convs"


class Trial(NamedTuple):
    """The teacher at one scale, on the first of the samples."""

    factor: int
    fit: Fit
    skill: float
    peaks: list[Tensor]  # In each image, the (x, y) of the strongest evidence.
    components: Head  # The main components of the features.


def first_factor(samples: list[Sample]) -> int:
    return 2 ** int(np.clip(math.ceil(math.log(median_area(samples) / FIRST_AREA, 4)), 0, math.log2(MOST_FACTOR)))


def starting_factor(samples: list[Sample], recipe: Recipe) -> int:
    return first_factor(samples) if SCALE in recipe.teacher.choose else recipe.model.glimpse_pool


def median_area(samples: list[Sample]) -> float:
    return float(np.median([math.prod(sample.size) for sample in samples]))


class Selection:
    def __init__(self, reader: Reader, recipe: Recipe, samples: list[Sample], clock: Clock) -> None:
        self.reader, self.recipe, self.clock, self.free = reader, recipe, clock, recipe.teacher.choose
        self.samples, self.folds = with_folds(samples)
        self.present = present_classes(self.samples, recipe.model.classes)
        self.trials: dict[int, Trial] = {}

    def run(self) -> tuple[Trial, dict[str, Any]]:
        """The best trial, and the recipe's keys that go with it."""
        best = self._best_scale()
        config = self.recipe.model
        chosen: dict[str, Any] = {SCALE: best.factor}
        examples = list(map(Example, self.samples, best.peaks, best.fit.blind, self.folds.tolist()))
        task = without_distortions(self.recipe.task, self.free)
        if best.skill > LEARNED and self._has_time():
            some, present = examples[:WINDOWS], self.present[: min(WINDOWS, len(examples))]
            wider = needs_context(self.reader, config.size, best.factor, best.fit.readout, some, present)
            chosen["model.scales"] = 2 if wider else 1
            if rows := example_rows(self.samples[: len(examples)], config.classes):
                judged = [examples[row] for row in rows]
                task = choose_distortions(self.reader, self.recipe, best.factor, judged, self._has_time)
        chosen |= {f"task.{name}": getattr(task, name) for name in NO_DISTORTIONS}
        faint = chosen.get("model.scales", 1) == 1 and OVERVIEW in self.free and self._is_faint(best)
        chosen[OVERVIEW] = min(best.factor * (2 if faint else 4), 4 * MOST_FACTOR)
        if faint:  # One more layer brings its cells back to the size of the teacher's.
            chosen[OVERVIEW_CONVS] = [{"channels": 8, "kernel": 3, "stride": 2}, *map(asdict, config.overview_convs)]
        return best, {key: value for key, value in chosen.items() if key in self.free}

    def _best_scale(self) -> Trial:
        """Halve the size while that clearly gains, or costs nothing. Or else double it, while that promises a gain."""
        area, free = median_area(self.samples), SCALE in self.free
        first = best = self._try(starting_factor(self.samples, self.recipe))
        while free and best.factor < MOST_FACTOR and area / best.factor**2 >= 4 * LEAST_AREA and self._has_time():
            coarser = self._try(2 * best.factor)
            if coarser.skill < min(best.skill + LEARNED, max(first.skill - 0.01, PERFECT)):
                break
            best = coarser
        finest = first
        while free and best.factor <= first.factor and finest.factor > 1 and self._has_time():
            last = self.trials.get(2 * finest.factor)
            rising = finest.skill < 2 * LEARNED or (
                finest.skill < PERFECT and last and finest.skill > 1.25 * last.skill
            )
            if not rising or 4 * area / finest.factor**2 > MOST_AREA:
                break
            finest = self._try(finest.factor // 2)
            count = min(len(finest.peaks), len(best.peaks))  # They are compared on the same images.
            skills = [each.fit.readout.skill(each.fit.logits[:count], self.present[:count]) for each in (finest, best)]
            if skills[0] > skills[1] + LEARNED:
                best = finest
        return best

    def _try(self, factor: int) -> Trial:
        bags: list[Bag] = []
        room = MOST_FEATURES
        least = 2 * len(self.recipe.model.classes)
        tried, size = self.samples[:MOST_IMAGES], f"1/{factor} of the size" if factor > 1 else "full size"
        for sample in self.clock.track(tried, f"Trying the teacher at {size}", share=TIME_SHARE, least=least):
            features = self.reader.features(self.reader.pixels(sample, factor), cached=True)
            bags.append(self.reader.bag(sample, features, factor))
            if (room := room - features.numel()) < 0 and len(bags) >= least:
                break
        present, folds = self.present[: len(bags)], self.folds[: len(bags)]
        fit = fit_head(bags, present, folds, Readout.of(self.recipe.model), self.clock)
        peaks = []
        for head, bag in zip(fit.blind, bags, strict=True):
            evidence = head(bag.features).amax(dim=2)  # Of any class: a place chosen by its label would give that away.
            row, column = divmod(int(evidence.argmax()), evidence.shape[1])
            peaks.append(torch.tensor([column, row]) * CELL + 0.5)
        self.trials[factor] = Trial(
            factor, fit, fit.readout.skill(fit.logits, present), peaks, principal_components(bags)
        )
        return self.trials[factor]

    def _is_faint(self, best: Trial) -> bool:
        """A subject that the teacher needs a fine scale for would be lost in an overview at a quarter of that."""
        coarser = self.trials.get(2 * best.factor)
        needs_detail = best.factor < first_factor(self.samples) or (coarser and coarser.skill < best.skill / 2)
        return best.skill > LEARNED and bool(needs_detail)

    def _has_time(self) -> bool:
        return self.clock.elapsed() < TIME_SHARE * self.clock.limit


def present_classes(samples: list[Sample], classes: tuple[str, ...]) -> Tensor:
    """(N, classes): 1 for each label of each sample."""
    return torch.tensor([[name in sample.labels for name in classes] for sample in samples]).float()
