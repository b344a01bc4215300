"""The stages for a model with an overview. Its places owe nothing to the glimpses, so all are drawn before any look."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from fixcore.config import BUDGET
from fixcore.nn import Model, Trajectory
from fixcore.nn.glimpse import look, survey, survey_with_anchors
from fixcore.nn.overview import visit
from fixcore.training import losses
from fixcore.training.objectives.policy_gradient import Round, StepOutput, actor_loss
from fixcore.training.recipe import Recipe
from fixcore.training.rewards import Play, compute_rewards
from fixcore.training.saliency import contrast_peaks

SHARPNESS = 4.0  # The focal loss keeps scores close together, and thousands of cells compete.


def map_warmup(model: Model, recipe: Recipe, turn: Round) -> Iterator[StepOutput]:
    """Learn to mark the targets on the map, and to read them. In a falling share of scenes they are visited first."""
    scenes, generator, config = turn.scenes, turn.generator, model.config
    places, anchors = survey_with_anchors(model, scenes.images)
    if recipe.warmup.guide == "position":
        targets = scenes.targets.view(len(places), -1, 2)
    else:
        targets = contrast_peaks(model, scenes.images, turn.fixations)
    # For each cell: how far its nearest target is, in cells, and where.
    distances, nearest = (anchors[:, :, None] - targets[:, None]).abs().amax(dim=3).nan_to_num(torch.inf).min(dim=2)
    distances, wanted = distances / config.cell_side, targets.take_along_dim(nearest[..., None], dim=1)
    marked = (distances <= 0.75) & places[..., 2].isfinite()
    empty = (distances > 1.5) & places[..., 2].isfinite() & ~targets.isnan().all(dim=(1, 2))[:, None]

    helped = torch.rand(len(places), 1, generator=generator, device=generator.device) >= 2 * turn.progress
    given = torch.cat([wanted, torch.full_like(wanted[..., :1], 100)], dim=2)
    points, _ = _draw(torch.where((marked & helped)[..., None], given, places.detach()), config.size, turn)
    centers = model.clamp_centers(
        points + recipe.warmup.scatter * _normal(points, generator), scenes.image_size[..., None, :]
    )
    logits = model(look(model, scenes.images, centers), centers, scenes.image_size).logits

    counted = None
    if recipe.warmup.guide == "position":  # To be right before meeting a target, it could only learn scenes by heart.
        met = ((centers[:, :, None] - targets[:, None]).abs().amax(dim=3) < config.size / 2).any(dim=2).cumsum(dim=1)
        counted = ((met > 0) | ~targets.isfinite().any(dim=(1, 2))[:, None]) + 1e-6

    # The focal loss of Lin et al., 2017, under which the many easy cells count for nothing.
    errors = torch.cat([-places[..., 2][marked], places[..., 2][empty]])
    misses = (places[..., :2][marked] - wanted[marked]) / config.cell_side
    count = marked.sum().clamp(min=1)
    terms = {
        "classification": losses.classification(logits, scenes.labels, counted),
        "map": (errors.sigmoid().square() * F.softplus(errors)).sum() / count,
        "guidance": F.smooth_l1_loss(misses, torch.zeros_like(misses), reduction="sum", beta=0.1) / count,
    }
    yield StepOutput(terms, {"accuracy": (logits[:, -1].argmax(dim=1) == scenes.labels).float().mean()})


def map_policy(model: Model, recipe: Recipe, turn: Round) -> Iterator[StepOutput]:
    """Learn the map from the rewards alone. The first choice is paid what it lifts the true class above chance."""
    scenes, config, policy = turn.scenes, model.config, recipe.policy
    points, log_probs = _draw(survey(model, scenes.images), config.size, turn)
    noise = policy.noise[0] + turn.progress * (policy.noise[1] - policy.noise[0])
    samples = points.detach() + noise * _normal(points, turn.generator)
    log_probs = log_probs - ((samples - points) / noise).square().sum(dim=2) / 2
    centers = model.clamp_centers(samples, scenes.image_size[..., None, :])
    glimpses = look(model, scenes.images, centers)
    logits = model(glimpses, centers, scenes.image_size).logits

    beliefs, steps = logits.detach().softmax(dim=2), torch.full_like(scenes.labels, turn.fixations)
    reasons, stops = torch.full_like(steps, BUDGET), torch.zeros_like(log_probs, dtype=torch.bool)
    path = Trajectory(glimpses, centers, samples.roll(-1, dims=1), beliefs, steps, reasons, scenes.image_size)
    paid = compute_rewards(recipe.rewards, Play(config, scenes, path, stops))
    rewards = torch.cat(
        [beliefs[:, 0].gather(1, scenes.labels[:, None]) - 1 / len(config.classes), paid[:, :-1]], dim=1
    )
    rewards[:, -1] += paid[:, -1]
    returns = losses.discounted_returns(rewards, policy.discount)
    terms = {
        "classification": losses.classification(logits, scenes.labels),
        "actor": policy.weight * actor_loss(policy, log_probs, returns - returns.mean(dim=0), len(returns)),
    }
    accuracy = (beliefs[:, -1].argmax(dim=1) == scenes.labels).float().mean()
    yield StepOutput(terms, {"accuracy": accuracy, "reward": rewards.sum(dim=1).mean()})


def _draw(places: Tensor, size: int, turn: Round) -> tuple[Tensor, Tensor]:
    """(B, T, 2) points, each drawn by the softmax of the scores that earlier visits leave, and their log-odds."""
    points, log_probs = [], []
    for _ in range(turn.fixations):
        each = (SHARPNESS * places[..., 2]).log_softmax(dim=1)
        cell = torch.multinomial(
            each.detach().exp().nan_to_num(1), 1, generator=turn.generator
        )  # The loss reports NaN.
        points.append(places.gather(1, cell[..., None].expand(-1, 1, 2))[:, 0])
        log_probs.append(each.gather(1, cell)[:, 0])
        places = visit(places, points[-1].detach(), size)
    return torch.stack(points, dim=1), torch.stack(log_probs, dim=1)


def _normal(like: Tensor, generator: Generator) -> Tensor:
    return torch.randn(like.shape, generator=generator, device=generator.device)
