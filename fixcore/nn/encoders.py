"""What a fixation saw, and where, as one token."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fixcore.config import Config
from fixcore.nn.graph import graph_modules, run_graph
from fixcore.nn.modules import Layers, linear, norm, under


class Encoder(nn.Module):
    """An encoder takes (N, scales, C, size, size) glimpses and (N, 2) centres to (N, width) tokens."""

    mean: Tensor
    std: Tensor
    other_colours: Tensor  # From RGB for a grey model, or from grey for an RGB one.

    def __init__(self, config: Config, layers: Layers) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(config.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(config.std).view(-1, 1, 1), persistent=False)
        colours = torch.from_numpy(config.colour_matrix(4 - config.channels))
        self.register_buffer("other_colours", colours, persistent=False)

    def forward(self, glimpses: Tensor, centers: Tensor, image_size: Tensor) -> Tensor:
        return self.encode((glimpses - self.mean) / self.std, centers, image_size)

    def encode(self, glimpses: Tensor, centers: Tensor, image_size: Tensor) -> Tensor:
        raise NotImplementedError


class ConvEncoder(Encoder):
    """A graph over the glimpse, plus sinusoidal codes of x and y. A transformer adds that of the step."""

    frequencies: Tensor

    def __init__(self, config: Config, layers: Layers) -> None:
        super().__init__(config, layers)
        self.relative, self.position_code = config.position_unit == "image", config.position_code
        self.nodes, self.per_scale = config.convs, config.per_scale
        self.convs = graph_modules(config.convs, under(layers, "convs"))
        self.project = linear(layers["project"])
        self.norm = norm(layers["norm"])
        self.register_buffer("frequencies", torch.from_numpy(config.position_frequencies()), persistent=False)

    def features(self, glimpses: Tensor) -> Tensor:
        """The last map, of standardised glimpses."""
        if self.per_scale:
            return run_graph(self.nodes, self.convs, glimpses.flatten(0, 1)).reshape(-1, self.project.in_features)
        return run_graph(self.nodes, self.convs, glimpses.flatten(1, 2))

    def encode(self, glimpses: Tensor, centers: Tensor, image_size: Tensor) -> Tensor:
        what = self.norm(self._project(self.features(glimpses)))
        if self.position_code == "none":
            return what
        angles = (centers / image_size if self.relative else centers)[:, :, None] * self.frequencies
        axes = torch.cat([angles.sin(), angles.cos()], dim=2)  # (N, 2, ...): sin x, cos x, then sin y, cos y
        where = axes.sum(dim=1) if self.position_code == "sum_all" else axes.flatten(1)
        if self.position_code == "concat_all":
            where = F.pad(where, (0, what.shape[1] - where.shape[1]))
        return what + where

    def _project(self, x: Tensor) -> Tensor:
        if x.dtype == torch.float32 or x.ndim == 2:
            return self.project(x.flatten(1))
        # In half precision the maps are channels-last, and reordering the weights costs far less than reordering them.
        weight = self.project.weight.view(-1, *x.shape[1:]).permute(0, 2, 3, 1).flatten(1)
        return F.linear(x.permute(0, 2, 3, 1).flatten(1), weight, self.project.bias)


class GlimpseNetwork(Encoder):
    """RAM's: the patches and the location each go through rectified units, and a third layer joins them."""

    def __init__(self, config: Config, layers: Layers) -> None:
        super().__init__(config, layers)
        self.what, self.where, self.join = (linear(layers[name]) for name in ("what", "where", "join"))

    def encode(self, glimpses: Tensor, centers: Tensor, image_size: Tensor) -> Tensor:
        location = 2 * centers / image_size - 1  # The image spans -1 to 1.
        return self.join(torch.cat([self.what(glimpses.flatten(1)), self.where(location)], dim=1).relu()).relu()


ENCODERS: dict[str, type[Encoder]] = {"conv": ConvEncoder, "ram": GlimpseNetwork}
