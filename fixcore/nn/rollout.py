"""Whole episodes, for training, evaluation and the torch backend on a CPU."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter

import torch
from torch import Tensor

from fixcore.config import BUDGET
from fixcore.nn.glimpse import Images, image_sizes, look
from fixcore.nn.model import Model, Outputs
from fixcore.nn.step import begin, decode_step, stop_limits
from fixcore.stopping import StopRule

# Takes one step's outputs, and returns the (B, 2) centres to use in place of its own: how training explores.
Steer = Callable[[Outputs], Tensor]


@dataclass
class Trajectory:
    """A batch of episodes with a budget of T fixations. Whatever follows an episode's stop is NaN."""

    glimpses: Tensor  # (B, T, scales, C, size, size)
    centers: Tensor  # (B, T, 2)
    actions: Tensor  # (B, T, 2): the centre chosen at each step for the next, before clamping
    beliefs: Tensor  # (B, T, classes)
    steps: Tensor  # (B,) fixations made
    reasons: Tensor  # (B,) indices into STOP_REASONS
    image_size: Tensor  # (2,) or (B, 2): width and height
    features: Tensor | None = None  # (B, any): what `Model.is_familiar` takes
    detections: Tensor | None = None  # (B, T, config.detection_size)

    @property
    def probs(self) -> Tensor:
        """(B, classes): each episode's last belief."""
        return self.beliefs.take_along_dim(self.steps[:, None, None] - 1, dim=1).squeeze(1)


@torch.no_grad()
def rollout(model: Model, images: Images, start: Tensor, rule: StopRule, steer: Steer | None = None) -> Trajectory:
    """Run `model` over images from (B, 2) first centres. A NaN centre means the model's own.

    An episode that `rule` ends leaves the batch. No gradients are kept: training replays the trajectory through
    `Model.forward`, all steps at once.
    """
    config, batch, image_size, budget = model.config, len(images), image_sizes(images), rule.budget
    device, limits = image_size.device, stop_limits(model, rule)
    assert budget, "only a stream has no budget"

    def record(*shape: int) -> Tensor:
        return torch.full((batch, budget, *shape), torch.nan, dtype=torch.float32, device=device)

    path = Trajectory(
        glimpses=record(config.scales, config.channels, config.size, config.size),
        centers=record(2),
        actions=record(2),
        beliefs=record(len(config.classes)),
        steps=torch.full((batch,), budget, device=device),
        reasons=torch.full((batch,), BUDGET, device=device),
        image_size=image_size,
    )
    path.detections = record(config.detection_size)
    rows = torch.arange(batch, device=device)  # The episodes that are still running.
    center, state = begin(model, images, start)
    for t, step in enumerate(torch.arange(budget, device=device)):
        path.centers[rows, t] = center
        # Finished episodes have NaN centres, which read nothing; selecting their images would copy them.
        glimpse = look(model, images, path.centers[:, t])[rows]
        sizes = image_size if image_size.ndim == 1 else image_size[rows]
        result = decode_step(model, glimpse, center, step, sizes, state, limits)
        outputs, belief, reason, features, path.detections[rows, t], state = result
        action = steer(outputs) if steer else outputs.next_centers
        path.glimpses[rows, t], path.beliefs[rows, t], path.actions[rows, t] = glimpse, belief, action
        center = model.clamp_centers(action, sizes)
        if not t:
            path.features = features
        if rule.stops_early and (done := reason != BUDGET).any():
            path.steps[rows[done]], path.reasons[rows[done]] = t + 1, reason[done]
            rows, center, state = rows[~done], center[~done], state.map(itemgetter(~done))
            if not len(rows):
                break
    return path
