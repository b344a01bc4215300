"""`model.onnx`: the crop, the step and the stop, inside a Loop.

There are N images, of which n are still running, a budget of T fixations, and K classes.
"""

from typing import Any

import numpy as np
import onnx_ir as ir
from onnxscript import GraphBuilder

from fixcore.config import BUDGET, CONFIDENT, POLICY, Config
from fixcore.export.crop import Crop
from fixcore.export.graphs import BOOL, FLOAT, INT64, OPSET, UINT8, constant


def episode_graph(step: ir.Graph, overview: ir.Graph | None, config: Config) -> ir.Graph:
    builder = GraphBuilder(ir.Graph([], [], nodes=[], opset_imports={"": OPSET}, name="episode"))
    op: Any = builder.op
    classes = len(config.classes)

    def optional(name: str, default: Any) -> ir.Value:
        return builder.input(name, const_value=ir.tensor(np.asarray(default), name=name))

    image = builder.input("image", UINT8, ["N", "H", "W", "C"])
    crop = Crop(op, image, config)
    start = optional("start", np.full((1, 2), np.nan, np.float32))
    start.shape = ir.Shape(["N_or_1", 2])
    budget = op.Clip(optional("max_fixations", np.int64(config.fixations)), 1, config.cache_length)
    threshold = optional("threshold", np.float32(np.nan))
    thresholds = op.Where(op.IsNaN(threshold), constant(op, "thresholds", config.stop_thresholds()), threshold)
    early_stop = optional("early_stop", np.True_)
    thresholds = op.Where(early_stop, thresholds, constant(op, "never", np.float32(np.inf)))
    own_stop = op.And(early_stop, op.IsNaN(threshold))

    # The history is (N * T, 2 + K): the centre and the belief of each step of each image, or NaN.
    first_slots = op.Unsqueeze(op.Mul(crop.rows, budget), [1])
    nan = constant(op, "nan", np.float32(np.nan))
    history = op.Expand(nan, op.Concat(op.Mul(crop.count, budget), [2 + classes], axis=0))
    own_start, *places = _inline(op, overview, image) if overview else [op.Mul(crop.image_size, list(config.start))]
    center = op.Expand(op.Where(op.IsNaN(start), own_start, start), op.Concat(crop.count, [2], axis=0))
    states: dict[str, list[Any]] = {str(value.name): list(value.shape or [])[1:] for value in step.inputs[4:]}
    core = list(states.values())[: len(states) - len(places)]
    state = [*(op.ConstantOfShape(op.Concat(crop.count, shape, axis=0)) for shape in core), *places]

    def fixate(op: Any, t: ir.Value, _: ir.Value, history: ir.Value, *running: ir.Value) -> list[ir.Value]:
        rows, center, *state = running
        glimpse = crop(op, rows, center)
        logits, next_center, stop, *state = _inline(op, step, glimpse, center, t, crop.image_size, *state)
        belief = op.Softmax(logits, axis=1)
        history = op.ScatterND(history, op.Add(op.Gather(first_slots, rows), t), op.Concat(center, belief, axis=1))
        # Finished episodes leave the batch, and cost nothing from here on.
        keep = op.Less(op.ReduceMax(belief, [1], keepdims=0), op.Gather(thresholds, t))
        if config.stop_head:
            keep = op.And(keep, op.Not(op.And(stop, own_stop)))
        kept = [op.Compress(value, keep, axis=0) for value in (rows, next_center, *state)]
        return [op.Cast(op.Size(kept[0]), to=BOOL), history, *kept]

    def carried(suffix: str) -> list[ir.Value]:
        n = f"n_{suffix}"
        return [
            ir.val(f"go_{suffix}", BOOL, []),
            ir.val(f"history_{suffix}", FLOAT, ["slots", 2 + classes]),
            ir.val(f"rows_{suffix}", INT64, [n]),
            ir.val(f"center_{suffix}", FLOAT, [n, 2]),
            *(ir.val(f"{name}_{suffix}", FLOAT, [n, *shape]) for name, shape in states.items()),
        ]

    body = builder.subgraph(fixate, [ir.val("t", INT64, []), *carried("in")], carried("out"), name="fixation")
    any_images = op.Cast(op.Size(crop.rows), to=BOOL)
    history = op.Loop(budget, any_images, history, crop.rows, center, *state, body=body, _outputs=3 + len(state))[0]

    history = op.Reshape(history, op.Concat([-1], op.Unsqueeze(budget, [0]), [2 + classes], axis=0))
    fixations, beliefs = op.Split(history, [2, classes], axis=2, _outputs=2)
    steps = op.ReduceSum(op.Cast(op.Not(op.IsNaN(op.Gather(history, 0, axis=2))), to=INT64), [1], keepdims=0)
    last = op.Sub(steps, 1)
    probs = op.GatherND(beliefs, op.Unsqueeze(last, [1]), batch_dims=1)
    confident = op.GreaterOrEqual(op.ReduceMax(probs, [1], keepdims=0), op.Gather(thresholds, last))
    stop_reason = op.Where(confident, CONFIDENT, op.Where(op.Less(steps, budget), POLICY, BUDGET))

    for name, value, dtype, shape in [
        ("probs", probs, FLOAT, ir.Shape(["N", classes])),
        ("steps", steps, INT64, ir.Shape(["N"])),
        ("fixations", fixations, FLOAT, ir.Shape(["N", "T", 2])),
        ("beliefs", beliefs, FLOAT, ir.Shape(["N", "T", classes])),
        ("stop_reason", stop_reason, INT64, ir.Shape(["N"])),
    ]:
        value.dtype, value.shape = dtype, shape
        builder.add_output(value, name)
    return builder.graph


def _inline(op: Any, graph: ir.Graph, *inputs: ir.Value) -> list[ir.Value]:
    """Add a copy of `graph`, weights and all, to the graph of `op`, and return its outputs."""
    values = dict(zip(graph.inputs, inputs, strict=True))
    for name, value in graph.initializers.items():
        values[value] = ir.val(f"{graph.name}.{name}", const_value=ir.tensor(np.asarray(value.const_value)))
        op.builder.graph.register_initializer(values[value])
    for node in graph:
        arguments = [None if value is None else values[value] for value in node.inputs]
        copy = ir.node(node.op_type, arguments, node.attributes, num_outputs=len(node.outputs))
        op.builder.graph.append(copy)
        values.update(zip(node.outputs, copy.outputs, strict=True))
    return [values[value] for value in graph.outputs]
