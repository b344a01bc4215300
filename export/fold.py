"""Rewriting a model as an equal one with fewer operations. At these sizes a graph's time goes by its nodes."""

import copy

import torch
from torch import Tensor, nn

from fixcore.nn import Model
from fixcore.nn.decoders import MLP


class Heads(nn.Module):
    """Several heads as one: their hidden layers side by side, and their outputs on a block diagonal."""

    def __init__(self, heads: list[MLP]) -> None:
        super().__init__()
        self.sizes = [head.out.out_features for head in heads]
        self.joint = copy.deepcopy(heads[0])
        hidden, outs = [head.hidden for head in heads if head.hidden], [head.out.weight for head in heads]
        if self.joint.hidden:
            self.joint.hidden.weight.data = torch.cat([layer.weight for layer in hidden])
            self.joint.hidden.bias.data = torch.cat([layer.bias for layer in hidden])
        self.joint.out.weight.data = torch.block_diag(*outs) if hidden else torch.cat(list(outs))
        self.joint.out.bias.data = torch.cat([head.out.bias for head in heads])

    def forward(self, hidden: Tensor) -> list[Tensor]:
        return self.joint(hidden).split(self.sizes, dim=-1)


class Folded(Model):
    def __init__(self, model: Model) -> None:
        nn.Module.__init__(self)
        self.config, self.encoder, self.decoder = model.config, copy.deepcopy(model.encoder), model.decoder
        self.names = [name for name in model.config.head_outputs() if name != "value_head"]
        self.heads = Heads([getattr(model, name) for name in self.names])

        config = self.config
        if first := self.encoder.first_layer():  # It can take over the standardisation.
            weight, bias = first.get_parameter("weight"), first.get_parameter("bias")
            planes = weight.view(len(bias), config.scales, config.channels, -1).div_(torch.tensor(config.std)[:, None])
            bias.sub_((planes * torch.tensor(config.mean)[:, None]).sum(dim=(1, 2, 3)))
            self.encoder.standardise = False

    def run_heads(self, hidden: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.names, self.heads(hidden), strict=True))
