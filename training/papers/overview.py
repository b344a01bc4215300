"""Training an overview's map. Its places owe nothing to the glimpses, so all are drawn before any look."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fixcore.config import BUDGET, Config
from fixcore.nn import Model, Trajectory
from fixcore.nn.glimpse import look, overview_map
from fixcore.nn.overview import visit
from fixcore.training import losses
from fixcore.training.data.batch import Batch
from fixcore.training.papers.policy_gradient import actor_loss
from fixcore.training.papers.supervised import guide_points, scatter
from fixcore.training.rewards import Play, compute_rewards
from fixcore.training.task import StepContext, StepOutput

SHARPNESS = 4.0  # The focal loss keeps scores close together, and thousands of cells compete.


def map_warmup(model: Model, batch: Batch, context: StepContext) -> StepOutput:
    """Learn to mark the targets on the map, and to read them. In a falling share of images they are visited first."""
    config, targets = model.config, guide_points(model, batch, context, context.fixations)
    places, anchors, _ = overview_map(model, batch.images)
    # For each cell: how far its nearest target is, in cells, and where.
    distances, nearest = (anchors[:, :, None] - targets[:, None]).abs().amax(dim=3).nan_to_num(torch.inf).min(dim=2)
    distances, wanted = distances / config.cell_side, targets.take_along_dim(nearest[..., None], dim=1)
    marked = (distances <= 0.75) & places[..., 2].isfinite()
    empty = (distances > 1.5) & places[..., 2].isfinite() & ~targets.isnan().all(dim=(1, 2))[:, None]

    helped = context.rand(len(places), 1) >= 2 * context.progress
    given = torch.cat([wanted, torch.full_like(wanted[..., :1], 100)], dim=2)
    points, _ = draw_places(torch.where((marked & helped)[..., None], given, places.detach()), config, context)
    logits, play = replay(model, batch, scatter(points, context))

    counted = None
    if context.recipe.warmup.guide == "position":  # To be right before meeting a target, it must learn images by heart.
        met = ((play.path.centers[:, :, None] - targets[:, None]).abs().amax(dim=3) < config.window / 2).any(dim=2)
        counted = ((met.cumsum(dim=1) > 0) | ~targets.isfinite().any(dim=(1, 2))[:, None]) + 1e-6

    # The focal loss of Lin et al., 2017, under which the many easy cells count for nothing.
    errors = torch.cat([-places[..., 2][marked], places[..., 2][empty]])
    misses = (places[..., :2][marked] - wanted[marked]) / config.cell_side
    count = marked.sum().clamp(min=1)
    terms = {
        "classification": losses.classification(logits, batch.labels, counted),
        "map": (errors.sigmoid().square() * F.softplus(errors)).sum() / count,
        "guidance": F.smooth_l1_loss(misses, torch.zeros_like(misses), reduction="sum", beta=0.1) / count,
    }
    return StepOutput("map_warmup", terms, play.metrics())


def map_policy(model: Model, batch: Batch, context: StepContext) -> StepOutput:
    """Learn the map from the rewards alone. The first choice is paid what it lifts the true class above chance."""
    config, policy = model.config, context.recipe.policy
    points, log_probs = draw_places(overview_map(model, batch.images).places, config, context)
    noise = policy.noise_at(context.progress)
    samples = points.detach() + noise * context.randn(*points.shape)
    log_probs = log_probs - ((samples - points) / noise).square().sum(dim=2) / 2
    logits, play = replay(model, batch, samples)

    paid = compute_rewards(context.recipe.rewards, play)
    first = losses.true_probability(play.path.beliefs, batch.labels)[:, :1] - 1 / len(config.classes)
    rewards = torch.cat([first, paid[:, :-1]], dim=1)
    rewards[:, -1] += paid[:, -1]
    returns = losses.discounted_returns(rewards, policy.discount)
    terms = {
        "classification": losses.classification(logits, batch.labels),
        "actor": actor_loss(policy, log_probs, returns - returns.mean(dim=0), len(returns)),
    }
    return StepOutput("map_policy", terms, play.metrics() | {"reward": rewards.sum(dim=1).mean()})


def replay(model: Model, batch: Batch, points: Tensor) -> tuple[Tensor, Play]:
    """The (B, T, classes) logits of fixations that are aimed at (B, T, 2) points, and those episodes."""
    centers = model.clamp_centers(points, batch.image_size[..., None, :])
    glimpses = look(model, batch.images, centers)
    logits = model(glimpses, centers, batch.image_size).logits
    beliefs, steps = (
        model.beliefs(logits.detach()),
        points.new_full(points.shape[:1], points.shape[1], dtype=torch.int64),
    )
    path = Trajectory(
        glimpses, centers, points.roll(-1, dims=1), beliefs, steps, torch.full_like(steps, BUDGET), batch.image_size
    )
    return logits, Play.to_the_end(model.config, batch, path)


def draw_places(places: Tensor, config: Config, context: StepContext) -> tuple[Tensor, Tensor]:
    """(B, T, 2) points, each drawn by the softmax of the scores that earlier visits leave, and their log-odds."""
    points, log_probs = [], []
    for _ in range(context.fixations):
        each = (SHARPNESS * places[..., 2]).log_softmax(dim=1)
        probs = each.detach().exp().nan_to_num(1)  # The loss reports a NaN.
        cell = torch.multinomial(probs, 1, generator=context.generator)
        points.append(places.gather(1, cell[..., None].expand(-1, 1, 2))[:, 0])
        log_probs.append(each.gather(1, cell)[:, 0])
        places = visit(places, points[-1].detach(), config)
    return torch.stack(points, dim=1), torch.stack(log_probs, dim=1)
