"""The supervised stages: the thesis's pretraining on given fixations, and a warm-up that leads to the subject."""

import torch
from torch import Tensor

from fixcore.nn import Model, Outputs, rollout
from fixcore.nn.glimpse import look
from fixcore.stopping import StopRule
from fixcore.training import losses
from fixcore.training.data.batch import Batch
from fixcore.training.papers.mnist import SIDE
from fixcore.training.papers.saliency import contrast_peaks
from fixcore.training.rewards import Play
from fixcore.training.task import StepContext, StepOutput

LENGTH = 4

# Offsets from the digit's centre, in sides of a fixation. Lines and diagonals come both ways, so the square is
# here twice, and the three kinds are equally likely.
_LINE = (-0.75, -0.25, 0.25, 0.75)
_SQUARE = [(-0.5, -0.5), (0.5, -0.5), (-0.5, 0.5), (0.5, 0.5)]
SHAPES = torch.tensor(
    [*([(d * x, d * y) for d in _LINE] for x, y in ((1, 0), (0, 1), (1, 1), (1, -1))), _SQUARE, _SQUARE]
)


def pretraining(model: Model, batch: Batch, context: StepContext) -> StepOutput:
    """Equation 3: read the digit from four fixations that cross it, and know nothing after four that miss it."""
    config = model.config

    def last_logits(centers: Tensor) -> Tensor:
        return model(look(model, batch.images, centers), centers, batch.image_size).logits[:, -1]

    good = last_logits(crossing(batch, config.size, context))
    bad = last_logits(missing(batch, config.size << config.scales - 1, context))
    terms = {
        "classification": losses.classification(good[:, None], batch.labels),
        "entropy": -context.recipe.pretraining.entropy * losses.entropy(bad),
    }
    accuracy, confidence = (good.argmax(dim=1) == batch.labels).float().mean(), bad.softmax(dim=1).amax(dim=1).mean()
    return StepOutput("pretraining", terms, {"accuracy": accuracy, "confidence_on_misses": confidence})


def warmup(model: Model, batch: Batch, context: StepContext) -> StepOutput:
    """Learn to aim at the subject, and to read it. A falling share of the fixations is placed on it."""
    targets = guide_points(model, batch, context, 1)[:, 0]
    if not targets.isfinite().all():
        targets = torch.where(targets.isfinite(), targets, contrast_peaks(model, batch.images, 1)[:, 0])

    def steer(step: Outputs) -> Tensor:
        placed = context.rand(len(targets), 1) >= context.progress
        return scatter(torch.where(placed, targets, step.next_centers), context)

    path = rollout(model, batch.images, batch.starts, StopRule(context.fixations), steer=steer)
    outputs = model(path.glimpses, path.centers, path.image_size)
    terms = {
        "classification": losses.classification(outputs.logits, batch.labels),
        "guidance": losses.guidance(outputs.next_centers, targets, unit=model.config.size),
    }
    return StepOutput("warmup", terms, Play.to_the_end(model.config, batch, path).metrics())


def guide_points(model: Model, batch: Batch, context: StepContext, count: int) -> Tensor:
    """(B, K, 2): where a warm-up leads. Those are the batch's targets, or `count` peaks of contrast."""
    if context.recipe.warmup.guide == "position":
        return batch.targets.view(len(batch.labels), -1, 2)
    return contrast_peaks(model, batch.images, count)


def scatter(centers: Tensor, context: StepContext) -> Tensor:
    return centers + context.recipe.warmup.scatter * context.randn(*centers.shape)


def crossing(batch: Batch, size: int, context: StepContext) -> Tensor:
    """(B, 4, 2) centres on a line, a diagonal or a square over each digit, in a shuffled order (section 5.3.1)."""
    count, device = len(batch.labels), context.generator.device
    shapes = SHAPES.to(device)[torch.randint(len(SHAPES), (count,), generator=context.generator, device=device)]
    return batch.targets[:, None] + size * shapes.take_along_dim(context.rand(count, LENGTH, 1).argsort(dim=1), dim=1)


def missing(batch: Batch, size: int, context: StepContext) -> Tensor:
    """(B, 4, 2) centres, uniform over the places in the image where a window does not touch the digit's box."""
    # A recipe's canvas leaves a third of the places free or more, so 128 tries all but surely find four.
    tries = context.rand(len(batch.labels), 128, 2) * batch.image_size
    free = (tries - batch.targets[:, None]).abs().amax(dim=2) >= (SIDE + size) / 2
    return tries.take_along_dim(free.float().topk(LENGTH).indices[..., None], dim=1)
