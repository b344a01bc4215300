"""Rewriting a model as an equal one with fewer operations. At these sizes a graph's time goes by its nodes."""

import copy

import torch
from torch import nn

from fixcore.nn import Model


class Folded(Model):
    def __init__(self, model: Model) -> None:
        nn.Module.__init__(self)
        self.config, self.encoder, self.decoder = model.config, copy.deepcopy(model.encoder), model.decoder
        for name in model.config.head_outputs():
            self.add_module(name, getattr(model, name))

        config = self.config
        if first := self.encoder.first_layer():  # It can take over the standardisation.
            weight, bias = first.get_parameter("weight"), first.get_parameter("bias")
            planes = weight.view(len(bias), config.scales, config.channels, -1).div_(torch.tensor(config.std)[:, None])
            bias.sub_((planes * torch.tensor(config.mean)[:, None]).sum(dim=(1, 2, 3)))
            self.encoder.standardise = False
