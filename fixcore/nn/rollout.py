"""The loop of looking, believing and moving, for training, evaluation and the torch backend."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fixcore.config import BUDGET, CONFIDENT, POLICY, Config
from fixcore.kernels import crop
from fixcore.nn.model import Model, Outputs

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
    image_size: Tensor  # (2,) width and height

    def outputs(self) -> tuple[Tensor, ...]:
        """As `model.onnx` reports it: probs, steps, fixations, beliefs and stop_reason."""
        probs = self.beliefs.take_along_dim(self.steps[:, None, None] - 1, dim=1).squeeze(1)
        return probs, self.steps, self.centers, self.beliefs, self.reasons


def first_centers(config: Config, start: Tensor, image_size: Tensor) -> Tensor:
    return torch.where(start.isnan(), image_size * image_size.new_tensor(config.start), start)


def look(model: Model, images: Tensor, centers: Tensor) -> Tensor:
    """The glimpses at (B, 2) centres, in the model's colours."""
    glimpses = crop(images, centers, model.config.size, model.config.scales)
    if images.shape[1] == model.config.channels:
        return glimpses
    return torch.einsum("bsiyx,io->bsoyx", glimpses, model.encoder.other_colours)


@torch.no_grad()
def rollout(
    model: Model,
    images: Tensor,
    start: Tensor,
    fixations: int,
    threshold: float = math.inf,
    steer: Steer | None = None,
) -> Trajectory:
    """Run `model` over (B, C, H, W) images from (B, 2) first centres. A NaN centre means the model's own.

    An episode ends, and leaves the batch, once its confidence reaches `threshold`. NaN stands for the model's
    own stop: its thresholds, and its stop head if it has one.
    No gradients are kept: training replays the trajectory through `Model.forward`, all steps at once.
    """
    config, device = model.config, images.device
    batch, _, height, width = images.shape
    image_size = torch.tensor([width, height], dtype=torch.float32, device=device)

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
    center = first_centers(config, start, image_size)
    thresholds = config.stop_thresholds(threshold).tolist()
    state = model.decoder.initial_state(batch)
    for t, step in enumerate(torch.arange(fixations, device=device)):
        path.centers[rows, t] = center
        # Finished episodes have NaN centres, which read nothing; selecting their images would copy them.
        glimpse = look(model, images, path.centers[:, t])[rows]
        outputs, state = model.step(glimpse, center, step, image_size, state)
        belief, action = outputs.logits.softmax(dim=-1), steer(outputs) if steer else outputs.aims
        path.glimpses[rows, t], path.beliefs[rows, t], path.actions[rows, t] = glimpse, belief, action
        center = model.land(action, image_size)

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
