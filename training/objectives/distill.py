"""Distillation: the overview learns where the teacher finds evidence, and the rest learns to read it there."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from fixcore.nn import Model
from fixcore.nn.overview import OverviewMap, best_place, visit
from fixcore.training.objectives import StepContext, StepOutput
from fixcore.training.objectives.supervised import scatter
from fixcore.training.teacher.head import Readout
from fixcore.training.teacher.student import AuxiliaryHeads
from fixcore.training.teacher.targets import TEMPERATURE, Views

EXTRA_GLIMPSES = 2  # Of each view, anywhere, so that the encoder also meets what the overview passes over.
SOFTENING = 2.0  # The temperature of a glimpse's evidence.
WEIGHTS = {"classification": 1.0, "evidence": 4.0, "features": 2.0, "map": 0.3, "guidance": 1.0, "map_features": 1.0}


def distill(model: Model, heads: AuxiliaryHeads, readout: Readout, batch: Views, context: StepContext) -> StepOutput:
    """Points are in the pixels of the views, which are those of the finest glimpse."""
    config, device, fixations = model.config, model.device, context.fixations
    present, foreground = batch.present.to(device), readout.foreground(len(config.classes)).to(device)
    size = torch.tensor(batch.thumbnails.shape[:1:-1], device=device) * float(config.overview_pool)

    # The overview should look at each class that is present alike, and in proportion to its evidence.
    overview = model.overview.map(batch.thumbnails.to(device), size)
    anchors = overview.anchors / config.glimpse_pool
    inside = batch.hold(anchors)
    odds = (batch.read("evidence", anchors).masked_fill(~inside[..., None], -100) / TEMPERATURE).softmax(dim=1)
    wanted = (odds * F.normalize(present * foreground, p=1, dim=1)[:, None]).sum(dim=2)
    terms = _map_losses(overview, wanted, math.ceil(size[0] / config.cell_side), config.cell_side)
    guessed = heads.map_features(heads.maps["overview"].flatten(2).mT)
    terms["map_features"] = (_feature_loss(guessed, batch.read("features", anchors)) * inside).mean()

    points = _draw_fixations(overview, wanted, inside, config.window, context) / config.glimpse_pool
    anywhere = (inside + 1e-9).multinomial(EXTRA_GLIMPSES, replacement=True, generator=context.generator)
    points = torch.cat([scatter(points, context), anchors[0][anywhere]], dim=1)
    glimpses, nearby = batch.glimpses(points, config.size, config.scales), batch.read("nearby", points)
    tokens = model.encoder(glimpses.flatten(0, 1), points.flatten(0, 1) * config.glimpse_pool, size)
    tokens = tokens.unflatten(0, points.shape[:2])

    # Half the target is the label, and half is what the teacher would make of the places seen so far.
    logits = model.class_head(model.decoder(tokens[:, :fixations])).float()
    targets = (present[:, None] + readout.beliefs(readout.logits(nearby[:, :fixations].logcumsumexp(dim=1)))) / 2
    terms["classification"] = readout.loss(logits, targets).mean()
    # Each glimpse also has targets of its own, which turns a few hundred labels into as many as there are places.
    evidence, soft = heads.evidence(tokens).float(), (nearby / SOFTENING).sigmoid()
    misread = F.binary_cross_entropy_with_logits(evidence, soft, foreground.float(), reduction="none")
    terms["evidence"] = misread.sum(dim=2).mean()
    guessed = heads.features(heads.maps["encoder"].flatten(1))
    terms["features"] = _feature_loss(guessed, batch.read("features", points).flatten(0, 1)).mean()

    metrics = {"accuracy": present.gather(1, logits[:, -1].argmax(dim=1, keepdim=True)).mean()}
    return StepOutput("distillation", {name: WEIGHTS[name] * term for name, term in terms.items()}, metrics)


@torch.no_grad()
def _draw_fixations(overview: OverviewMap, wanted: Tensor, inside: Tensor, window: int, context: StepContext) -> Tensor:
    """(B, T, 2): drawn by the overview's scores or, in a falling share of the views, by the teacher's."""
    helped = (context.rand(len(wanted), 1) >= 2 * context.share) & wanted.any(dim=1, keepdim=True)
    scores = torch.where(helped, TEMPERATURE * (wanted + 1e-30).log(), overview.places[..., 2]) - 100 * ~inside
    gumbel = -(-context.rand(*scores.shape).clamp(min=1e-9).log()).clamp(min=1e-9).log()
    places, points = torch.cat([overview.places[..., :2], (scores + gumbel)[..., None]], dim=2), []
    for _ in range(context.fixations):
        points.append(best_place(places))
        places = visit(places, points[-1], window)
    return torch.stack(points, dim=1)


def _feature_loss(guessed: Tensor, features: Tensor) -> Tensor:
    """A squared error that turns linear, since a mark on a plain ground has features far out of the usual range."""
    return 2 * F.huber_loss(guessed.float(), features, reduction="none", delta=2).mean(dim=-1)


def _map_losses(overview: OverviewMap, wanted: Tensor, columns: int, cell_side: int) -> dict[str, Tensor]:
    """`wanted` is (B, cells): it sums to 1 in a view with a subject, and is 0 in one without."""
    points, scores, anchors = overview.places[..., :2], overview.places[..., 2], overview.anchors[0]
    has_subject = wanted.sum(dim=1) > 0
    # A subject's cells must stand out from the rest of its view, and from a view that has none.
    totals = scores.logsumexp(dim=1)
    empty = totals.masked_fill(has_subject, -1e4).logsumexp(dim=0) - (~has_subject).sum().clamp(min=1).log()
    ranking = (torch.logaddexp(totals, empty) - (wanted * scores).sum(dim=1)) * has_subject
    # Each cell points at the middle of the evidence in it and its neighbours.
    moments = (wanted[:, None] * F.pad(anchors.T, (0, 0, 0, 1), value=1)).unflatten(2, (-1, columns))
    weighted, mass = F.avg_pool2d(moments, 3, stride=1, padding=1).flatten(2).mT.split([2, 1], dim=2)
    middles = weighted / (mass + 1e-20)
    misses = ((points - middles) / cell_side).square().sum(dim=2)
    return {"map": ranking.sum() / has_subject.sum().clamp(min=1), "guidance": (wanted * misses).sum(dim=1).mean()}
