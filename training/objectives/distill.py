"""Distillation: the overview learns where the teacher finds evidence, and the rest learns to read it there."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fixcore.nn import Model
from fixcore.nn.overview import OverviewMap, best_place, visit
from fixcore.training.objectives import StepContext, StepOutput
from fixcore.training.objectives.supervised import scatter
from fixcore.training.pretrained import fold_norm
from fixcore.training.teacher.head import Readout
from fixcore.training.teacher.targets import TEMPERATURE, Views

EXTRA_GLIMPSES = 2  # Of each view, anywhere, so that the encoder also meets what the overview passes over.
SOFTENING = 2.0  # The temperature of a glimpse's evidence.
WEIGHTS = {"classification": 1.0, "evidence": 4.0, "features": 2.0, "map": 0.3, "guidance": 1.0, "map_features": 1.0}


class NormedConv(nn.Conv2d):
    """A convolution with a batch norm, which only training has."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__(conv.in_channels, conv.out_channels, conv.kernel_size, conv.stride, conv.padding, bias=False)  # type: ignore[arg-type]
        self.norm = nn.BatchNorm2d(conv.out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(super().forward(x))


class AuxiliaryHeads(nn.Module):
    """The heads that tie a model to its teacher, and are dropped afterwards."""

    def __init__(self, model: Model, components: int) -> None:
        super().__init__()
        self.evidence = nn.Linear(model.config.width, len(model.config.classes))
        self.features = nn.Linear(model.get_parameter("encoder.project.weight").shape[1], components)
        self.map_features = nn.Linear(model.overview.out.in_channels, components)
        self.maps: dict[str, Tensor] = {}  # What the last convolution of each part has just made.
        for part in ("encoder", "overview"):
            *_, last = model.get_submodule(f"{part}.convs").children()
            last.register_forward_hook(lambda _, __, x, part=part: self.maps.update({part: x.relu()}))


def add_batch_norms(model: Model) -> Model:
    for module in (model.encoder, model.overview):
        module.convs = nn.ModuleList(map(NormedConv, module.get_submodule("convs").children()))  # type: ignore[arg-type]
    return model


def fold_batch_norms(model: Model) -> Model:
    """A plain copy, with each norm folded into its convolution."""
    weights = model.state_dict()
    for name, conv in model.named_modules():
        if isinstance(conv, NormedConv):
            weights[f"{name}.weight"], weights[f"{name}.bias"] = fold_norm(weights, name, f"{name}.norm")
            for key in conv.norm.state_dict():
                del weights[f"{name}.norm.{key}"]
    arrays = {name: tensor.detach().cpu().numpy() for name, tensor in weights.items()}
    return Model.from_weights(model.config, arrays).to(model.device)


def distill(model: Model, heads: AuxiliaryHeads, batch: Views, context: StepContext) -> StepOutput:
    """Points are in the pixels of the views, which are those of the finest glimpse."""
    config, device, fixations, readout = model.config, model.device, context.fixations, Readout.of(model.config)
    present, foreground = batch.present.to(device), readout.foreground(len(config.classes)).to(device)
    size = torch.tensor(batch.thumbnails.shape[:1:-1], device=device) * float(config.overview_pool)
    overview = model.overview.map(batch.thumbnails.to(device), size)
    anchors, scores = overview.anchors[0] / config.glimpse_pool, overview.places[..., 2]

    def from_views(method: str, *arguments: object) -> Tensor:
        with torch.autocast(device.type, enabled=False):
            return torch.stack([getattr(view, method)(*arguments) for view in batch.views]).to(device)

    # Where to look: at each class that is present alike, and in proportion to its evidence.
    inside, subjects = from_views("holds", anchors.cpu()), present * foreground
    evidence = from_views("read", "evidence", anchors.cpu()).masked_fill(~inside[..., None], -100)
    wanted = ((evidence / TEMPERATURE).softmax(dim=1) * F.normalize(subjects, p=1, dim=1)[:, None]).sum(dim=2)
    terms = _map_losses(overview, wanted, math.ceil(size[0] / config.cell_side), config.cell_side)
    guessed = heads.map_features(heads.maps["overview"].flatten(2).mT)
    terms["map_features"] = (_feature_loss(guessed, from_views("read", "features", anchors.cpu())) * inside).mean()

    # The episodes follow the overview, with noise. In a falling share of them they follow the teacher.
    helped = (context.rand(len(scores), 1) >= 2 * context.share) & subjects.any(dim=1, keepdim=True)
    ranks = torch.where(helped, TEMPERATURE * (wanted + 1e-30).log(), scores.detach()) - 100 * ~inside
    ranks = ranks - (-context.rand(*ranks.shape).clamp(min=1e-9).log()).clamp(min=1e-9).log()  # Gumbel noise.
    places, points = torch.cat([overview.places[..., :2].detach(), ranks[..., None]], dim=2), []
    for _ in range(fixations):
        points.append(best_place(places))
        places = visit(places, points[-1], config.window)
    anywhere = anchors[(inside + 1e-9).multinomial(EXTRA_GLIMPSES, replacement=True, generator=context.generator)]
    centers = torch.cat([scatter(torch.stack(points, dim=1) / config.glimpse_pool, context), anywhere], dim=1)
    with torch.autocast(device.type, enabled=False):
        seen = [
            (view.glimpses(at, config.size, config.scales), view.read("nearby", at), view.read("features", at))
            for view, at in zip(batch.views, centers.cpu(), strict=True)
        ]
    glimpses, nearby, features = (torch.stack(each).to(device) for each in zip(*seen, strict=True))

    centers = centers * config.glimpse_pool
    tokens = model.encoder(glimpses.flatten(0, 1), centers.flatten(0, 1), size).unflatten(0, centers.shape[:2])
    logits = model.class_head(model.decoder(tokens[:, :fixations])).float()
    # Half the target is the label, and half is what the teacher would make of the places seen so far.
    targets = (present[:, None] + readout.beliefs(readout.logits(nearby[:, :fixations].logcumsumexp(dim=1)))) / 2
    misread = F.binary_cross_entropy_with_logits(
        heads.evidence(tokens).float(), (nearby / SOFTENING).sigmoid(), foreground.float(), reduction="none"
    )
    terms["classification"] = readout.loss(logits, targets).mean()
    terms["evidence"] = misread.sum(dim=2).mean()
    terms["features"] = _feature_loss(heads.features(heads.maps["encoder"].flatten(1)), features.flatten(0, 1)).mean()
    accuracy = present.gather(1, logits[:, -1].argmax(dim=1, keepdim=True)).mean()
    return StepOutput(
        "distillation", {name: WEIGHTS[name] * term for name, term in terms.items()}, {"accuracy": accuracy}
    )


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
