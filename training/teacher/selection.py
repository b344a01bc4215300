"""Choosing by cross-validation on the training images: the scale, the background, the retina and the distortions."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from fixcore.training.clock import Clock
from fixcore.training.data.image_folder import Sample
from fixcore.training.data.views import Distortion
from fixcore.training.recipe import Recipe, TaskConfig
from fixcore.training.teacher.backbone import CELL
from fixcore.training.teacher.head import FOLDS, Bag, Fit, Head, Readout, fit_heads, principal_components
from fixcore.training.teacher.reading import Reader

FIRST_AREA = 2**18  # The first scale that is tried has at most these pixels,
LEAST_AREA, MOST_AREA = 2**13, 2**22  # and no other has fewer or more than these.
MOST_FACTOR = 64
MOST_FEATURES, MOST_IMAGES = 2**29, 1000  # What one scale is tried on: 1 GB in float16.
WINDOWS, WINDOW = 64, 8 * CELL + 1  # With an odd side, a turned window's cells fall where the plain one's do.
TIME_SHARE = 0.25  # Of a time limit, for one scale. No other is begun once that share has passed.
LEARNED = 0.05  # A skill below this is a guess.

# What validation may choose. `Recipe.teacher.choose` lists those that the user has left to it.
SCALE, BACKGROUND, RETINA = "model.glimpse_pool", "model.background", "model.scales"
OVERVIEW, OVERVIEW_CONVS = "model.overview_pool", "model.overview_convs"
MIRROR, ROTATE, ZOOM, TINT = "task.mirror", "task.rotate", "task.zoom", "task.tint"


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
        # What the teacher loses at half its scale, an overview at a quarter of it would not find.
        coarser = self.trials.get(2 * best.factor)
        faint = coarser is not None and best.skill > LEARNED and coarser.skill < best.skill / 2
        chosen[OVERVIEW] = best.factor * (2 if faint else 4)
        if OVERVIEW in self.free and faint:  # One more layer brings its cells back to the size of the teacher's.
            chosen[OVERVIEW_CONVS] = [{"channels": 8, "kernel": 3, "stride": 2}, *map(asdict, config.overview_convs)]
        if best.skill > LEARNED and self._has_time():
            chosen |= self._invariances(best)
        return best, {key: value for key, value in chosen.items() if key in self.free}

    def _best_scale(self) -> Trial:
        """Halve the size while that costs nothing. Or else double it, while that promises a gain and brings one."""
        area, free = median_area(self.samples), SCALE in self.free
        first = best = self._try(first_factor(self.samples) if free else self.recipe.model.glimpse_pool)
        while free and best.factor < MOST_FACTOR and area / best.factor**2 >= 4 * LEAST_AREA and self._has_time():
            coarser = self._try(2 * best.factor)
            if coarser.skill < max(first.skill - 0.01, 2 * LEARNED):
                break
            best = coarser
        finest = first
        while free and best.factor <= first.factor and finest.factor > 1 and self._has_time():
            last = self.trials.get(2 * finest.factor)
            rising = finest.skill < 2 * LEARNED or (finest.skill < 0.9 and last and finest.skill > 1.25 * last.skill)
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
        tried = self.samples[:MOST_IMAGES]
        for sample in self.clock.track(tried, f"Teacher, at 1/{factor} of the size", share=TIME_SHARE, least=least):
            features = self.reader.features(self.reader.pixels(sample, factor), cached=True)
            bags.append(self.reader.bag(sample, features, factor))
            if (room := room - features.numel()) < 0 and len(bags) >= least:
                break
        present, folds = self.present[: len(bags)], self.folds[: len(bags)]
        fits = fit_heads(bags, present, folds, self._readouts(bags, present, folds))
        # A background is the simpler account of the labels, so it wins a near tie.
        fit = max(fits, key=lambda fit: fit.readout.skill(fit.logits, present) - 0.04 * (fit.readout[0] is None))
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
            maps = map(fit_heads(bags, present, folds, [Readout(None, False)])[0].head, (bag.features for bag in bags))
            peaks = torch.stack([each.amax(dim=(0, 1)) - each.mean(dim=(0, 1)) for each in maps])
            candidates = ((peaks * present).sum(dim=0) / present.sum(dim=0)).argsort()[:3].tolist()
        return [Readout(background, False) for background in (None, *candidates)]

    def _invariances(self, trial: Trial) -> dict[str, Any]:
        """Show the teacher what decided some images, changed in each way, and see whether its answers hold."""
        task, config, generator = self.recipe.task, self.recipe.model, Generator().manual_seed(0)
        readout, mean = trial.fit.readout, torch.tensor(config.mean).expand(config.channels)

        def distorted(**bounds: Any) -> Callable[[Tensor], Tensor]:
            def change(window: Tensor) -> Tensor:
                distortion = Distortion.draw(replace(TaskConfig(), **bounds), mean, generator)
                return distortion.windows(window, torch.full((1, 2), WINDOW / 2), WINDOW)[0, 0]

            return change

        def cut(side: int) -> Callable[[Tensor], Tensor]:
            rim = max(0, WINDOW - side) // 2
            return lambda window: F.pad(window[:, rim : WINDOW - rim, rim : WINDOW - rim], (rim,) * 4, "replicate")

        changes: dict[str, Callable[[Tensor], Tensor]] = {
            "plain": lambda window: window,
            MIRROR: lambda window: window.flip(2),
            ROTATE: lambda window: window.rot90(int(torch.randint(1, 4, (), generator=generator)), (1, 2)),
            ZOOM: distorted(zoom=task.zoom),
            TINT: distorted(tint=task.tint),
            "narrow": cut(config.size),
            "wide": cut(2 * config.size),
        }
        plain, rows = Distortion.draw(TaskConfig(), mean, generator), []
        for sample, peak, head in zip(self.samples[:WINDOWS], trial.peaks, trial.fit.blind, strict=False):
            pixels = self.reader.pixels(sample, trial.factor)
            window = plain.windows(pixels, peak[None], WINDOW)[0, 0]
            rest = math.log(WINDOW**2 / pixels[0].numel())  # The window counts as it would in its image.
            maps = [head(self.reader.features(change(window), cached=True)) for change in changes.values()]
            rows.append(torch.stack(maps).logsumexp(dim=(1, 2)) + rest)
        beliefs, present = readout.beliefs(readout.logits(torch.stack(rows, dim=1))), self.present[: len(rows)]
        others = (1 - present) * readout.foreground(len(config.classes))
        # The belief in the true classes less that in the rest; and the belief in other things than are there.
        margins = (beliefs * present).sum(dim=(1, 2)) / present.sum() - (beliefs * (1 - present)).sum(dim=(1, 2)) / (
            1 - present
        ).sum()
        kept = dict(zip(changes, (margins / margins[0].clamp(min=0.05)).tolist(), strict=True))
        errors = (beliefs * others).sum(dim=2).mean(dim=1)
        misled = dict(zip(changes, (errors - errors[0]).tolist(), strict=True))
        print(kept, misled, {f: t.skill for f, t in self.trials.items()})  # DEBUG
        return {
            MIRROR: kept[MIRROR] > 0.8,
            ROTATE: 180.0 if min(kept[ROTATE], kept[MIRROR]) > 0.8 else task.rotate,
            # The teacher may well miss a subject of another size or colour. It must not take it for another class.
            ZOOM: task.zoom if misled[ZOOM] < 0.1 else task.zoom / 6,
            TINT: task.tint if misled[TINT] < 0.1 else task.tint / 4,
            RETINA: 2 if kept["wide"] - kept["narrow"] > 0.4 else 1,
        }

    def _has_time(self) -> bool:
        return self.clock.elapsed() < TIME_SHARE * self.clock.limit


def present_classes(samples: list[Sample], classes: tuple[str, ...]) -> Tensor:
    """(N, classes): 1 for each label of each sample."""
    return torch.tensor([[name in sample.labels for name in classes] for sample in samples]).float()
