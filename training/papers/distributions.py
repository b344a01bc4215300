"""How training samples moves around the policy's own, and how likely each sample is.

A sample is kept raw, before any clamp, and carries no gradient.
"""

import math
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from fixcore.config import Config
from fixcore.nn import Outputs
from fixcore.nn.actions import cell_center, choice_logits, in_pixels
from fixcore.training.recipe import Policy


@dataclass(frozen=True)
class Explorer:
    """This base does not explore: it is for moves that are not being learned."""

    config: Config
    image_size: Tensor

    def draw(self, outputs: Outputs, generator: Generator) -> Tensor:
        return outputs.next_centers

    def center(self, outputs: Outputs, sample: Tensor) -> Tensor:
        return sample

    def log_prob(self, outputs: Outputs, sample: Tensor) -> Tensor:
        return torch.zeros_like(outputs.stops)


@dataclass(frozen=True)
class Gaussian(Explorer):
    """Noise on the aim, in pixels."""

    deviation: Tensor  # (..., 2)

    def mean(self, outputs: Outputs) -> Tensor:
        return outputs.next_centers

    def error(self, outputs: Outputs, sample: Tensor) -> Tensor:
        return sample.detach() - self.mean(outputs)

    def draw(self, outputs: Outputs, generator: Generator) -> Tensor:
        mean = self.mean(outputs)
        return mean + self.deviation * torch.randn(mean.shape, generator=generator, device=mean.device)

    def log_prob(self, outputs: Outputs, sample: Tensor) -> Tensor:
        normal = torch.distributions.Normal(0, self.deviation, validate_args=False)
        return normal.log_prob(self.error(outputs, sample)).sum(dim=-1)


class Polar(Gaussian):
    """Noise on the angle, and on the distance as a share of the longest move (the thesis, appendix A.5)."""

    def mean(self, outputs: Outputs) -> Tensor:
        dx, dy, distance = outputs.moves.unbind(dim=-1)
        return torch.stack([torch.atan2(dy, dx), distance.sigmoid()], dim=-1)

    def error(self, outputs: Outputs, sample: Tensor) -> Tensor:
        # Between PPO's passes the mean angle may cross the seam at ±π.
        turn, reach = super().error(outputs, sample).unbind(dim=-1)
        return torch.stack([(turn + math.pi) % math.tau - math.pi, reach], dim=-1)

    def center(self, outputs: Outputs, sample: Tensor) -> Tensor:
        angle, distance = sample.split(1, dim=-1)
        move = torch.cat([angle.cos(), angle.sin()], dim=-1) * distance * self.config.max_move
        return outputs.centers + in_pixels(self.config, move, self.image_size)


class Categorical(Explorer):
    """A cell, drawn by its probability."""

    def draw(self, outputs: Outputs, generator: Generator) -> Tensor:
        probs = choice_logits(self.config, outputs.moves).nan_to_num().softmax(dim=-1)  # The loss reports a NaN.
        return torch.multinomial(probs.flatten(0, -2), 1, generator=generator).view(probs.shape[:-1])

    def center(self, outputs: Outputs, sample: Tensor) -> Tensor:
        return cell_center(self.config, sample, self.image_size)

    def log_prob(self, outputs: Outputs, sample: Tensor) -> Tensor:
        log_probs = choice_logits(self.config, outputs.moves).log_softmax(dim=-1)
        return log_probs.take_along_dim(sample[..., None], dim=-1).sum(dim=(-2, -1))


def explorer_at(config: Config, policy: Policy, image_size: Tensor, progress: float, epoch: int) -> Explorer:
    """The exploration for this share of the stage and this epoch of the run."""
    if config.action == "random" or policy.learn == "stop":
        return Explorer(config, image_size)
    if config.action in ("xy_discrete", "grid"):
        return Categorical(config, image_size)
    if policy.sampling == "pixel":
        return Gaussian(config, image_size, torch.full_like(image_size, policy.noise_at(progress)))
    if config.action in ("xy", "xy_linear"):
        return Gaussian(config, image_size, policy.distance.at(epoch) * image_size)
    return Polar(config, image_size, image_size.new_tensor([policy.angle.at(epoch), policy.distance.at(epoch)]))
