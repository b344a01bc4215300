"""One fixation: encode the glimpse, advance the core, read the heads, choose the next centre, and decide to stop.

The rollout, the CUDA graph and streams all call `decode_step`. The native engine and the ONNX graphs are held to it.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from fixcore.config import BUDGET, CONFIDENT, POLICY
from fixcore.nn.decoders import CoreState
from fixcore.nn.glimpse import Images, Thumbnail
from fixcore.nn.model import Model, Outputs
from fixcore.nn.policies import PolicyState, policy_of
from fixcore.stopping import StopRule


class State(NamedTuple):
    """What B episodes carry from one step to the next. Each tensor has a row for each, and keeps its shape."""

    core: CoreState
    policy: PolicyState

    def tensors(self) -> list[Tensor]:
        return [*self.core, *self.policy.values()]

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        return type(self)([function(x) for x in self.core], {name: function(x) for name, x in self.policy.items()})


class Step(NamedTuple):
    outputs: Outputs
    belief: Tensor  # (B, classes)
    reason: Tensor  # (B,): CONFIDENT or POLICY for an episode that ends here, and otherwise BUDGET
    features: Tensor  # (B, any): those of an episode's first step are what `Model.is_familiar` takes
    detection: Tensor  # (B, config.detection_size)
    state: State


def begin(model: Model, images: Images | Thumbnail, start: Tensor) -> tuple[Tensor, State]:
    """The (B, 2) first centres and the first state. Where `start` is NaN, the policy chooses."""
    own, policy = policy_of(model.config).init(model, images)
    return torch.where(start.isnan(), own, start), State(model.decoder.initial_state(len(images)), policy)


def stop_limits(model: Model, rule: StopRule) -> Tensor:
    """The rule as data, so that one CUDA graph serves every rule.

    A row for each step: its threshold, whether it has one, and whether it asks the stop head.
    """
    steps = range(max(model.config.cache_length, rule.budget or 0))
    rows = [(rule.threshold(t) or 0, rule.threshold(t) is not None, rule.asks_head(t)) for t in steps]
    return torch.tensor(rows, dtype=torch.float32, device=model.device)


def decode_step(
    model: Model, glimpse: Tensor, center: Tensor, step: Tensor, image_size: Tensor, state: State, limits: Tensor
) -> Step:
    """(B, scales, C, size, size) glimpses at (B, 2) centres. `step` is an int64 scalar that counts from 0.

    It changes none of its arguments, and never waits for a value from the device.
    """
    token = model.encoder(glimpse, center, image_size)
    hidden, core = model.decoder.step(token, step, state.core)
    outputs = model.read_heads(hidden, center, image_size)
    next_centers, policy = policy_of(model.config).next(model.config, outputs, state.policy)
    belief = model.beliefs(outputs.logits)

    threshold, has_threshold, asks_head = F.embedding(step.clamp(max=len(limits) - 1), limits).unbind()
    confident = has_threshold.bool() & (model.confidence(belief) >= threshold)
    reason = torch.where(confident, CONFIDENT, torch.where(asks_head.bool() & (outputs.stops > 0), POLICY, BUDGET))
    features = policy.get("features", token)
    outputs = outputs._replace(next_centers=next_centers)
    return Step(outputs, belief, reason, features, model.detect(token), State(core, policy))
