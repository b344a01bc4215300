"""The first look at the training photos. It settles the recipe's open keys, and says where the subjects may be."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fixcore.config import Config
from fixcore.datasets import Box
from fixcore.training import pretrained
from fixcore.training.clock import Clock
from fixcore.training.data.folds import with_folds
from fixcore.training.data.image_folder import ImageDataset
from fixcore.training.data.sample import Sample
from fixcore.training.distortions import NO_DISTORTIONS, without_distortions
from fixcore.training.photos import candidates, scale
from fixcore.training.photos.backbone import CELL, Backbone
from fixcore.training.photos.glimpse_size import choose_size
from fixcore.training.photos.head import LEARNED, Fit, fit_head
from fixcore.training.photos.invariances import choose_distortions
from fixcore.training.photos.readout import Readout, present_classes
from fixcore.training.photos.windows import Windows, whole_photo
from fixcore.training.recipe import Recipe, TaskConfig

MOST_FEATURES, MOST_PHOTOS = 2**28 + 2**27, 1000  # What one scale is tried on: 0.75 GB in float16.
SCALE, SIZE = "model.glimpse_pool", "model.size"


class Survey(NamedTuple):
    chosen: dict[str, Any]  # By the recipe's dotted keys, whether or not they are open.
    featureless: tuple[int, ...]  # The classes that are known only by the lack of the others.
    skills: dict[int, float]  # Of the frozen teacher in cross-validation, by each factor that was tried.
    candidates: dict[str, Tensor]  # By the ids of the photos that it saw.


class Trial(NamedTuple):
    """The frozen teacher at one scale, on as many of the photos as fit in memory."""

    fit: Fit
    skill: float
    peaks: Tensor  # (N, 2): the strongest evidence for any class. A place chosen by its label would give that away.
    candidates: list[Tensor]


def survey(recipe: Recipe, data: ImageDataset, device: torch.device, clock: Clock) -> Survey:
    config, free = recipe.model, recipe.teacher.choose
    samples, folds = with_folds(data.train)
    samples, present = samples[:MOST_PHOTOS], present_classes(samples[:MOST_PHOTOS], config.classes)
    readout = Readout((config.background_index,) if config.background else (), config.multilabel)
    trials: dict[int, Trial] = {}
    backbone = _backbone(recipe, data, device) if recipe.teacher.weights else None

    def skill(factor: int) -> float:
        assert backbone
        count = _photos_that_fit(samples, backbone.width, factor)
        if count < min(len(samples), 2 * len(config.classes)):
            return 0.0
        trials[factor] = _try(backbone, samples[:count], present[:count], folds[:count], readout, factor, clock)
        return round(trials[factor].skill, 4)

    area, size = scale.median_area(samples), scale.NARROW
    boxed = {name for sample in samples for name in sample.boxed_labels}
    if boxed:
        factor, size = scale.retina_for_boxes(samples)
    if SCALE not in free:
        factor = config.glimpse_pool
    elif not boxed:
        factor = scale.best_factor(area, skill) if backbone else scale.first_factor(area)
    if backbone and factor not in trials and not boxed >= set(config.classes) - {config.background}:
        skill(factor)

    task, found = without_distortions(recipe.task, free), dict[str, Tensor]()
    if trial := trials.get(factor):
        readout, subjects = trial.fit.readout, Windows(samples[: len(trial.peaks)], trial.peaks)
        found = {sample.id: own for sample, own in zip(samples, trial.candidates, strict=False)}
    else:
        subjects = _boxed_subjects(samples, config)
    if backbone and trial and trial.skill > LEARNED and not boxed:
        size = choose_size(backbone, trial.fit, subjects, present[: len(trial.peaks)], factor)
    if backbone and not (trial and trial.skill <= LEARNED):
        own_folds = folds[[samples.index(sample) for sample in subjects.samples]]
        task = choose_distortions(backbone, recipe.task, free, subjects, own_folds, factor)
    skills = {key: round(one.skill, 4) for key, one in trials.items()}
    return Survey(_choices(factor, size, task), readout.featureless, skills, found)


def survey_of_run(recipe: Recipe, state: dict[str, Any]) -> Survey:
    """The one that a large model began with, from its recipe and its task's saved state."""
    chosen = _choices(recipe.model.glimpse_pool, recipe.model.size, recipe.task)
    return Survey(chosen, state["featureless"], state["skills"], state["candidates"])


def _choices(factor: int, size: int, task: TaskConfig) -> dict[str, Any]:
    return {SCALE: factor, SIZE: size} | {f"task.{name}": getattr(task, name) for name in NO_DISTORTIONS}


def _backbone(recipe: Recipe, data: ImageDataset, device: torch.device) -> Backbone:
    config = replace(recipe.model, size=scale.NARROW, scales=1)
    model = pretrained.pretrained_model(config, recipe.teacher.weights, data.samples)
    return Backbone(model.encoder, model.config, recipe.precision, device)  # type: ignore[arg-type]


def _photos_that_fit(samples: list[Sample], width: int, factor: int) -> int:
    """How many of the first ones have their features, of so many to a cell, within the bound."""
    cells = torch.tensor([math.prod(sample.size) / (CELL * factor) ** 2 for sample in samples])
    return int((cells.cumsum(dim=0) * width <= MOST_FEATURES).sum())


def _try(
    backbone: Backbone,
    samples: list[Sample],
    present: Tensor,
    folds: Tensor,
    readout: Readout,
    factor: int,
    clock: Clock,
) -> Trial:
    title = f"Trying the teacher at {f'1/{factor} of the size' if factor > 1 else 'full size'}"
    # One block goes back to the system afterwards, where a map for each photo would leave the heap full of holes.
    shapes = [[math.ceil(side / (CELL * factor)) for side in sample.size[::-1]] for sample in samples]
    cells = list(map(math.prod, shapes))
    block = torch.empty(sum(cells), backbone.width, dtype=torch.float16)
    maps = [part.unflatten(0, shape) for part, shape in zip(block.split(cells), shapes, strict=True)]
    for sample, features in zip(clock.track(samples, title, len(samples)), maps, strict=True):
        features.copy_(backbone(whole_photo(sample, backbone.config, factor, keep=False)))
    fit = fit_head(maps, present, folds, readout)

    peaks, found = [], []
    for features, head, labels in zip(maps, fit.out_of_fold, present, strict=True):
        unseen = head(features)
        row, column = divmod(int(unseen.amax(dim=2).argmax()), unseen.shape[1])
        peaks.append((torch.tensor([column, row]) * CELL + 0.5) * factor)
        evidence = (unseen + fit.head(features)) / 2
        found.append(_candidates(evidence.permute(2, 0, 1), labels, factor))
    return Trial(fit, fit.readout.skill(fit.logits, present), torch.stack(peaks), found)


def _candidates(evidence: Tensor, labels: Tensor, factor: int) -> Tensor:
    """The peaks of (classes, rows, columns) evidence. Each has that of its neighbours too, and lies at their middle."""
    odds = evidence.clamp(-60, 60).exp()
    strength = odds.sum(dim=0)
    rows, columns = torch.meshgrid(*map(torch.arange, strength.shape), indexing="ij")
    planes = torch.cat([torch.stack([strength * columns, strength * rows, strength]), odds])
    sums = F.avg_pool2d(planes, 3, stride=1, padding=1, divisor_override=1).flatten(1).T
    points = (sums[:, :2] / sums[:, 2:3] * CELL + 0.5) * factor
    cells = candidates.best_cells(points, strength.flatten().log(), scale.NARROW * factor, candidates.COUNT)
    return candidates.scored(points[cells], sums[cells, 3:].log(), labels)


def _boxed_subjects(samples: list[Sample], config: Config) -> Windows:
    """The middle of each photo's largest box, or of the photo if it is of the background."""
    shown = [sample for sample in samples if sample.boxes or sample.labels == (config.background,)]
    corners = [max(one.boxes, key=_area)[:4] if one.boxes else (0, 0, *one.size) for one in shown]
    return Windows(shown, torch.tensor(corners, dtype=torch.float32).view(-1, 2, 2).mean(dim=1))


def _area(box: Box) -> float:
    return (box.x1 - box.x0) * (box.y1 - box.y0)
