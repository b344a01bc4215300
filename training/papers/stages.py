"""The objective of each stage of a recipe."""

from collections.abc import Iterator

from fixcore.nn import Model
from fixcore.training.data.batch import Batch
from fixcore.training.papers import overview, policy_gradient, supervised
from fixcore.training.task import StepContext, StepOutput


def updates(model: Model, batch: Batch, context: StepContext) -> Iterator[StepOutput]:
    batch, has_overview = batch.to(model.device), model.config.has_overview
    if context.stage == "pretraining":
        yield supervised.pretraining(model, batch, context)
    elif context.stage == "warmup":
        yield (overview.map_warmup if has_overview else supervised.warmup)(model, batch, context)
    elif has_overview:
        yield overview.map_policy(model, batch, context)
    else:
        yield from policy_gradient.actor_critic(model, batch, context)
