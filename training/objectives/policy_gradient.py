"""The stages of training. Each plays a batch of scenes, and yields a lesson for each update to make from it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from fixcore.kernels import crop
from fixcore.nn import Model, Outputs, rollout
from fixcore.stopping import StopRule
from fixcore.training import losses
from fixcore.training.data.batch import Scenes
from fixcore.training.distributions import Explorer, explorer_at
from fixcore.training.objectives import supervised as trajectories
from fixcore.training.recipe import Policy, Recipe
from fixcore.training.rewards import Play, compute_rewards
from fixcore.training.saliency import contrast_peaks


class Round(NamedTuple):
    """What a stage is given for one batch."""

    scenes: Scenes
    fixations: int
    progress: float  # Through the stage, from 0 to 1.
    epoch: int  # Of the run.
    generator: Generator


class StepOutput(NamedTuple):
    terms: dict[str, Tensor]  # They add up to the loss.
    metrics: dict[str, Tensor]


Stage = Callable[[Model, Recipe, Round], Iterator[StepOutput]]


def stage_at(recipe: Recipe, progress: float) -> tuple[Stage, float]:
    """The stage at this share of the run, and the share of that stage that is done."""
    begin = 0.0
    for stage, share in ((pretraining, recipe.pretraining.share), (warmup, recipe.warmup.share)):
        if progress < begin + share:
            return stage, (progress - begin) / share
        begin += share
    return actor_critic, (progress - begin) / (1 - begin)


def pretraining(model: Model, recipe: Recipe, turn: Round) -> Iterator[StepOutput]:
    """Equation 3: read the digit from fixations that cross it, and know nothing after ones that miss it."""
    scenes, config = turn.scenes, model.config

    def last_logits(centers: Tensor) -> Tensor:
        return model(crop(scenes.images, centers, config.size, config.scales), centers, scenes.image_size).logits[:, -1]

    good = last_logits(trajectories.crossing(scenes, config.size, turn.generator))
    bad = last_logits(trajectories.missing(scenes, config.size << config.scales - 1, turn.generator))
    terms = {
        "classification": losses.classification(good[:, None], scenes.labels),
        "entropy": -recipe.pretraining.entropy * losses.entropy(bad),
    }
    accuracy = (good.argmax(dim=1) == scenes.labels).float().mean()
    yield StepOutput(terms, {"accuracy": accuracy, "confidence_on_misses": bad.softmax(dim=1).amax(dim=1).mean()})


def warmup(model: Model, recipe: Recipe, turn: Round) -> Iterator[StepOutput]:
    """Learn to aim at the subject, and to read it. A falling share of the fixations is placed on it."""
    scenes, generator = turn.scenes, turn.generator
    targets = torch.full_like(scenes.starts, torch.nan)
    if recipe.warmup.guide == "position":
        targets = scenes.targets.view(len(targets), -1, 2)[:, 0]
    if not targets.isfinite().all():
        targets = torch.where(targets.isfinite(), targets, contrast_peaks(model, scenes.images, 1)[:, 0])

    def steer(step: Outputs) -> Tensor:
        placed = torch.rand(len(step.next_centers), 1, generator=generator, device=generator.device) >= turn.progress
        scatter = torch.randn(step.next_centers.shape, generator=generator, device=generator.device)
        return torch.where(placed, targets, step.next_centers) + recipe.warmup.scatter * scatter

    path = rollout(model, scenes.images, scenes.starts, StopRule(turn.fixations), steer=steer)
    outputs = model(path.glimpses, path.centers, path.image_size)
    terms = {
        "classification": losses.classification(outputs.logits, scenes.labels),
        "guidance": losses.guidance(outputs.next_centers, targets, unit=model.config.size),
    }
    yield StepOutput(
        terms, _metrics(Play(model.config, scenes, path, torch.zeros_like(outputs.stops, dtype=torch.bool)))
    )


def actor_critic(model: Model, recipe: Recipe, turn: Round) -> Iterator[StepOutput]:
    """Equation 11: learn where to look, and when to stop, from the rewards alone."""
    config, policy, scenes = model.config, recipe.policy, turn.scenes
    play, samples = explore(model, explorer_at(config, policy, scenes.image_size, turn.progress, turn.epoch), turn)
    explorer = explorer_at(config, policy, scenes.image_size[..., None, :], turn.progress, turn.epoch)  # For all steps.
    rewards, decided = decisions(play, compute_rewards(recipe.rewards, play))
    metrics = _metrics(play) | {"reward": rewards.sum(dim=1).mean()}

    for update in range(policy.passes if policy.algorithm == "ppo" else 1):
        outputs, log_probs, hidden = _replay(model, explorer, play, samples)
        values = baselines(model, policy, hidden)
        if update == 0:  # PPO's later passes keep the targets and the policy that played.
            if policy.target == "one_step":
                targets = losses.one_step_targets(rewards, values, decided, policy.discount)
            else:
                targets = losses.traced_returns(rewards, values * decided, policy.discount, policy.trace)
            advantages, played = (targets - values).detach()[decided], log_probs.detach()

        if policy.algorithm == "ppo":
            ratios = (log_probs - played)[decided].clamp(max=20).exp()  # The limit only keeps it finite.
            actor = losses.ppo(ratios, advantages, policy.clip)
            clipped = ((ratios - 1).abs() > policy.clip).float().mean()
            metrics = metrics | {"kl": (played - log_probs)[decided].mean(), "clipped": clipped}
        else:
            actor = actor_loss(policy, log_probs[decided], advantages, len(decided))
        rising = play.seen * play.seen.cumsum(dim=1).square()
        counted = {"every": play.seen, "last": play.answered, "rising": rising}[policy.classify]
        terms = {
            "classification": losses.classification(outputs.logits, scenes.labels, counted),
            "actor": policy.weight * actor,
            "critic": F.mse_loss(values[decided], targets[decided]),
        }
        if policy.fence:
            terms["fence"] = policy.fence * losses.out_of_bounds_loss(outputs.next_centers, scenes.image_size)
        yield StepOutput(terms, metrics)


def baselines(model: Model, policy: Policy, hidden: Tensor) -> Tensor:
    """(B, T): the critic's values. For a constant baseline it sees nothing, and so learns one number."""
    if policy.baseline == "constant":
        hidden = torch.zeros_like(hidden)
    return model.value_head(hidden.detach() if policy.detach_critic else hidden).squeeze(-1).float()


def actor_loss(policy: Policy, log_probs: Tensor, advantages: Tensor, episodes: int) -> Tensor:
    if policy.algorithm == "reinforce":
        return losses.reinforce(log_probs, advantages, episodes)
    return losses.a2c(log_probs, advantages)


@torch.no_grad()
def explore(model: Model, explorer: Explorer, turn: Round) -> tuple[Play, Tensor]:
    """Play with sampled moves and stops. The samples are (B, T, ...), with a start token's in front."""
    scenes, samples, odds = turn.scenes, [], []

    def steer(step: Outputs) -> Tensor:
        samples.append(explorer.draw(step, turn.generator))
        odds.append(step.stops)
        return explorer.center(step, samples[-1])

    starts = scenes.starts
    if model.config.start_token:
        starts = model.clamp_centers(steer(model.opening(len(starts), scenes.image_size)), scenes.image_size)
    path = rollout(model, scenes.images, starts, StopRule(turn.fixations), steer=steer)
    # A stop changes nothing before it, so stops can be drawn afterwards.
    stops = (
        torch.stack(odds[-turn.fixations :], dim=1).sigmoid().nan_to_num().bernoulli(generator=turn.generator).bool()
    )
    return Play(model.config, scenes, path, stops), torch.stack(samples, dim=1)


def decisions(play: Play, rewards: Tensor) -> tuple[Tensor, Tensor]:
    """What each step's decision earned, and whether there was one. A start token's step goes in front."""
    decided = play.seen
    if not play.config.stop_head:  # Nothing is left to decide at the last fixation: it pays the move that led there.
        decided, rewards = play.moved, rewards.clone()
        rewards[:, -2] += rewards[:, -1]
    front = (int(play.config.start_token), 0)
    return F.pad(rewards * decided, front), F.pad(decided, front, value=True)


def _replay(model: Model, explorer: Explorer, play: Play, samples: Tensor) -> tuple[Outputs, Tensor, Tensor]:
    """The outputs again, with gradients. Then each decision's log-probability and hidden state."""
    path, config = play.path, model.config
    outputs = model(path.glimpses, path.centers, path.image_size)
    log_probs, hidden = explorer.log_prob(outputs, samples[:, config.start_token :]) * play.moved, outputs.hidden
    if config.stop_head:
        log_probs = log_probs + F.logsigmoid(torch.where(play.stops, outputs.stops, -outputs.stops))
    if config.start_token:
        opening = model.opening(len(samples), path.image_size)
        opening = Outputs(*(tensor[:, None] for tensor in opening))
        log_probs = torch.cat([explorer.log_prob(opening, samples[:, :1]), log_probs], dim=1)
        hidden = torch.cat([opening.hidden, hidden], dim=1)
    return outputs, log_probs, hidden


def _metrics(play: Play) -> dict[str, Tensor]:
    path = play.path
    off_image = ((path.actions < 0) | (path.actions > path.image_size[..., None, :])).any(dim=2)
    return {
        "accuracy": (path.beliefs[play.answered].argmax(dim=1) == play.scenes.labels).float().mean(),
        "fixations": play.seen.sum(dim=1).float().mean(),
        "off_image": (off_image & play.moved).sum() / play.moved.sum().clamp(min=1),
    }
