"""Choosing by cross-validation on the training images: the scale, the background, the retina and the distortions."""

import math
from collections import defaultdict
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fixcore.training.clock import Clock
from fixcore.training.data.sample import Sample
from fixcore.training.recipe import Recipe
from fixcore.training.teacher.backbone import CELL
from fixcore.training.teacher.head import FOLDS, Bag, Fit, Head, Readout, fit_heads, principal_components
from fixcore.training.teacher.invariances import invariances
from fixcore.training.teacher.reading import Reader

FIRST_AREA = 2**18  # The first scale that is tried has at most these pixels,
LEAST_AREA, MOST_AREA = 2**13, 2**22  # and no other has fewer or more than these.
MOST_FACTOR = 64
MOST_FEATURES, MOST_IMAGES = 2**29, 1000  # What one scale is tried on: 1 GB in float16.
WINDOWS = 64  # The images on which distortions are tried.
TIME_SHARE = 0.25  # Of a time limit, for one scale. No other is begun once that share has passed.
LEARNED, PERFECT = 0.05, 0.9  # A skill below the first is a guess, and a difference below it is noise.

# What validation may choose. `Recipe.teacher.choose` lists those that the user has left to it.
SCALE, BACKGROUND = "model.glimpse_pool", "model.background"
OVERVIEW, OVERVIEW_CONVS = "model.overview_pool", "model.overview_convs"


class Trial(NamedTuple):
    """The teacher at one scale, on the first of the samples."""

    factor: int
    fit: Fit
    skill: float
    peaks: list[Tensor]  # In each image, the (x, y) of the strongest evidence.
    components: Head  # The main components of the features.


def with_folds(samples: list[Sample]) -> tuple[list[Sample], Tensor]:
    """The samples in an order whose every start mixes the classes, and the fold of each.

    Neighbouring files are often near-duplicates, so a fold is made of runs of them.
    """
    by_class, rng, ranked = defaultdict(list), np.random.default_rng(0), []
    for sample in samples:
        by_class[sample.labels].append(sample)
    for members in by_class.values():
        runs = min(3 * FOLDS, len(members))
        ranked += [(rank, members[i], i * runs // len(members)) for rank, i in enumerate(rng.permutation(len(members)))]
    ranked.sort(key=lambda entry: entry[0])
    return [sample for _, sample, _ in ranked], torch.tensor([run % FOLDS for _, _, run in ranked])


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
        config, background = self.recipe.model, best.fit.readout.background
        chosen = {SCALE: best.factor, BACKGROUND: "" if background is None else config.classes[background]}
        if best.skill > LEARNED and self._has_time():
            examples = list(zip(self.samples[:WINDOWS], best.peaks, best.fit.blind, strict=False))
            chosen |= invariances(self.reader, self.recipe, best.factor, best.fit.readout, examples, self.present)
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
        fits = fit_heads(bags, present, folds, self._readouts(bags, present, folds), self.clock)
        # A background is the simpler account of the labels, so it wins a near tie.
        fit = max(
            fits, key=lambda fit: fit.readout.skill(fit.logits, present) - 0.04 * (fit.readout.background is None)
        )
        peaks = []
        for head, bag, labels in zip(fit.blind, bags, present, strict=True):
            own = labels.bool() & fit.readout.foreground(len(labels))
            evidence = head(bag.features)[..., own if own.any() else ~own].amax(dim=2)
            row, column = divmod(int(evidence.argmax()), evidence.shape[1])
            peaks.append(torch.tensor([column, row]) * CELL + 0.5)
        self.trials[factor] = Trial(
            factor, fit, fit.readout.skill(fit.logits, present), peaks, principal_components(bags)
        )
        return self.trials[factor]

    def _readouts(self, bags: list[Bag], present: Tensor, folds: Tensor) -> list[Readout]:
        config = self.recipe.model
        if BACKGROUND not in self.free:
            return [Readout.of(config)]
        if learned := [trial for trial in self.trials.values() if trial.skill > 3 * LEARNED]:
            return [learned[0].fit.readout]
        candidates = list(range(len(config.classes)))
        if len(candidates) > 6:  # Only those whose own evidence stands out the least from the rest of their images.
            (plain,) = fit_heads(bags, present, folds, [Readout(None, False)], self.clock)
            maps = (plain.head(bag.features) for bag in bags)
            peaks = torch.stack([each.amax(dim=(0, 1)) - each.mean(dim=(0, 1)) for each in maps])
            candidates = ((peaks * present).sum(dim=0) / present.sum(dim=0)).argsort()[:3].tolist()
        return [Readout(background, False) for background in (None, *candidates)]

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
