"""Batch norms go in and come out without changing what a model computes."""

from dataclasses import replace

import torch

from fixcore.nn import Model
from fixcore.training.photos import norms

from helpers import BRANCHING, PHOTO, random_model


def test_norms_change_nothing_as_they_are_added_and_folded():
    plain = random_model(config := replace(BRANCHING, action="overview", overview_convs=PHOTO.overview_convs))
    glimpses, size = torch.rand(8, config.scales, config.channels, config.size, config.size), torch.tensor([44.0, 36.0])
    pooled = torch.rand(8, config.channels, 9, 11)

    def outputs(model):
        return model.encoder(glimpses, torch.zeros(8, 2), size), model.overview(pooled, size)

    model = Model(config)
    for convs in (model.encoder.convs, model.overview.convs):
        norms.add_norms(convs, range(len(convs)))
    norms.load_plain(model, plain.state_dict(), lambda: outputs(model))
    assert model.training and "encoder.convs.0.norm.weight" in model.state_dict()
    folded = Model(config)
    folded.load_state_dict(norms.fold_norms(model.state_dict()))
    for each in (folded, model):
        torch.testing.assert_close(outputs(each), outputs(plain), atol=1e-3, rtol=1e-3)
