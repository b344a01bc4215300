"""Learning where to look, and when to stop, from the rewards alone: A2C, PPO and REINFORCE."""

from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from fixcore.nn import Model, Outputs, rollout
from fixcore.stopping import StopRule
from fixcore.training import losses
from fixcore.training.data.batch import Batch
from fixcore.training.papers.distributions import Explorer, explorer_at
from fixcore.training.recipe import Policy
from fixcore.training.rewards import Play, compute_rewards
from fixcore.training.task import StepContext, StepOutput


def actor_critic(model: Model, batch: Batch, context: StepContext) -> Iterator[StepOutput]:
    """Equation 11 of the thesis, for each of the context's passes."""
    policy = context.recipe.policy
    explorer = partial(explorer_at, model.config, policy, progress=context.progress, epoch=context.epoch)
    play, samples = explore(model, explorer(batch.image_size), batch, context)
    rewards, decided = decisions(play, compute_rewards(context.recipe.rewards, play))
    rising = play.seen * play.seen.cumsum(dim=1).square()
    counted = {"every": play.seen, "last": play.answered, "rising": rising}[policy.classify]

    for number in range(context.passes):
        outputs, log_probs, hidden = _replay(model, explorer(batch.image_size[..., None, :]), play, samples)
        values = baselines(model, policy, hidden)
        if not number:  # PPO's later passes keep the targets and the policy that played.
            trace = 0 if policy.target == "one_step" else policy.trace
            targets = losses.traced_returns(rewards, values * decided, policy.discount, trace)
            advantages, played = (targets - values).detach()[decided], log_probs.detach()

        metrics = play.metrics() | {"reward": rewards.sum(dim=1).mean()}
        if policy.algorithm == "ppo":
            ratios = (log_probs - played)[decided].clamp(max=20).exp()  # The limit only keeps it finite.
            actor = policy.weight * losses.ppo(ratios, advantages, policy.clip)
            clipped = ((ratios - 1).abs() > policy.clip).float().mean()
            metrics |= {"kl": (played - log_probs)[decided].mean(), "clipped": clipped}
        else:
            actor = actor_loss(policy, log_probs[decided], advantages, len(decided))
        terms = {
            "classification": losses.classification(outputs.logits, batch.labels, counted),
            "actor": actor,
            "critic": F.mse_loss(values[decided], targets[decided]),
        }
        if policy.fence:
            terms["fence"] = policy.fence * losses.out_of_bounds_loss(outputs.next_centers, batch.image_size)
        yield StepOutput("actor_critic", terms, metrics)


def baselines(model: Model, policy: Policy, hidden: Tensor) -> Tensor:
    """(B, T): the critic's values. For a constant baseline it sees nothing, and so learns one number."""
    if policy.baseline == "constant":
        hidden = torch.zeros_like(hidden)
    return model.value_head(hidden.detach() if policy.detach_critic else hidden).squeeze(-1).float()


def actor_loss(policy: Policy, log_probs: Tensor, advantages: Tensor, episodes: int) -> Tensor:
    if policy.algorithm == "reinforce":
        return policy.weight * losses.reinforce(log_probs, advantages, episodes)
    return policy.weight * losses.a2c(log_probs, advantages)


@torch.no_grad()
def explore(model: Model, explorer: Explorer, batch: Batch, context: StepContext) -> tuple[Play, Tensor]:
    """Play with sampled moves and stops. The samples are (B, T, ...), with a start token's in front."""
    starts, samples, odds = batch.starts, [], []

    def steer(step: Outputs) -> Tensor:
        samples.append(explorer.draw(step, context.generator))
        odds.append(step.stops)
        return explorer.center(step, samples[-1])

    if model.config.start_token:
        starts = model.clamp_centers(steer(model.opening(len(starts), batch.image_size)), batch.image_size)
    path = rollout(model, batch.images, starts, StopRule(context.fixations), steer=steer)
    # A stop changes nothing before it, so stops can be drawn afterwards.
    chances = torch.stack(odds[-context.fixations :], dim=1).sigmoid().nan_to_num()
    stops = chances.bernoulli(generator=context.generator).bool()
    return Play(model.config, batch, path, stops), torch.stack(samples, dim=1)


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
