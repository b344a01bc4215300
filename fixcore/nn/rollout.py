"""The loop of looking, believing and moving, for training, evaluation and the torch backend."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fixcore.config import BUDGET, CONFIDENT, POLICY
from fixcore.nn.decoders import State
from fixcore.nn.glimpse import Images, image_sizes, look, survey
from fixcore.nn.model import Model, Outputs
from fixcore.nn.overview import best_place

# Takes one step's outputs, and returns the (B, 2) centres to use in place of its aims: how training explores.
Steer = Callable[[Outputs], Tensor]


@dataclass(frozen=True)
class Trajectory:
    """A batch of episodes with a budget of T fixations. Whatever follows an episode's stop is NaN."""

    glimpses: Tensor  # (B, T, scales, C, size, size)
    centers: Tensor  # (B, T, 2)
    actions: Tensor  # (B, T, 2): the centre chosen at each step for the next, before clamping
    beliefs: Tensor  # (B, T, classes)
    steps: Tensor  # (B,) fixations made
    reasons: Tensor  # (B,) indices into STOP_REASONS
    image_size: Tensor  # (2,) or (B, 2): width and height

    def outputs(self) -> tuple[Tensor, ...]:
        """As `model.onnx` reports it: probs, steps, fixations, beliefs and stop_reason."""
        probs = self.beliefs.take_along_dim(self.steps[:, None, None] - 1, dim=1).squeeze(1)
        return probs, self.steps, self.centers, self.beliefs, self.reasons


def begin(model: Model, images: Images, start: Tensor) -> tuple[Tensor, State]:
    """The first centres and the first state. Where `start` is NaN, the model chooses."""
    state = model.decoder.initial_state(len(images))
    if model.config.has_overview:
        state.append(survey(model, images))
        own = best_place(state[-1])
    else:
        own = image_sizes(images) * start.new_tensor(model.config.start)
    return torch.where(start.isnan(), own, start), state


@torch.no_grad()
def rollout(
    model: Model,
    images: Images,
    start: Tensor,
    fixations: int,
    threshold: float = math.inf,
    steer: Steer | None = None,
) -> Trajectory:
    """Run `model` over images from (B, 2) first centres. A NaN centre means the model's own.

    An episode ends, and leaves the batch, once its confidence reaches `threshold`. NaN stands for the model's
    own stop: its thresholds, and its stop head if it has one.
    No gradients are kept: training replays the trajectory through `Model.forward`, all steps at once.
    """
    config, batch, image_size = model.config, len(images), image_sizes(images)
    device = image_size.device

    def record(*shape: int) -> Tensor:
        return torch.full((batch, fixations, *shape), torch.nan, dtype=torch.float32, device=device)

    path = Trajectory(
        glimpses=record(config.scales, config.channels, config.size, config.size),
        centers=record(2),
        actions=record(2),
        beliefs=record(len(config.classes)),
        steps=torch.full((batch,), fixations, device=device),
        reasons=torch.full((batch,), BUDGET, device=device),
        image_size=image_size,
    )
    rows = torch.arange(batch, device=device)  # The episodes that are still running.
    center, state = begin(model, images, start)
    thresholds = config.stop_thresholds(threshold).tolist()
    for t, step in enumerate(torch.arange(fixations, device=device)):
        path.centers[rows, t] = center
        # Finished episodes have NaN centres, which read nothing; selecting their images would copy them.
        glimpse = look(model, images, path.centers[:, t])[rows]
        sizes = image_size if image_size.ndim == 1 else image_size[rows]
        outputs, state = model.step(glimpse, center, step, sizes, state)
        belief, action = outputs.logits.softmax(dim=-1), steer(outputs) if steer else outputs.aims
        path.glimpses[rows, t], path.beliefs[rows, t], path.actions[rows, t] = glimpse, belief, action
        center = model.land(action, sizes)

        if threshold == math.inf:
            continue
        done = confident = belief.amax(dim=-1) >= thresholds[t]
        if math.isnan(threshold) and t + 1 < fixations:
            done = confident | (outputs.stops > 0)
        if done.any():
            path.steps[rows[done]], path.reasons[rows[done]] = t + 1, torch.where(confident[done], CONFIDENT, POLICY)
            rows, center, state = rows[~done], center[~done], [tensor[~done] for tensor in state]
            if not len(rows):
                break
    return path
