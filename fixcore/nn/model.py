"""The model: an encoder, a causal core and its heads (the thesis, section 5.1), and perhaps an overview."""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from fixcore.config import Config
from fixcore.modelfile import Weights
from fixcore.nn.actions import ACTIONS
from fixcore.nn.decoders import MLP, Decoder, State
from fixcore.nn.encoders import ENCODERS
from fixcore.nn.overview import Overview, best_place, visit
from fixcore.nn.recurrent import Recurrent


class Outputs(NamedTuple):
    """What the model makes of one step, (B, ...), or of whole episodes, (B, T, ...)."""

    logits: Tensor  # (..., classes)
    aims: Tensor  # (..., 2): where the policy would look next, before noise and clamping
    stops: Tensor  # (...): the log-odds of stopping here, which are -inf without a stop head
    moves: Tensor  # (..., any): the move head's own numbers, from which `aims` come
    centers: Tensor  # (..., 2): where it looked
    hidden: Tensor  # (..., width): what the heads read


class Model(nn.Module):
    """Centres are (x, y) in pixels, and `image_size` is a float (width, height): one for all, or a row each."""

    class_head: MLP
    move_head: MLP
    value_head: MLP
    stop_head: MLP

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.encoder = ENCODERS[config.encoder](config)
        self.decoder = Decoder(config) if config.core == "transformer" else Recurrent(config)
        for name, outputs in config.head_outputs().items():
            self.add_module(name, MLP(config.width, config.head_width, outputs))
        if config.start_token:
            self.start_token = nn.Parameter(torch.randn(config.width))
        if config.has_overview:
            self.overview = Overview(config)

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
        image_size = image_size[..., None, :].expand_as(centers)
        tokens = self.encoder(glimpses.flatten(0, 1), centers.flatten(0, 1), image_size.flatten(0, 1))
        return self._read(self.decoder(tokens.unflatten(0, centers.shape[:2])), centers, image_size)

    def step(
        self, glimpse: Tensor, center: Tensor, step: Tensor, image_size: Tensor, state: State
    ) -> tuple[Outputs, State]:
        """One fixation, (B, scales, C, size, size) at (B, 2), to its outputs and the next state.

        The state is the core's, followed by the places of an overview.
        """
        token = self.encoder(glimpse, center, image_size)
        if not self.config.has_overview:
            hidden, state = self.decoder.step(token, step, state)
            return self._read(hidden, center, image_size), state
        places = visit(state[-1], center, self.config.size)
        hidden, state = self.decoder.step(token, step, state[:-1])
        return self._read(hidden, center, image_size)._replace(aims=best_place(places)), [*state, places]

    def opening(self, batch: int, image_size: Tensor) -> Outputs:
        """The start token's step, which stands at the middle and aims the first fixation.

        The token is the same for every image, so it could tell later steps nothing, and they do not attend to it.
        """
        hidden = self.decoder(self.start_token.view(1, 1, -1))[0]
        return self._read(hidden.expand(batch, -1), (image_size / 2).expand(batch, 2), image_size)

    def land(self, aim: Tensor, image_size: Tensor) -> Tensor:
        """Where a fixation that was aimed at `aim` falls."""
        return torch.minimum(aim.relu(), image_size) if self.config.clamp else aim

    def run_heads(self, hidden: Tensor) -> dict[str, Tensor]:
        """The output of each head but the critic, which only training asks for."""
        return {name: getattr(self, name)(hidden) for name in self.config.head_outputs() if name != "value_head"}

    def _read(self, hidden: Tensor, centers: Tensor, image_size: Tensor) -> Outputs:
        heads = {name: output.float() for name, output in self.run_heads(hidden).items()}  # Under autocast too.
        moves = heads.get("move_head", hidden[..., :0])
        stops = heads["stop_head"][..., 0] if "stop_head" in heads else torch.full_like(centers[..., 0], -torch.inf)
        aims = ACTIONS[self.config.action](self.config, moves, centers, image_size)
        return Outputs(heads["class_head"], aims, stops, moves, centers, hidden)
