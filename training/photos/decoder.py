"""Teaching the decoder to combine glimpses, once the encoder is learned, and choosing how many it gets.

The encoder knows its training photos by heart, and the overview finds their subjects sooner than it will on new ones.
So the decoder learns from episodes that are made harder, and most are blends of two photos, which are as doubtful as
new ones may be. Its target is the glimpses' vote and, for an episode of one photo, half of it is the label.
"""

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from fixcore.nn import Model
from fixcore.training.photos.judge import Judge, Looks
from fixcore.training.photos.readout import Readout, balanced_weights

STEPS, BATCH_SIZE, RATE = 800, 64, 3e-3
BUDGETS = (6, 4, 8, 12, 16, 24, 32)  # In the order of preference.
MISSED = 0.01  # The share of the held-out photos whose subject may be found in the second half of the budget, or later.
SKILL_TOLERANCE = 0.01  # A budget that is this near to the best is as good.
LATE = (0.02, 0.5)  # The bounds of the share of episodes whose glimpses come in a random order.
SWAPPED = 0.5  # The share of the glimpses that show nothing, which come from another photo.
BLENDED = 0.75  # The share of the episodes that take up to half of their tokens' values from another.
SOUND_VOTE = 0.6  # The mean belief that it must give each class on that class's training photos.
TOKEN_NOISE = 0.3  # In the tokens' deviations.
VOTE_TEMPERATURE, VOTE_SHARPNESS = 1.5, 3.0
RARITIES = (0, 5, 10, 15, 20, 25, 30)  # The margins to try for a class, times the root of its number of photos.
MOST_MARGIN = 5.0
TRUSTED = 0.95  # The decoder learns from harder episodes than it will meet, so this confidence may end one.
NOTHING = -1.0  # Less evidence than this shows nothing.


def pooled_logits(evidence: Tensor, readout: Readout) -> Tensor:
    """The answer after each of (..., T, classes) glimpses, without a decoder."""
    return readout.logits(evidence.logcumsumexp(dim=-2))


def voted_logits(evidence: Tensor, readout: Readout, margins: Tensor | float = 0.0) -> Tensor:
    """As `pooled_logits`, but that only says whether there is anything. What it is, the glimpses put to a vote.

    So one overconfident glimpse does not outweigh several others. Those that the overview ranks first count most.
    """
    if readout.multilabel:
        return pooled_logits(evidence, readout)
    shares = (F.pad(evidence + margins, (0, 1)) / VOTE_TEMPERATURE).log_softmax(dim=-1)[..., :-1]
    ranks = torch.arange(1, evidence.shape[-2] + 1)[:, None]
    votes = (shares - ranks.log() / 2).logcumsumexp(dim=-2)
    anything = evidence.logsumexp(dim=-1, keepdim=True).logcumsumexp(dim=-2)
    return readout.logits(anything + VOTE_SHARPNESS * (votes - votes.amax(dim=-1, keepdim=True)))


def rarity_margins(counts: Tensor, held_out: Looks, readout: Readout) -> Tensor:
    """What to add to each class's evidence in a vote. `counts` are the classes' numbers of training photos.

    An encoder that knows a hard class from few photos undervalues it on new ones, however often those few were drawn.
    The held-out photos are too few to fit a margin for each class, so they only choose the size of all.
    """
    doubts = counts.clamp(min=1).rsqrt()
    doubts = (doubts - doubts[readout.foreground(len(counts))].min()).relu()

    def skill(margins: Tensor) -> float:
        return readout.skill(voted_logits(held_out.evidence[:, 0], readout, margins)[:, -1], held_out.present)

    return max(((rarity * doubts).clamp(max=MOST_MARGIN) for rarity in RARITIES), key=skill)


def unsettled(held_out: Looks, readout: Readout) -> float:
    """The share of the photos whose first voted answer is not the last one. Every class counts alike."""
    voted = voted_logits(held_out.evidence[:, 0], readout)
    answers = voted > 0 if readout.multilabel else voted.argmax(dim=2, keepdim=True)
    return float(balanced_weights(held_out.present) @ (answers[:, 0] != answers[:, -1]).any(dim=1).float())


def choose_budget(held_out: Looks, readout: Readout) -> int:
    """The one that suits the held-out photos best, of those with twice the fixations that find their subjects.

    Twice, since a few photos miss the rare late find. Beyond that, weaker places may outvote the subject.
    """
    evidence = held_out.evidence[:, 0]
    found = (evidence if readout.multilabel else evidence.logsumexp(dim=2, keepdim=True)).logcumsumexp(dim=1) > 0
    missed = balanced_weights(held_out.present) @ (found != found[:, -1:]).any(dim=2).float()
    needed, longest = 1 + int((missed > MISSED).sum()), len(missed)
    budgets = [budget for budget in BUDGETS if 2 * needed <= budget < longest] + [longest]
    voted = voted_logits(evidence, readout)
    skills = {budget: readout.skill(voted[:, budget - 1], held_out.present) for budget in budgets}
    return next(budget for budget in budgets if skills[budget] >= max(skills.values()) - SKILL_TOLERANCE)


@torch.no_grad()
def logits(model: Model, tokens: Tensor) -> Tensor:
    """The answer after each of (N, T, width) tokens."""
    return model.class_head(model.decoder(tokens.to(model.device))).cpu()


@torch.enable_grad()
def fit_decoder(judge: Judge, looks: Looks, margins: Tensor, late: float, steps: int, generator: Generator) -> None:
    """`late` is the share of new photos in which the first fixation does not give the answer.

    A run of only a few `steps` is a trial, and the decoder then gets few as well.
    """
    model, readout, steps = judge.model, judge.readout, min(STEPS, 10 * steps)
    parts = torch.nn.ModuleList([model.decoder, model.class_head]).requires_grad_(True)
    optimizer = torch.optim.AdamW(parts.parameters(), RATE, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 20, 1 - step / steps))
    episodes = HardEpisodes(judge, looks, margins, min(max(late, LATE[0]), LATE[1]))
    for _ in range(steps):
        tokens, targets = (part.to(model.device) for part in episodes.draw(BATCH_SIZE, generator))
        loss = readout.loss(model.class_head(model.decoder(tokens)), targets).mean()
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parts.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    parts.requires_grad_(False)


@torch.no_grad()
def balance_background(model: Model, held_out: Looks, readout: Readout) -> None:
    """Where no photo is of the background, shift its logit to fit the held-out photos with and without their subjects.

    It was learned from the scenery of the training photos, which the encoder knows by heart. On new scenery the encoder
    is more easily misled. Both kinds weigh the same.
    """
    background, emptied = model.config.background_index, held_out.off_box.any(dim=1)
    if background < 0 or readout.multilabel or held_out.present[:, background].any() or not emptied.any():
        return
    off_box, budget = held_out.off_box[emptied], model.config.fixations
    kept_first = (~off_box).byte().argsort(dim=1, stable=True)
    steps = kept_first.gather(1, torch.arange(budget).minimum(off_box.sum(dim=1, keepdim=True) - 1))
    empty = logits(model, held_out.tokens[emptied, 0].take_along_dim(steps[..., None], dim=1))[:, -1]
    whole = logits(model, held_out.tokens[:, 0])[:, budget - 1]

    nothing = F.one_hot(torch.tensor(background), whole.shape[1]).float()
    shifts = torch.linspace(-4, 4, 33)[:, None, None] * nothing
    losses = readout.loss(whole + shifts, held_out.present) @ balanced_weights(held_out.present)
    losses += readout.loss(empty + shifts, nothing).mean(dim=1)
    model.class_head.out.bias.add_(shifts[losses.argmin(), 0].to(model.device))


@torch.no_grad()
def temper(model: Model, held_out: Looks, readout: Readout) -> float:
    """Make it less sure of itself, if that fits the held-out photos better.

    Returns the confidence that may end an episode. The errors that call for this are mostly ones that more fixations
    would not mend, so that confidence falls too.
    """
    last = logits(model, held_out.tokens[:, 0])[:, model.config.fixations - 1]
    factors = torch.linspace(1, 0.3, 15)
    losses = readout.loss(last * factors[:, None, None], held_out.present) @ balanced_weights(held_out.present)
    factor = float(factors[losses.argmin()])
    for parameter in model.class_head.out.parameters():
        parameter.mul_(factor)
    return float((factor * torch.tensor(TRUSTED).logit()).sigmoid())


class HardEpisodes:
    def __init__(self, judge: Judge, looks: Looks, margins: Tensor, late: float) -> None:
        self.judge, self.looks, self.margins, self.late = judge, looks, margins, late
        self.background = background = judge.model.config.background_index
        self.weights, self.deviation = balanced_weights(looks.present), looks.tokens.std()
        self.empty = (looks.evidence.amax(dim=3) < NOTHING).flatten().nonzero()[:, 0]
        # A blend has only the vote to teach. Where that fails even a class's training photos, their labels are needed.
        votes = judge.readout.beliefs(voted_logits(looks.evidence[:, 0], judge.readout, margins)[:, -1])
        is_sound = ((votes - SOUND_VOTE) * looks.present).sum(dim=0).ge(0).all()
        self.blended = BLENDED if is_sound else 0.0
        # Where no photo is of the background, it is learned from what lies outside the boxes.
        self.without_boxes = 0.0
        if background >= 0 and not looks.present[:, background].any() and looks.off_box.any():
            self.without_boxes = 1 / looks.present.shape[1]

    @torch.no_grad()
    def draw(self, count: int, generator: Generator) -> tuple[Tensor, Tensor]:
        """(count, T, width) tokens, and the (count, T, classes) beliefs to learn from them."""
        (_, views, length, _), looks = self.looks.tokens.shape, self.looks

        def rand(*shape: int) -> Tensor:
            return torch.rand(shape, generator=generator)

        rows = self.weights.multinomial(count, replacement=True, generator=generator)
        shuffled = rand(count, 1) < self.late
        steps = torch.where(shuffled, rand(count, length), torch.arange(length)).argsort(dim=1)
        labels = looks.present[rows]
        emptied = (rand(count) < self.without_boxes) & looks.off_box[rows].any(dim=1)
        if emptied.any():
            off_box = looks.off_box[rows[emptied]].float()
            steps[emptied] = off_box.multinomial(length, replacement=True, generator=generator)
            labels[emptied] = F.one_hot(torch.tensor(self.background), labels.shape[1]).float()

        glimpses = (rows[:, None] * views + (rand(count, length) * views).long()) * length + steps
        tokens, evidence = looks.tokens.flatten(0, 2), looks.evidence.flatten(0, 2)
        if len(self.empty):  # So that it cannot know a photo by its scenery.
            swapped = (evidence[glimpses].amax(dim=2) < NOTHING) & (rand(count, length) < SWAPPED)
            glimpses = torch.where(swapped, self.empty[(rand(count, length) * len(self.empty)).long()], glimpses)

        is_blended, tokens = rand(count, 1) < self.blended, tokens[glimpses]
        tokens = tokens.lerp(tokens.roll(1, dims=0), (is_blended * rand(count, 1) / 2)[..., None])
        tokens += TOKEN_NOISE * self.deviation * torch.randn(tokens.shape, generator=generator)
        readout, evidence = self.judge.readout, self.judge.evidence(tokens.to(self.judge.model.device)).cpu()
        vote = readout.beliefs(voted_logits(evidence, readout, self.margins)[:, -1])
        return tokens, torch.where(is_blended, vote, (labels + vote) / 2)[:, None]
