"""The given fixations of pretraining (the thesis, section 5.3.1): four that cross the digit, or four that miss it."""

import torch
from torch import Generator, Tensor

from fixcore.training.data.batch import Scenes
from fixcore.training.data.mnist import SIDE

LENGTH = 4

# Offsets from the digit's centre, in sides of a fixation. Lines and diagonals come both ways, so the square is
# here twice, and the three kinds are equally likely.
_LINE = (-0.75, -0.25, 0.25, 0.75)
_SQUARE = [(-0.5, -0.5), (0.5, -0.5), (-0.5, 0.5), (0.5, 0.5)]
SHAPES = torch.tensor(
    [*([(d * x, d * y) for d in _LINE] for x, y in ((1, 0), (0, 1), (1, 1), (1, -1))), _SQUARE, _SQUARE]
)


def crossing(scenes: Scenes, size: int, generator: Generator) -> Tensor:
    """(B, 4, 2) centres on a line, a diagonal or a square over each digit, in a shuffled order."""
    count, device = len(scenes.labels), generator.device
    shapes = SHAPES.to(device)[torch.randint(len(SHAPES), (count,), generator=generator, device=device)]
    order = torch.rand(count, LENGTH, 1, generator=generator, device=device).argsort(dim=1)
    return scenes.targets[:, None] + size * shapes.take_along_dim(order, dim=1)


def missing(scenes: Scenes, size: int, generator: Generator) -> Tensor:
    """(B, 4, 2) centres, uniform over the places in the image where a window does not touch the digit's box."""
    # A recipe's canvas leaves a third of the places free or more, so 128 tries all but surely find four.
    tries = torch.rand(len(scenes.labels), 128, 2, generator=generator, device=generator.device)
    tries *= scenes.image_size
    free = (tries - scenes.targets[:, None]).abs().amax(dim=2) >= (SIDE + size) / 2
    return tries.take_along_dim(free.float().topk(LENGTH).indices[..., None], dim=1)
