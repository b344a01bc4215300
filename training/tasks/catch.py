"""Learning Catch from its one reward. The class head chooses the paddle's move."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fixcore.catch import Catch
from fixcore.nn import Model, Outputs, Trajectory, rollout
from fixcore.stopping import StopRule
from fixcore.training import losses
from fixcore.training.distributions import explorer_at
from fixcore.training.objectives.policy_gradient import StepOutput, actor_loss, baselines
from fixcore.training.recipe import Recipe
from fixcore.training.tasks.base import Course, Moment

TEST_GAMES, TEST_SEED = 10_000, 0
HELD_OUT_GAMES, HELD_OUT_SEED = 2000, 1


class Catching(Course):
    examples, keeps_best = 100_000, False

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.side = recipe, recipe.task.canvas

    def teach(self, model: Model, moment: Moment) -> tuple[str, Iterator[StepOutput]]:
        """The warm-up has the same reward, in games that grow from two frames to their whole length."""
        if moment.share >= (share := self.recipe.warmup.share):
            return "actor_critic", self._lessons(model, moment, self.side - 1)
        return "short_games", self._lessons(model, moment, 2 + int((self.side - 3) * (moment.share / share) ** 1.5))

    def validate(self, model: Model) -> dict[str, float]:
        return {"held_out_accuracy": self._caught(model, HELD_OUT_GAMES, HELD_OUT_SEED)}

    def seconds_to_finish(self, model: Model) -> float:
        began = time.monotonic()
        self._caught(model, 200, HELD_OUT_SEED)
        return 2 + 1.25 * (time.monotonic() - began) * (TEST_GAMES + HELD_OUT_GAMES) / 200

    def finish(self, model: Model) -> dict[str, Any]:
        model.config = replace(model.config, seen_widths=(self.side,) * 2, seen_heights=(self.side,) * 2)
        held_out, test = self._caught(model, HELD_OUT_GAMES, HELD_OUT_SEED), self._caught(model, TEST_GAMES, TEST_SEED)
        return {"held_out": {"caught": held_out}, "test": {"caught": test}}

    def _lessons(self, model: Model, moment: Moment, frames: int) -> Iterator[StepOutput]:
        policy, generator, device = self.recipe.policy, moment.generator, moment.generator.device
        count = moment.count * (self.side - 1) // frames  # Every step plays as many frames.
        seed = 2 + int(torch.randint(2**62, (), generator=generator, device=device))  # Never that of a fixed set.
        game = Catch(count, seed, self.side, row=self.side - 1 - frames)
        size = torch.full((2,), float(self.side), device=device)
        explorer, gazes, moves = explorer_at(model.config, policy, size, moment.share, moment.epoch), [], []

        def choose(step: Outputs) -> tuple[Tensor, Tensor]:
            gazes.append(explorer.draw(step, generator))
            moves.append(torch.multinomial(step.logits.nan_to_num().softmax(dim=1), 1, generator=generator))
            return moves[-1][:, 0], explorer.center(step, gazes[-1])

        path = play(model, game, choose)
        outputs = model(path.glimpses, path.centers, size)
        log_probs = outputs.logits.log_softmax(dim=2).gather(2, torch.stack(moves, dim=1))[..., 0]
        looks = explorer.log_prob(outputs, torch.stack(gazes, dim=1))
        log_probs = log_probs + F.pad(looks[:, :-1], (0, 1))  # The last gaze sees nothing.
        caught = torch.from_numpy(game.caught).to(device, torch.float32)
        values = baselines(model, policy, outputs.hidden)
        returns = losses.traced_returns(F.pad(caught[:, None], (frames - 1, 0)), values, policy.discount, policy.trace)
        terms = {
            "actor": policy.weight * actor_loss(policy, log_probs, (returns - values).detach(), count),
            "critic": F.mse_loss(values, returns),
            "entropy": -policy.entropy * losses.entropy(outputs.logits),
            "fence": policy.fence * losses.out_of_bounds_loss(outputs.next_centers, size),
        }
        yield StepOutput(terms, {"accuracy": caught.mean()})

    def _caught(self, model: Model, games: int, seed: int) -> float:
        game = Catch(games, seed, self.side)
        play(model, game, lambda step: (step.logits.argmax(dim=1), step.next_centers))
        return float(game.caught.mean())


def play(model: Model, game: Catch, choose: Callable[[Outputs], tuple[Tensor, Tensor]]) -> Trajectory:
    """Play to the end. `choose` gives the paddle's moves and the next gaze, and the frames change under the rollout."""
    frames = torch.from_numpy(game.frames)[:, None].to(next(model.parameters()).device, copy=True)

    def steer(step: Outputs) -> Tensor:
        moves, gaze = choose(step)
        game.step(moves.cpu().numpy())
        frames.copy_(torch.from_numpy(game.frames)[:, None])
        return gaze

    start = torch.full((len(frames), 2), torch.nan, device=frames.device)
    return rollout(model, frames, start, StopRule(game.side - 1 - game.row), steer=steer)
