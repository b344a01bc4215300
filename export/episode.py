"""`model.onnx`: the crop and the step, inside a Loop.

There are N images, a budget of T fixations and K classes. The batch keeps its shape, so that a runtime plans each
operator once, and the Loop ends when every episode has stopped.
Only a photo's glimpse costs enough to be worth leaving out. An overview's places are known in advance, but encoding
several at once saves less than it wastes on the glimpses that follow a stop.
"""

import numpy as np
from numpy.typing import DTypeLike

from fixcore.config import BUDGET, CONFIDENT, POLICY, Config
from fixcore.export.builder import Shape, Value
from fixcore.export.crop import Crop, Image, among, retina
from fixcore.export.decoders import decoder
from fixcore.export.encoders import ENCODERS
from fixcore.export.familiarity import looks_familiar
from fixcore.export.findings import findings
from fixcore.export.network import Network
from fixcore.export.policies import location_policy
from fixcore.export.pooling import pool
from fixcore.export.step import NEVER, Limits, State, decode_step, own_thresholds


def write_episode(net: Network, input_type: DTypeLike) -> None:
    op, config, classes = net.op, net.config, len(net.config.classes)
    image = Image(op, config, input_type)
    start = op.input("start", np.float32, ["N_or_1", 2], default=[[np.nan, np.nan]])
    budget = op.Clip(op.input("max_fixations", np.int64, [], default=config.fixations), 1, config.cache_length)
    threshold = op.input("threshold", np.float32, [], default=np.nan)
    early_stop = op.input("early_stop", bool, [], default=True)
    own_rule = op.IsNaN(threshold)
    thresholds = op.Where(early_stop, op.Where(own_rule, own_thresholds(config), threshold), NEVER)
    learned = op.And(early_stop, own_rule) if config.stop_head else False

    crop, core, policy = retina(image, config), decoder(net), location_policy(net)
    pooled = pool(image, config, config.overview_pool) if config.has_overview else None
    own_start, policy_state, features = policy.init(image, pooled)
    core_state, each = core.initial_state(image.count), op.vector(image.count, 1)
    # The Loop carries the highest `stop` so far, the centre and the state.
    firsts = [op.Expand(-1.0, each), op.Expand(op.Where(op.IsNaN(start), own_start, start), each)]
    shapes: list[Shape] = [("N", 1), ("N", 2), *[core.shape] * len(core_state), *policy.shapes]
    no_tokens = op.ConstantOfShape(op.vector(image.count, config.width)) if config.has_overview else None

    with op.subgraph("fixation") as body:
        t, _ = op.input("t", np.int64, []), op.input("go", bool, [])
        stopped, center, *rest = (op.input(f"carried_{i}", np.float32, shape) for i, shape in enumerate(shapes))
        state, limits = (
            State(rest[: len(core_state)], rest[len(core_state) :]),
            Limits(op.Gather(thresholds, t), learned),
        )
        token = _tokens(net, crop, center, stopped, image, no_tokens)
        step = decode_step(net, token, center, t, image.size, state, limits)
        stop = op.Max(stopped, step.stop)

        op.output("go_on", op.Less(op.ReduceMin(stop, keepdims=0), 0.0), bool, [])
        for i, value in enumerate([stop, step.next_center, *step.state.core, *step.state.policy]):
            op.output(f"next_carried_{i}", value, np.float32, shapes[i])
        record = op.Concat(stopped, step.confident, center, step.belief, *filter(None, [step.detection]), axis=1)
        op.output("record", record, np.float32, ["N", 4 + classes + config.detection_size])
        if config.familiarity and not policy.has_features:
            op.output("token", token, np.float32, ["N", config.width])
    results = op.Loop(budget, True, *firsts, *core_state, *policy_state, body=body, outputs=len(body.output) - 1)
    records, *tokens = results[len(shapes) :]

    familiar = looks_familiar(image, config, pooled)
    if config.familiarity:
        familiar = op.And(familiar, net.is_familiar(features or op.Gather(tokens[0], 0)))
    _write_results(records, budget, familiar, image.size, config)


def _tokens(net: Network, crop: Crop, center: Value, stopped: Value, image: Image, zeros: Value | None) -> Value:
    """(N, width). Given `zeros` of that shape, an episode that has stopped gets those."""
    op, encoder = net.op, ENCODERS[net.config.encoder]
    if zeros is None:
        return encoder(net, crop(center, None), center, image.size)
    live = op.NonZero(op.Less(stopped.reshape(-1), 0.0)).reshape(-1)
    tokens = encoder(net, crop(center, live), among(center, live), image.size)
    return op.ScatterND(zeros, op.Unsqueeze(live, [1]), tokens)


def _write_results(records: Value, budget: Value, familiar: Value, image_size: Value, config: Config) -> None:
    """From (iterations, N, any): whether it had stopped, `confident`, the centre, the belief and any detection."""
    op, classes = records.op, len(config.classes)
    sizes = [1, 1, 2, classes, *filter(None, [config.detection_size])]
    records = op.Transpose(records, perm=[1, 0, 2])
    live = op.Less(op.Gather(records, [0], axis=2), 0.0)
    steps = op.ReduceSum(live.to(np.int64), [1], keepdims=0)  # (N, 1)
    last = op.GatherND(records, steps - 1, batch_dims=1)
    unfinished = op.Where(op.Less(steps, budget), POLICY, BUDGET)
    _, confident, _, probs, *_ = op.Split(last, sizes, axis=1, outputs=len(sizes))
    stop_reason = op.Where(op.Less(confident, 0.0), unfinished, CONFIDENT)

    unused = (budget - op.Shape(records, start=1, end=2)) * [0, 0, 0, 0, 1, 0]
    records = op.Pad(op.Where(live, records, np.nan), unused, np.nan)
    _, _, fixations, beliefs, *detections = op.Split(records, sizes, axis=2, outputs=len(sizes))
    op.output("probs", probs, np.float32, ["N", classes])
    op.output("steps", steps.reshape(-1), np.int64, ["N"])
    op.output("fixations", fixations, np.float32, ["N", "T", 2])
    op.output("beliefs", beliefs, np.float32, ["N", "T", classes])
    op.output("stop_reason", stop_reason.reshape(-1), np.int64, ["N"])
    op.output("familiar", familiar, bool, ["N"])
    if detections:
        op.output("detections", detections[0], np.float32, ["N", "T", config.detection_size])
        op.output("findings", findings(config, probs, fixations, detections[0], image_size), np.float32, ["N", "F", 8])
