"""One fixation, as `fixcore.nn.step`. It is the body of the Loop in `model.onnx`, and the whole of `step.onnx`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fixcore.config import Config
from fixcore.export.builder import Shape, Value
from fixcore.export.decoders import decoder, state_shapes
from fixcore.export.encoders import ENCODERS
from fixcore.export.network import Network
from fixcore.export.policies import Heads, location_policy
from fixcore.stopping import StopRule

NEVER = 2.0  # A threshold that no confidence reaches.


class State(NamedTuple):
    core: list[Value]
    policy: list[Value]


class Limits(NamedTuple):
    """A `StopRule` as tensors."""

    threshold: Value  # This step's.
    learned: Value | bool


class Step(NamedTuple):
    logits: Value  # (N, classes)
    belief: Value  # (N, classes)
    next_center: Value  # (N, 2)
    # (N, 1), and 0 or more where the threshold is reached, and where the episode ends for any reason.
    # They are numbers because ONNX cannot reduce booleans.
    confident: Value
    stop: Value
    detection: Value | None  # (N, classes + 4)
    state: State


def decode_step(
    net: Network, token: Value, center: Value, step: Value, image_size: Value, state: State, limits: Limits
) -> Step:
    """The (N, width) tokens of the glimpses at (N, 2) centres. `step` is an int64 scalar that counts from 0."""
    op, config = net.op, net.config
    hidden, core = decoder(net).step(token, step, state.core)
    heads = Heads(net, hidden)
    logits = heads("class_head")
    belief = op.Sigmoid(logits) if config.multilabel else op.Softmax(logits)
    next_center, policy = location_policy(net).next(heads, center, image_size, state.policy)

    if config.multilabel:
        confidence = op.ReduceMin(op.Max(belief, op.Sub(1.0, belief)), [1])
    else:
        confidence = op.ReduceMax(belief, [1])
    confident = stop = confidence - limits.threshold
    if config.stop_head:
        stop = op.Where(op.And(op.Greater(heads("stop_head"), 0.0), limits.learned), 0.0, confident)
    detection = net.detect(token) if config.detection_head else None
    return Step(logits, belief, next_center, confident, stop, detection, State(core, policy))


def own_thresholds(config: Config) -> NDArray[np.float32]:
    """(cache_length,): those of the model's own rule."""
    thresholds = map(StopRule.of(config, None).threshold, range(config.cache_length))
    return np.array([NEVER if threshold is None else threshold for threshold in thresholds], np.float32)


def write_step(net: Network) -> None:
    """`step.onnx`."""
    op, config, core, policy = net.op, net.config, decoder(net), location_policy(net)
    glimpse = op.input("glimpse", np.float32, ["N", config.scales, config.channels, config.size, config.size])
    center = op.input("center", np.float32, ["N", 2])
    step = op.input("step", np.int64, [])
    image_size = op.input("image_size", np.float32, [2])
    core_shapes: list[Shape] = [("N", *shape) for shape in state_shapes(config)]
    shapes = [*core_shapes, *policy.packed_shapes]
    given = [op.input(f"state_{i}", np.float32, shape) for i, shape in enumerate(shapes)]
    state = State(core.unpack(given[: len(core_shapes)], step), policy.unpack(given[len(core_shapes) :]))

    # A recurrent core has no last step, and its last threshold goes on.
    threshold = op.Gather(own_thresholds(config), op.Min(step, config.cache_length - 1))
    glimpse = glimpse.reshape(-1, config.scales * config.channels, config.size, config.size)
    token = ENCODERS[config.encoder](net, glimpse, center, image_size)
    result = decode_step(net, token, center, step, image_size, state, Limits(threshold, True))

    op.output("logits", result.logits, np.float32, ["N", len(config.classes)])
    op.output("next_center", result.next_center, np.float32, ["N", 2])
    op.output("stop", op.GreaterOrEqual(result.stop.reshape(-1), 0.0), bool, ["N"])
    packed = core.pack(result.state.core) + policy.pack(result.state.policy)
    for i, (value, shape) in enumerate(zip(packed, shapes, strict=True)):
        op.output(f"next_state_{i}", value, np.float32, shape)
    if result.detection:
        op.output("detection", result.detection, np.float32, ["N", config.detection_size])
    if config.familiarity and not policy.has_features:
        op.output("familiar", net.is_familiar(token), bool, ["N"])
