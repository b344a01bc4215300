"""A model as training runs it on whole photos: where its overview leads, and what its encoder makes of each place."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from fixcore.config import BOX_NUMBERS, VISIT_COST
from fixcore.nn import Model
from fixcore.nn.overview import best_place, visit
from fixcore.training.data.sample import Sample
from fixcore.training.photos import candidates
from fixcore.training.photos.batches import OFF_BOX
from fixcore.training.photos.readout import Readout, present_classes
from fixcore.training.photos.windows import Distortions, Windows, whole_photo
from fixcore.training.precision import autocast
from fixcore.training.recipe import Recipe

GLIMPSES_AT_ONCE = 48


class Looks(NamedTuple):
    """N photos' T fixations, in the overview's order, under each of V distortions. The first is none."""

    samples: Sequence[Sample]
    points: Tensor  # (N, T, 2)
    tokens: Tensor  # (N, V, T, width)
    evidence: Tensor  # (N, V, T, classes)
    present: Tensor  # (N, classes)
    off_box: Tensor  # (N, T): whether all the photo's labels have boxes, and the glimpse shows none of them.


@dataclass(frozen=True)
class Judge:
    model: Model
    readout: Readout
    recipe: Recipe

    def tokens(self, windows: Windows) -> Tensor:
        config, device = self.model.config, self.model.device
        sizes = torch.tensor([sample.size for sample in windows.samples], dtype=torch.float32, device=device)
        return self.model.encoder(windows.glimpses(config, device), windows.centers.to(device), sizes)

    def evidence(self, tokens: Tensor) -> Tensor:
        return self.readout.masked(self.model.detect(tokens)[..., :-BOX_NUMBERS])

    @torch.no_grad()
    def fixations(self, samples: Sequence[Sample], count: int, revisits: bool = False) -> Tensor:
        """(N, count, 2): where the overview leads. Without `revisits`, each is in a window of its own."""
        config, device = self.model.config, self.model.device
        if not revisits:
            config = replace(config, revisit_cost=VISIT_COST)
        points = torch.empty(len(samples), count, 2)
        for i, sample in enumerate(samples):
            pixels = whole_photo(sample, config, config.overview_pool).to(device)
            size = torch.tensor(sample.size, dtype=torch.float32, device=device)
            places = self.model.overview(pixels[None], size).cpu()
            for step in range(count):
                points[i, step] = center = best_place(places)
                places = visit(places, center, config)
        return points

    @torch.no_grad()
    def encode(
        self, samples: Sequence[Sample], points: Tensor, generator: Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """The (N, K, width) tokens at (N, K, 2) points, and their evidence. With a `generator`, they are distorted."""
        repeated, parts = [sample for sample in samples for _ in range(points.shape[1])], []
        for first in range(0, len(repeated), GLIMPSES_AT_ONCE):
            some = slice(first, first + GLIMPSES_AT_ONCE)
            windows = Windows(repeated[some], points.flatten(0, 1)[some])
            if generator:
                drawn = Distortions.draw(self.recipe.task, self.model.config, len(windows.samples), generator)
                windows = windows._replace(distortions=drawn)
            with autocast(self.recipe.precision, self.model.device):
                parts.append(self.tokens(windows).float())
        tokens = torch.cat(parts).unflatten(0, points.shape[:2])
        return tokens.cpu(), self.evidence(tokens).cpu()

    def looks(self, samples: Sequence[Sample], views: int = 1) -> Looks:
        config, generator = self.model.config, Generator().manual_seed(self.recipe.seed)
        points = self.fixations(samples, config.cache_length, revisits=True)
        encoded = [self.encode(samples, points, generator if view else None) for view in range(views)]
        tokens, evidence = (torch.stack(part, dim=1) for part in zip(*encoded, strict=True))
        off_box = torch.zeros(points.shape[:2], dtype=torch.bool)
        for i, sample in enumerate(samples):
            if sample.fully_boxed:
                off_box[i] = candidates.box_distances(sample, points[i]).amin(dim=1) >= OFF_BOX * config.window
        return Looks(samples, points, tokens, evidence, present_classes(samples, config.classes), off_box)

    def next_candidates(
        self, samples: Sequence[Sample], before: dict[str, Tensor], scorer: "Judge"
    ) -> dict[str, Tensor]:
        """What the overview now finds in each photo, and the best that it misses of those `before`."""
        config, points = self.model.config, self.fixations(samples, candidates.COUNT)
        for sample, own in zip(samples, points, strict=True):
            if sample.id in before and not sample.fully_boxed:
                kept = candidates.missed(before[sample.id], own, config.window)
                own[len(own) - len(kept) :] = kept
        found = candidates.scored(points, scorer.encode(samples, points)[1], present_classes(samples, config.classes))
        return {sample.id: own.clone() for sample, own in zip(samples, found, strict=True)}
