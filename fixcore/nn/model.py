"""The model: an encoder, a causal core and its heads (the thesis, section 5.1)."""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from fixcore.config import Config
from fixcore.layers import layers
from fixcore.modelfile import Weights
from fixcore.nn.actions import ACTIONS
from fixcore.nn.decoders import Recurrent, Transformer
from fixcore.nn.encoders import ENCODERS
from fixcore.nn.modules import MLP, linear, under
from fixcore.nn.overview import Overview


class Outputs(NamedTuple):
    """What the model makes of one step, (B, ...), or of whole episodes, (B, T, ...)."""

    logits: Tensor  # (..., classes)
    next_centers: Tensor  # (..., 2): where the policy would look next, before noise and clamping
    stops: Tensor  # (...): the log-odds of stopping here, which are -inf without a stop head
    moves: Tensor  # (..., any): the move head's own numbers, from which `next_centers` come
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
        self.config, table = config, layers(config)
        self.encoder = ENCODERS[config.encoder](config, under(table, "encoder"))
        self.decoder = (Transformer if config.core == "transformer" else Recurrent)(config, under(table, "decoder"))
        for name in config.head_outputs():
            self.add_module(name, MLP(under(table, name)))
        if config.start_token:
            self.start_token = nn.Parameter(torch.randn(config.width))
        if overview := under(table, "overview"):
            self.overview = Overview(config, overview)
        if config.detection_head:
            self.detection_head = linear(table["detection_head"])
        if config.familiarity:  # It is fitted after training, rather than learned.
            self.familiarity = linear(table["familiarity"]).requires_grad_(False)

    @classmethod
    def from_weights(cls, config: Config, weights: Weights) -> Self:
        with torch.random.fork_rng(devices=[]):  # Loading a model leaves the caller's random numbers alone.
            model = cls(config)
        model.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
        return model.eval().requires_grad_(False)

    def weights(self) -> Weights:
        return {name: tensor.cpu().contiguous().numpy() for name, tensor in self.state_dict().items()}

    @property
    def device(self) -> torch.device:
        return self.encoder.mean.device

    def forward(self, glimpses: Tensor, centers: Tensor, image_size: Tensor) -> Outputs:
        """Every step of recorded episodes at once: (B, T, scales, C, size, size) and (B, T, 2)."""
        image_size = image_size[..., None, :].expand_as(centers)
        tokens = self.encoder(glimpses.flatten(0, 1), centers.flatten(0, 1), image_size.flatten(0, 1))
        return self.read_heads(self.decoder(tokens.unflatten(0, centers.shape[:2])), centers, image_size)

    def opening(self, batch: int, image_size: Tensor) -> Outputs:
        """The start token's step, which stands at the middle and chooses the first fixation.

        The token is the same for every image, so it could tell later steps nothing, and they do not attend to it.
        """
        hidden = self.decoder(self.start_token.view(1, 1, -1))[0]
        return self.read_heads(hidden.expand(batch, -1), (image_size / 2).expand(batch, 2), image_size)

    def read_heads(self, hidden: Tensor, centers: Tensor, image_size: Tensor) -> Outputs:
        """The critic is left out: only training asks for it."""
        names = (name for name in self.config.head_outputs() if name != "value_head")
        heads = {name: getattr(self, name)(hidden).float() for name in names}  # Under autocast too.
        moves = heads.get("move_head", hidden[..., :0])
        stops = heads["stop_head"][..., 0] if "stop_head" in heads else torch.full_like(centers[..., 0], -torch.inf)
        next_centers = ACTIONS[self.config.action](self.config, moves, centers, image_size)
        return Outputs(heads["class_head"], next_centers, stops, moves, centers, hidden)

    def detect(self, tokens: Tensor) -> Tensor:
        """(..., config.detection_size): what the glimpse of each (..., width) token shows, and where."""
        return self.detection_head(tokens).float() if self.config.detection_head else tokens[..., :0].float()

    def clamp_centers(self, centers: Tensor, image_size: Tensor) -> Tensor:
        return torch.minimum(centers.relu(), image_size) if self.config.clamp else centers

    def beliefs(self, logits: Tensor) -> Tensor:
        return logits.sigmoid() if self.config.multilabel else logits.softmax(dim=-1)

    def confidence(self, beliefs: Tensor) -> Tensor:
        """What a stop rule's thresholds are compared with. With several labels, no class may be in doubt."""
        return torch.maximum(beliefs, 1 - beliefs).amin(dim=-1) if self.config.multilabel else beliefs.amax(dim=-1)

    def is_familiar(self, features: Tensor) -> Tensor:
        """(B,): whether the (B, any) features of a first step lie in the unit ball, once they are whitened."""
        if not self.config.familiarity:
            return features.new_ones(len(features), dtype=torch.bool)
        return self.familiarity(features).square().sum(dim=1) <= 1
