"""What the teacher made of each training image, kept in the run's folder, and batches of views of it."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from fixcore._utils.files import write_files
from fixcore.errors import FixcoreError
from fixcore.io.sources import read_thumbnail
from fixcore.kernels.reference import white_level
from fixcore.training.data.sample import Sample
from fixcore.training.data.views import Distortion, interpolate, pixel_centers
from fixcore.training.recipe import Recipe
from fixcore.training.teacher.backbone import CELL
from fixcore.training.teacher.head import NEVER, Head, balanced_weights
from fixcore.training.teacher.reading import Reader
from fixcore.training.teacher.selection import present_classes

LARGEST_VIEW = 128  # Its side, in the overview's pixels. Of a larger image, a view shows a part.
TEMPERATURE = 1.5  # Of the softmax over cells that says where to look.
BOXED, UNBOXED = 2.0, -4.0  # The least evidence in an image's boxes, and the most in a cell beyond them.


def target_file(folder: Path, sample: Sample) -> Path:
    return folder / f"{hashlib.sha256(ascii(sample.id).encode()).hexdigest()[:24]}.safetensors"


@contextmanager
def reading_back(file: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A damaged file can make the unpickler raise almost anything.
        fix = "delete the files that training wrote beside it, and pass --resume"
        raise FixcoreError(f"{file} is damaged or gone: {fix}") from error


def remove_targets(folder: Path) -> None:
    for file in folder.glob(f"{'[0-9a-f]' * 24}.safetensors"):
        file.unlink()


def write_targets(file: Path, reader: Reader, head: Head, components: Head, sample: Sample, cached: bool) -> None:
    """The image at the model's two scales, and the teacher's maps of it. All are (planes, rows, columns)."""
    config = reader.config
    pixels = reader.pixels(sample, config.glimpse_pool)
    bag = reader.bag(sample, reader.features(pixels, cached), config.glimpse_pool)
    evidence = head(bag.features).clamp(NEVER, -NEVER)
    if bag.inside is not None and bag.outside is not None:
        inside, outside = (mask.view_as(evidence) for mask in (bag.inside, bag.outside))
        lift = (BOXED - evidence.where(inside, NEVER).logsumexp(dim=(0, 1))).relu() * outside.any(dim=(0, 1))
        evidence = (evidence + lift * inside).where(~outside, evidence.clamp(max=UNBOXED))
    evidence = evidence.permute(2, 0, 1)
    images = {"pixels": pixels, "thumbnail": reader.floats(read_thumbnail(sample.source(), config.overview_pool))}
    maps = {
        "evidence": evidence,
        "nearby": F.avg_pool2d(evidence.exp(), 3, stride=1, padding=1, divisor_override=1).log(),  # All of a glimpse's.
        "features": (bag.features.float() @ components.weight + components.bias).permute(2, 0, 1),
    }
    tensors = images
    if not sample.deep and reader.span == 1:  # Rounding saves room, and loses nothing that the model could use.
        tensors = {name: (image * 255).round().to(torch.uint8) for name, image in images.items()}
    tensors |= {name: planes.half().contiguous() for name, planes in maps.items()}
    write_files({file: safetensors.torch.save(tensors)})


class View(NamedTuple):
    """A distorted part of one image. Points are in its own pixels, at the teacher's scale."""

    targets: dict[str, Tensor]  # Mapped from the file, so that only what is used is read.
    distortion: Distortion
    origin: Tensor  # Where its corner is in the image.

    @property
    def image_size(self) -> Tensor:
        return torch.tensor(self.targets["pixels"].shape[:0:-1], dtype=torch.float32)

    def locate(self, points: Tensor) -> Tensor:
        return points @ self.distortion.matrix.T + self.origin

    def holds(self, points: Tensor) -> Tensor:
        """Whether they fall on the image."""
        return ((self.locate(points) - self.image_size / 2).abs() < (self.image_size + CELL) / 2).all(dim=-1)

    def read(self, name: str, points: Tensor) -> Tensor:
        """(..., planes): one of the teacher's maps."""
        return interpolate(self.targets[name], (self.locate(points) - 0.5) / CELL + 0.5)

    def glimpses(self, points: Tensor, size: int, scales: int) -> Tensor:
        centers = self.locate(points).relu().minimum(self.image_size)
        return self.distortion.windows(self.targets["pixels"], centers, size, scales)


class Views(NamedTuple):
    views: list[View]
    thumbnails: Tensor  # (B, C, h, w), as the overview takes them.
    present: Tensor  # (B, classes): 1 for each label.

    # Each of these is `View`'s, for (B, n, 2) points on any device.

    def hold(self, points: Tensor) -> Tensor:
        return self._each(View.holds, points)

    def read(self, name: str, points: Tensor) -> Tensor:
        return self._each(lambda view, at: view.read(name, at), points)

    def glimpses(self, points: Tensor, size: int, scales: int) -> Tensor:
        return self._each(lambda view, at: view.glimpses(at, size, scales), points)

    def _each(self, method: Callable[[View, Tensor], Tensor], points: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):  # It would round the points.
            return torch.stack(list(map(method, self.views, points.cpu()))).to(points.device)


class ViewSampler:
    """Draws every class about equally often. However a view is distorted, it holds some of the evidence."""

    def __init__(self, folder: Path, samples: Sequence[Sample], recipe: Recipe) -> None:
        config, self.task = recipe.model, recipe.task
        self.files = [target_file(folder, sample) for sample in samples]
        self.present = present_classes(list(samples), config.classes)
        self.weights, self.mean = balanced_weights(self.present), torch.tensor(config.mean).expand(config.channels)
        self.block = config.overview_pool / config.glimpse_pool
        size = torch.tensor([sample.size for sample in samples]).median(dim=0).values / config.glimpse_pool
        self.grid = pixel_centers(*(min(math.ceil(side / self.block), LARGEST_VIEW) for side in size.tolist()))

    def draw(self, count: int, generator: Generator) -> Views:
        rows = self.weights.multinomial(count, replacement=True, generator=generator)
        views, thumbnails = [self._view(row, generator) for row in rows.tolist()], []
        for view in views:
            pixels = interpolate(view.targets["thumbnail"], view.locate(self.grid * self.block) / self.block)
            thumbnails.append(view.distortion.tint(pixels.permute(2, 0, 1) / white_level(view.targets["pixels"].dtype)))
        return Views(views, torch.stack(thumbnails), self.present[rows])

    def _view(self, row: int, generator: Generator) -> View:
        distortion = Distortion.draw(self.task, self.mean, generator)
        with reading_back(self.files[row]):
            view = View(safetensors.torch.load_file(self.files[row]), distortion, torch.zeros(2))
        evidence = view.targets["evidence"].float()
        own = evidence[self.present[row].bool()].amax(dim=0)
        if own.max() <= NEVER + 1:  # With no subject, half show what is most like one, and half any place.
            own = evidence.amax(dim=0) * torch.randint(2, (), generator=generator)
        cell = int((own.flatten() / TEMPERATURE).softmax(dim=0).multinomial(1, generator=generator))
        subject = torch.tensor(divmod(cell, own.shape[1])[::-1]) * CELL + 0.5
        # The view is put anywhere on the image, and then moved as far as it takes to show the subject.
        half = torch.tensor(self.grid.shape[1::-1]) * self.block / 2
        reach = torch.maximum(self.task.shift * 2 * half, view.image_size / 2 - half)
        jitter = (torch.rand(2, generator=generator) * 2 - 1) * reach
        room = (half - CELL).relu()
        place = (torch.linalg.solve(distortion.matrix, subject - view.image_size / 2) + jitter).clamp(-room, room)
        return view._replace(origin=subject - distortion.matrix @ (half + place))
