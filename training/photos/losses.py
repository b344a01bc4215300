"""The losses of the overview and of the encoder."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from fixcore.nn import Model
from fixcore.training.photos.batches import Glimpses, Views
from fixcore.training.photos.readout import Readout

RIVAL_VIEWS = 8  # A subject must stand out from the cells of so many views together.
NEAR = 0.75  # In cells: those this near a subject must find it, and point at it.
MASKED = -1e4
SOFTENING = 2.0  # The temperature at which two views of one place are compared.
CONSISTENCY_WEIGHT = 2.0
BOX_WEIGHTS = (2.0, 2.0, 0.5, 0.5)  # Of the shift in windows, and of the logarithms of the sides.


def overview_losses(model: Model, views: Views) -> dict[str, Tensor]:
    """Each subject must outscore all the places that are clear of any, in which the best false ones count most."""
    config, device = model.config, model.device
    extent = views.side * config.overview_pool
    pixels = views.windows.read(config, views.side, config.overview_pool, device)
    overview = model.overview.map(pixels, torch.full((2,), float(extent), device=device))
    points, scores = overview.places[..., :2], overview.places[..., 2]
    with torch.autocast(device.type, enabled=False):
        near, clear = (mask.to(device) for mask in _zones(views, overview.anchors[0].cpu(), extent, config.cell_side))
    found = near.any(dim=1)
    rivals = scores.masked_fill(~clear, MASKED).logsumexp(dim=(0, 1)) + math.log(RIVAL_VIEWS / len(scores))
    ranking = F.softplus(rivals - scores.masked_fill(~near, MASKED).logsumexp(dim=1)) * found
    misses = (points - views.targets.nan_to_num().to(device)[:, None]) / config.cell_side
    aiming = F.smooth_l1_loss(misses, torch.zeros_like(misses), reduction="none", beta=0.25).sum(dim=2) * near
    return {"ranking": ranking.sum() / found.sum().clamp(min=1), "aiming": aiming.sum() / near.sum().clamp(min=1)}


def _zones(views: Views, anchors: Tensor, extent: int, cell_side: int) -> tuple[Tensor, Tensor]:
    """(V, cells) each: the cells at a view's target, and those on its photo that are clear of any subject."""
    near = (anchors - views.targets[:, None]).abs().amax(dim=2) <= NEAR * cell_side
    middles, halves = views.subjects[:, None].split(2, dim=3)
    touched = ((anchors[:, None] - middles).abs() < halves + cell_side).all(dim=3).any(dim=2)
    assert views.windows.distortions
    in_photo = (anchors - extent / 2) @ views.windows.distortions.matrices.mT + views.windows.centers[:, None]
    on_photo = ((in_photo > -cell_side) & (in_photo < views.sizes[:, None] + cell_side)).all(dim=2)
    return near, on_photo & ~touched & ~near


def encoder_losses(evidence: Tensor, glimpses: Glimpses, readout: Readout) -> dict[str, Tensor]:
    """From (B, GLIMPSES, classes) evidence. Together, a photo's glimpses must give its label.

    One that is known to show a box must give its label alone. One that is known to show nothing must give no evidence.
    The last two are of one place, shifted and distorted differently, and must agree on its class.
    """
    present, shows = glimpses.present.to(evidence.device), glimpses.shows.to(evidence.device)
    pooled = evidence.logsumexp(dim=1)
    terms = {"classification": readout.loss(readout.logits(pooled), present).mean()}
    if not (readout.featureless or readout.multilabel):  # A softmax alone leaves open what no evidence looks like.
        terms["detection"] = F.binary_cross_entropy_with_logits(pooled, present)
    total = F.pad(evidence, (0, 1)).logsumexp(dim=2)  # With the 0 that stands for nothing.
    own = evidence.masked_fill(~glimpses.may_show.to(evidence.device), MASKED).logsumexp(dim=2)
    terms["glimpses"] = (total * (shows == 0) + (total - own) * (shows == 1)).mean()
    return terms | {"consistency": CONSISTENCY_WEIGHT * _disagreement(evidence[:, -2:].float()).mean()}


def _disagreement(evidence: Tensor) -> Tensor:
    """(B,), of (B, 2, classes) pairs: their symmetric KL divergence on the class, as far as both show any.

    They may differ on whether they show one, since a distortion can shrink a subject out of sight.
    """
    one, other = (evidence / SOFTENING).log_softmax(dim=2).unbind(dim=1)
    shown = evidence.detach().logsumexp(dim=2).amin(dim=1).sigmoid()
    return shown * ((one.exp() - other.exp()) * (one - other)).sum(dim=1)


def box_loss(guessed: Tensor, glimpses: Glimpses) -> Tensor:
    """From (B, GLIMPSES, 4) boxes. Where no photo has a box it stays 0, and a glimpse's box is then its window."""
    wanted = glimpses.boxes.to(guessed.device)
    known = ~wanted[..., :1].isnan()
    errors = (guessed - wanted.nan_to_num()) * guessed.new_tensor(BOX_WEIGHTS) * known
    return F.smooth_l1_loss(errors, torch.zeros_like(errors), reduction="sum", beta=0.1) / known.sum().clamp(min=1)
