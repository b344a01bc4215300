"""Learning Catch from its one reward. The class head chooses the paddle's move."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from fixcore.catch import Catch
from fixcore.errors import UsageError
from fixcore.nn import Model, Outputs, Trajectory, rollout
from fixcore.stopping import StopRule
from fixcore.training import losses
from fixcore.training.data.loader import RandomBatches
from fixcore.training.papers.distributions import explorer_at
from fixcore.training.papers.policy_gradient import actor_loss, baselines
from fixcore.training.recipe import Recipe
from fixcore.training.task import PLAYS_A_STEP, Metrics, StepContext, StepOutput, Task, check_batch, refuse_digit_keys

TEST_GAMES, TEST_SEED = 10_000, 0
HELD_OUT_GAMES, HELD_OUT_SEED = 2000, 1


class CatchTask(Task):
    examples = 100_000

    def __init__(self, recipe: Recipe, data: object, device: torch.device) -> None:
        super().__init__(recipe, data, device)
        model, self.side = recipe.model, recipe.task.canvas
        refuse_digit_keys(recipe)
        check_batch(recipe, self.side**3)  # The shortest games are played `side` times as often.
        if len(model.classes) != 3 or model.channels != 1 or model.cache_length < self.side - 1:
            raise UsageError("Catch needs 3 model.classes, 1 channel, and a cache_length that holds a game")
        if model.has_overview or model.stop_head or model.start_token or recipe.policy.algorithm == "ppo":
            raise UsageError("Catch trains with no overview, stop head, start token or PPO")
        self.batches = RandomBatches(_draw_games, recipe.batch_size, device)

    def updates(self, batch: tuple[int, int], context: StepContext) -> Iterator[StepOutput]:
        """The warm-up has the same reward, in games that grow from two frames to their whole length."""
        model, policy, generator, short = self.model, self.recipe.policy, context.generator, context.stage == "warmup"
        frames = 2 + int((self.side - 3) * context.progress**1.5) if short else self.side - 1
        whole_games, seed = batch
        count = whole_games * (self.side - 1) // frames  # Every step plays as many frames.
        game = Catch(count, seed, self.side, row=self.side - 1 - frames)
        size = torch.full((2,), float(self.side), device=self.device)
        explorer, gazes, moves = explorer_at(model.config, policy, size, context.share, context.epoch), [], []

        def choose(step: Outputs) -> tuple[Tensor, Tensor]:
            gazes.append(explorer.draw(step, generator))
            moves.append(torch.multinomial(step.logits.nan_to_num().softmax(dim=1), 1, generator=generator))
            return moves[-1][:, 0], explorer.center(step, gazes[-1])

        path = play(model, game, choose)
        outputs = model(path.glimpses, path.centers, size)
        log_probs = outputs.logits.log_softmax(dim=2).gather(2, torch.stack(moves, dim=1))[..., 0]
        looks = explorer.log_prob(outputs, torch.stack(gazes, dim=1))
        log_probs = log_probs + F.pad(looks[:, :-1], (0, 1))  # The last gaze sees nothing.
        caught = torch.from_numpy(game.caught).to(self.device, torch.float32)
        values = baselines(model, policy, outputs.hidden)
        returns = losses.traced_returns(F.pad(caught[:, None], (frames - 1, 0)), values, policy.discount, policy.trace)
        terms = {
            "actor": actor_loss(policy, log_probs, (returns - values).detach(), count),
            "critic": F.mse_loss(values, returns),
            "entropy": -policy.entropy * losses.entropy(outputs.logits),
            "fence": policy.fence * losses.out_of_bounds_loss(outputs.next_centers, size),
        }
        yield StepOutput("short_games" if short else "actor_critic", terms, {"accuracy": caught.mean()})

    def validate(self, model: Model) -> dict[str, float]:
        return {"held_out_accuracy": self._caught(model, HELD_OUT_GAMES, HELD_OUT_SEED)}

    def other_work(self, share: float) -> float:
        games = TEST_GAMES + (1 + (1 - share) * self.validations) * HELD_OUT_GAMES
        return games / PLAYS_A_STEP / self.recipe.batch_size

    def finish(self, model: Model, steps: int) -> tuple[Model, Metrics]:
        model.config = replace(model.config, seen_widths=(self.side,) * 2, seen_heights=(self.side,) * 2)
        held_out, test = self._caught(model, HELD_OUT_GAMES, HELD_OUT_SEED), self._caught(model, TEST_GAMES, TEST_SEED)
        frames = steps * self.recipe.batch_size * (self.side - 1)
        return model, {"held_out": {"caught": held_out}, "test": {"caught": test}, "frames": frames}

    def _caught(self, model: Model, games: int, seed: int) -> float:
        game = Catch(games, seed, self.side)
        play(model, game, lambda step: (step.logits.argmax(dim=1), step.next_centers))
        return float(game.caught.mean())


def play(model: Model, game: Catch, choose: Callable[[Outputs], tuple[Tensor, Tensor]]) -> Trajectory:
    """Play to the end. `choose` gives the paddle's moves and the next gaze, and the frames change under the rollout."""
    frames = torch.from_numpy(game.frames)[:, None].to(model.device, copy=True)

    def steer(step: Outputs) -> Tensor:
        moves, gaze = choose(step)
        game.step(moves.cpu().numpy())
        frames.copy_(torch.from_numpy(game.frames)[:, None])
        return gaze

    start = torch.full((len(frames), 2), torch.nan, device=frames.device)
    return rollout(model, frames, start, StopRule(game.side - 1 - game.row), steer=steer)


def _draw_games(count: int, generator: Generator) -> tuple[int, int]:
    """Their number and their seed, which is never that of a fixed set."""
    return count, 2 + int(torch.randint(2**62, (), generator=generator, device=generator.device))
