"""Combining glimpses: the vote, the budget, and what the decoder learns from them."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from fixcore.nn import Model
from fixcore.training.photos import decoder
from fixcore.training.photos.judge import Judge, Looks
from fixcore.training.photos.readout import Readout

from helpers import PHOTO

READOUT = Readout((2,), multilabel=False)


def test_several_glimpses_outvote_an_overconfident_one_but_one_is_enough_to_find_something():
    evidence = READOUT.masked(
        torch.tensor([[[3.0, -3, 0], [3, -3, 0], [-3, 9, 0]], [[-9, -9, 0], [-9, -9, 0], [-9, 2, 0]]])
    )
    assert decoder.pooled_logits(evidence, READOUT).argmax(dim=2).tolist() == [[0, 0, 1], [2, 2, 1]]
    assert decoder.voted_logits(evidence, READOUT).argmax(dim=2).tolist() == [[0, 0, 0], [2, 2, 1]]


def looks_of(labels, found_at, steps, boxed=False):
    """Each photo's class shows at one step, and its tokens say so. Class 2 is the background."""
    shows = F.one_hot(found_at, steps)[..., None] * F.one_hot(labels, 3)[:, None] * torch.tensor([1, 1, 0])
    tokens = torch.randn(len(labels), 1, steps, 16, generator=torch.Generator().manual_seed(len(labels))) / 2
    tokens[..., :3] += 5 * shows[:, None]
    tokens[..., 3] += 5 * (1 - shows.sum(dim=2))[:, None]  # Tokens are of one length.
    evidence, off_box = READOUT.masked(14.0 * shows[:, None] - 8), (shows.sum(dim=2) == 0) & boxed
    return Looks([], torch.empty(0), tokens, evidence, F.one_hot(labels, 3).float(), off_box)


@pytest.mark.parametrize(("latest", "budget"), [(0, 6), (2, 6), (3, 8), (5, 12), (11, 16)])
def test_the_budget_is_twice_what_the_held_out_photos_needed(latest, budget):
    labels = torch.arange(30) % 3
    held_out = looks_of(labels, torch.where(torch.arange(30) < 2, latest, 0), 16)
    assert decoder.unsettled(held_out, READOUT) == pytest.approx(2 / 30 if latest else 0)
    assert decoder.choose_budget(held_out, READOUT) == budget


@pytest.mark.parametrize(("misleading", "budget"), [(True, 4), (False, 12)])
def test_later_glimpses_of_another_class_are_taken_only_if_they_are_right(misleading, budget):
    labels = torch.arange(30) % 3
    held_out = looks_of(labels, torch.zeros(30, dtype=torch.int64), 16)
    if misleading:
        held_out.evidence[[0, 3, 6], 0, 4:, 1] = 6
    else:
        held_out.evidence[[0, 3, 6], 0, 0, :2] = torch.tensor([-8.0, 6])
        held_out.evidence[[0, 3, 6], 0, 8:12, 0] = 6
        held_out.evidence[[0, 3, 6], 0, 8:12, 1] = -8
    assert decoder.choose_budget(held_out, READOUT) == budget


@pytest.mark.parametrize(("doubted", "least", "most"), [(True, 2, 5), (False, 0, 0)])
def test_a_rare_class_gets_a_margin_only_if_held_out_photos_show_that_it_needs_one(doubted, least, most):
    labels = torch.arange(30) % 3
    held_out = looks_of(labels, torch.zeros(30, dtype=torch.int64), 6)
    held_out.evidence[labels == 1, 0, 0, 0] = 0  # The common class looks a little like the rare one,
    held_out.evidence[labels == 0, 0, 0, 1] = 7 if doubted else -8  # and the rare one may look more like the common.
    margins = decoder.rarity_margins(torch.tensor([12.0, 80, 300]), held_out, READOUT)
    assert least <= margins[0] <= most and margins[1:].tolist() == [0, 0]
    assert decoder.voted_logits(held_out.evidence[:, 0], READOUT, margins)[:, -1].argmax(dim=1).equal(labels)


def fitted(looks, late):
    torch.manual_seed(0)
    config = replace(PHOTO, classes=("a", "b", "none"), background="none", multilabel=False, width=16, heads=2)
    model = Model(replace(config, fixations=6, cache_length=6, thresholds=(), detection_head=True))
    model.detection_head.load_state_dict({"weight": 5 * torch.eye(7, 16), "bias": torch.full((7,), -13.0)})
    decoder.fit_decoder(Judge(model, READOUT, None), looks, torch.zeros(3), late, 30, torch.Generator().manual_seed(0))
    return model


def test_it_learns_of_late_finds_that_its_training_photos_never_showed():
    labels = torch.arange(90) % 3
    model = fitted(looks_of(labels, torch.zeros(90, dtype=torch.int64), 6), late=0.4)
    beliefs = decoder.logits(model, looks_of(labels[:30], torch.full((30,), 4), 6).tokens[:, 0]).softmax(dim=2)
    assert beliefs[:, -1].argmax(dim=1).tolist() == labels[:30].tolist()
    assert beliefs[:, :4, 2].max() < 0.9  # "Nothing" is no reason to stop early.


@pytest.mark.parametrize(("wrong", "sure"), [(0, True), (9, False)])
def test_it_is_made_less_sure_only_if_held_out_photos_prove_it_wrong(wrong, sure):
    labels, first = torch.arange(90) % 3, torch.zeros(90, dtype=torch.int64)
    model, held_out = fitted(looks_of(labels, first, 6), late=0), looks_of(labels[:30], first[:30], 6)
    held_out.present[:wrong] = held_out.present[:wrong].roll(1, dims=1)
    trusted = decoder.temper(model, held_out, READOUT)
    confidence = decoder.logits(model, held_out.tokens[:, 0])[:, -1].softmax(dim=1).amax(dim=1).mean()
    assert confidence > 0.97 if sure else 0.6 < confidence < 0.85
    assert 0.6 < trusted < confidence  # So it still stops early.


def test_a_background_without_photos_is_learned_from_outside_the_boxes():
    model = fitted(looks_of(torch.arange(90) % 2, torch.zeros(90, dtype=torch.int64), 6, boxed=True), late=0)
    labels = torch.arange(30) % 3
    logits = decoder.logits(model, looks_of(labels, torch.zeros(30, dtype=torch.int64), 6).tokens[:, 0])
    assert logits[:, -1].argmax(dim=1).tolist() == labels.tolist()
