"""What one step shows the encoder and the overview. Every class is drawn about equally often."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from fixcore.config import BOX_NUMBERS
from fixcore.training.data.sample import Sample
from fixcore.training.photos.candidates import ANY, OWN, POINT, UNLIKELY, box_distances
from fixcore.training.photos.readout import NEVER, balanced_weights, present_classes
from fixcore.training.photos.windows import Distortions, Windows
from fixcore.training.recipe import Recipe

GLIMPSES = 5  # Of each photo. The last two are of one place.
VIEWS = 96  # For the overview, in a step of the usual batch size.
USUAL_BATCH = 12
VIEW_SIDE = 64  # In the overview's pixels.
SMALL_TURN = 10.0  # Degrees, for the overview and half the glimpses: a turn may be harmless, and yet never occur.
TEMPERATURE = 2.0  # Of the softmax over evidence by which candidates are drawn.
SURE = 3.0  # More evidence than this makes a candidate no likelier to be drawn.
LIKELY = 0.05  # The least weight of a candidate that may be the subject.
JITTER = 0.06  # The deviation of a glimpse's place, in windows.
IN_BOX, OFF_BOX = 0.125, 0.4  # In windows: a glimpse this near a box shows it, and one this far does not.


class Glimpses(NamedTuple):
    windows: Windows  # GLIMPSES of one photo, then of the next.
    present: Tensor  # (B, classes): 1 for each label.
    shows: Tensor  # (B, GLIMPSES): 1 where it shows a box, 0 where it shows nothing, and NaN where that is not known.
    may_show: Tensor  # (B, GLIMPSES, classes): if it shows boxes, their labels.
    boxes: Tensor  # (B, GLIMPSES, 4): the nearest box in view, as a detection gives it, or NaN.


class Views(NamedTuple):
    """Parts of thumbnails. Points are in pixels of the photo as it is distorted, from the view's corner."""

    windows: Windows
    side: int
    targets: Tensor  # (V, 2): the subject to find, or NaN.
    subjects: Tensor  # (V, M, 4): the middle and the half sides of all that may be a subject. NaN pads them.
    sizes: Tensor  # (V, 2): of the photos.


class PhotoSampler:
    def __init__(self, samples: Sequence[Sample], candidates: dict[str, Tensor], recipe: Recipe) -> None:
        self.samples = [sample for sample in samples if sample.id in candidates]
        self.candidates, self.task, self.config = candidates, recipe.task, recipe.model
        self.upright = replace(self.task, rotate=min(self.task.rotate, SMALL_TURN))
        self.present = present_classes(self.samples, self.config.classes)
        self.weights = balanced_weights(self.present)
        self.subjects = [self._subjects(sample) for sample in self.samples]
        self.subject_weights = self.weights * torch.stack([own[:, 4].sum().clamp(max=1) for own in self.subjects])
        longest = max(max(sample.size) for sample in self.samples)
        self.side = min(VIEW_SIDE, 2 * math.ceil(longest / self.config.overview_pool / 2))

    def draw(self, count: int, generator: Generator) -> tuple[Glimpses, Views]:
        return self._glimpses(count, generator), self._views(VIEWS * count // max(count, USUAL_BATCH), generator)

    def _subjects(self, sample: Sample) -> Tensor:
        """(M, 5): x, y, half the width and the height, and the weight of each place that may be its subject."""
        low, high = torch.tensor([box[:4] for box in sample.boxes]).view(-1, 2, 2).unbind(dim=1)
        sides = (high - low).prod(dim=1, keepdim=True).sqrt()
        boxes = torch.cat([(low + high) / 2, (high - low) / 2, sides / sides.sum()], dim=1)
        if sample.fully_boxed:
            return boxes
        own = self.candidates[sample.id]
        # A photo in which nothing was found for its class says little of where to look.
        weights = own[:, OWN].clamp(max=SURE).softmax(dim=0) * (own[:, OWN].logsumexp(dim=0) - UNLIKELY).sigmoid()
        halves = torch.full((len(own), 2), self.config.window / 8)
        places = torch.cat([own[:, POINT], halves, weights[:, None]], dim=1)
        return torch.cat([boxes, places[(own[:, OWN] > NEVER) & ((weights > LIKELY) | (own[:, ANY] > 0))]])

    def _glimpses(self, count: int, generator: Generator) -> Glimpses:
        """The last two of a photo are of its subject. The rest are what the encoder takes for any subject."""
        rows, window = self.weights.multinomial(count, replacement=True, generator=generator), self.config.window
        samples, points, shows = [], [], torch.full((count, GLIMPSES), torch.nan)
        may_show = self.present[rows, None].bool().repeat(1, GLIMPSES, 1)
        for i, row in enumerate(rows.tolist()):
            sample, subjects = self.samples[row], self.subjects[row]
            own = self.candidates[sample.id]
            odds = (own[:, ANY].clamp(-2 * SURE, SURE) / TEMPERATURE).exp()
            chosen = own[odds.multinomial(GLIMPSES - 1, generator=generator), POINT]
            if len(subjects) and subjects[:, 4].any():
                chosen[-1] = subjects[int(subjects[:, 4].multinomial(1, generator=generator)), POINT]
            chosen = torch.cat([chosen, chosen[-1:]]) + JITTER * window * torch.randn(GLIMPSES, 2, generator=generator)
            if sample.boxes:
                shows[i], may_show[i] = self._by_boxes(sample, chosen)
            elif sample.labels == (self.config.background,):
                shows[i] = 0
            samples += [sample] * GLIMPSES
            points.append(chosen.relu().minimum(torch.tensor(sample.size)))
        turned, upright = (
            Distortions.draw(task, self.config, len(samples), generator) for task in (self.task, self.upright)
        )
        half = torch.rand(len(samples), 1, 1, generator=generator) < 0.5
        distortions = turned._replace(matrices=turned.matrices.where(half, upright.matrices))
        windows = Windows(samples, torch.cat(points), distortions)
        boxes = [self._box_in_view(*each) for each in zip(samples, windows.centers, distortions.matrices, strict=True)]
        return Glimpses(windows, self.present[rows], shows, may_show, torch.stack(boxes).view(count, GLIMPSES, -1))

    def _box_in_view(self, sample: Sample, center: Tensor, matrix: Tensor) -> Tensor:
        window = self.config.window
        if not sample.boxes or (distances := box_distances(sample, center[None])[0]).min() >= OFF_BOX * window:
            return torch.full((BOX_NUMBERS,), torch.nan)
        low, high = torch.tensor(sample.boxes[int(distances.argmin())][:4], dtype=torch.float32).view(2, 2)
        inward = matrix.inverse() / window
        # Those of its ellipse, once it is turned.
        sides = (inward.square() @ (high - low).clamp(min=1).square()).sqrt()
        return torch.cat([inward @ ((low + high) / 2 - center), sides.log()])

    def _by_boxes(self, sample: Sample, points: Tensor) -> tuple[Tensor, Tensor]:
        """The `shows` and the `may_show` of the glimpses at these points."""
        distances = box_distances(sample, points) / self.config.window
        shows, near = torch.full((len(points),), torch.nan), distances < OFF_BOX
        shows[distances.amin(dim=1) <= IN_BOX] = 1
        if sample.fully_boxed:
            shows[~near.any(dim=1)] = 0
        labels = [(box.label,) if box.label in sample.labels else sample.labels for box in sample.boxes]
        of_box = torch.tensor([[name in own for name in self.config.classes] for own in labels])
        return shows, (near[..., None] & of_box).any(dim=1)

    def _views(self, count: int, generator: Generator) -> Views:
        """Half hold a subject. Of the others, most hold a place that the overview took for one."""
        pool, found = self.config.overview_pool, count // 2 if self.subject_weights.any() else 0
        rows = self.weights.multinomial(count, replacement=True, generator=generator)
        if found:
            rows[:found] = self.subject_weights.multinomial(found, replacement=True, generator=generator)
        samples = [self.samples[row] for row in rows.tolist()]
        sizes = torch.tensor([sample.size for sample in samples], dtype=torch.float32)
        anchors = torch.rand(count, 2, generator=generator) * sizes
        subjects = torch.full((count, max(1, *(len(self.subjects[row]) for row in rows.tolist())), 4), torch.nan)
        for i, row in enumerate(rows.tolist()):
            own, places = self.subjects[row], self.candidates[samples[i].id]
            subjects[i, : len(own)] = own[:, :4]
            if i < found:
                anchors[i] = own[int(own[:, 4].multinomial(1, generator=generator)), POINT]
            elif i % 3:
                anchors[i] = places[int(len(places) * torch.rand((), generator=generator) ** 2), POINT]

        distortions = Distortions.draw(self.upright, self.config, count, generator)
        half, inverses = self.side * pool / 2, distortions.matrices.inverse()
        offsets = (torch.rand(count, 2, 1, generator=generator) * 2 - 1) * max(half - self.config.cell_side, 0)
        centers = ((anchors - (distortions.matrices @ offsets)[..., 0]).relu().minimum(sizes) / pool).round() * pool
        targets = (inverses @ (anchors - centers)[..., None])[..., 0] + half
        targets[found:] = torch.nan
        middles = (subjects[..., :2] - centers[:, None]) @ inverses.mT + half
        subjects = torch.cat([middles, subjects[..., 2:] @ inverses.abs().mT], dim=2)
        return Views(Windows(samples, centers, distortions), self.side, targets, subjects, sizes)
