"""The model of the thesis, section 5.1: an encoder, a causal decoder and three heads."""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from fixcore.config import Config
from fixcore.modelfile import Weights
from fixcore.nn.decoder import MLP, Decoder, State
from fixcore.nn.encoder import Encoder


class Outputs(NamedTuple):
    logits: Tensor  # (B, T, classes)
    aims: Tensor  # (B, T, 2): where the policy would look next, before noise and clamping
    values: Tensor  # (B, T): the return that the critic expects


class Model(nn.Module):
    """Centres are (x, y) in pixels, and `image_size` is a float tensor of (width, height)."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.encoder = Encoder(config)
        self.decoder = Decoder(config)
        self.class_head = MLP(config.width, config.head_width, len(config.classes))
        self.move_head = MLP(config.width, config.head_width, 3)
        self.value_head = MLP(config.width, config.head_width, 1)

    @classmethod
    def from_weights(cls, config: Config, weights: Weights) -> Self:
        with torch.random.fork_rng(devices=[]):  # Loading a model leaves the caller's random numbers alone.
            model = cls(config)
        model.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
        return model.eval().requires_grad_(False)

    def weights(self) -> Weights:
        return {name: tensor.cpu().contiguous().numpy() for name, tensor in self.state_dict().items()}

    def forward(self, glimpses: Tensor, centers: Tensor, image_size: Tensor) -> Outputs:
        """Every step of recorded episodes at once: (B, T, scales, C, size, size) and (B, T, 2)."""
        tokens = self.encoder(glimpses.flatten(0, 1), centers.flatten(0, 1), image_size)
        hidden = self.decoder(tokens.unflatten(0, centers.shape[:2]))
        values = self.value_head(hidden.detach()).squeeze(-1)  # The critic does not shape the features.
        return Outputs(self.class_head(hidden), self.aim(hidden, centers, image_size), values)

    def step(
        self, glimpse: Tensor, center: Tensor, step: Tensor, image_size: Tensor, state: State
    ) -> tuple[Tensor, Tensor, State]:
        """One fixation, (B, scales, C, size, size) at (B, 2), to the logits, the aim and the next state."""
        hidden, state = self.decoder.step(self.encoder(glimpse, center, image_size), step, state)
        return self.class_head(hidden), self.aim(hidden, center, image_size), state

    def aim(self, hidden: Tensor, center: Tensor, image_size: Tensor) -> Tensor:
        """The polar move. Its angle is given as a direction vector, which has no seam at ±π."""
        direction, distance = self.move_head(hidden).split([2, 1], dim=-1)
        length = torch.linalg.vector_norm(direction, dim=-1, keepdim=True) + 1e-3
        move = direction * (distance.sigmoid() * self.config.max_move / length)
        return center + (move * image_size if self.config.move_unit == "image" else move)

    def land(self, aim: Tensor, image_size: Tensor) -> Tensor:
        """Where a fixation that was aimed at `aim` falls."""
        return torch.minimum(aim.relu(), image_size) if self.config.clamp else aim
