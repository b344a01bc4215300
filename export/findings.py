"""What an answer rests on, as csrc/core/findings.h defines it. There are N images, T fixations and K classes."""

import numpy as np

from fixcore.config import Config
from fixcore.export.builder import Value
from fixcore.kernels import _native

UNNAMED = 2 * _native.NO_EVIDENCE


def findings(config: Config, probs: Value, fixations: Value, detections: Value, image_size: Value) -> Value:
    """(N, L * T, 8), strongest first: the class, the score, x, y and the box. The other rows are NaN.

    From (N, K) probabilities, and (N, T, 2) fixations and (N, T, K + 4) detections that are NaN after the stop.
    L is the most labels that an answer has.
    """
    op, window, classes = probs.op, float(config.window), np.arange(len(config.classes), dtype=np.float32)
    detections = op.Where(op.IsNaN(detections), UNNAMED, detections)
    evidence, shifts, sides = op.Split(detections, [len(classes), 2, 2], axis=2, outputs=3)
    own = op.Where(op.Unsqueeze(_named(config, probs), [2]), op.Transpose(evidence, perm=[0, 2, 1]), UNNAMED)
    label = op.constant(classes[:, None, None])
    if not config.multilabel:
        own, label = op.ReduceMax(own, [1]), op.ArgMax(probs, axis=1).to(np.float32).reshape(-1, 1, 1, 1)
    own = op.Unsqueeze(own, [3])  # (N, L, T, 1)
    middle = fixations + shifts * window
    halves = op.Exp(op.Min(sides, _native.LARGEST_LOG_SIDE)) * (window / 2)
    low, high = middle - halves, middle + halves

    # (N, L, T, T), for each glimpse and each rival of it.
    others, steps = op.Transpose(own, perm=[0, 1, 3, 2]), op.Range(0, op.Gather(op.Shape(own), 2), 1)
    is_earlier = op.Less(steps, op.Unsqueeze(steps, [1]))
    is_stronger = op.Or(op.Greater(others, own), op.And(op.Equal(others, own), is_earlier))
    at = op.Unsqueeze(fixations, [1, 3])
    gaps = op.Max(op.Unsqueeze(low, [1, 2]) - at, at - op.Unsqueeze(high, [1, 2]))
    in_view = op.Less(op.ReduceMax(gaps, [4], keepdims=0), window / 2)
    is_unclear = op.Less(own, op.Unsqueeze(op.Relu(op.ReduceMax(evidence, [2])), [1]))
    hides = op.And(is_stronger, op.Or(is_unclear, in_view)).to(np.float32)  # ONNX cannot reduce booleans.
    is_hidden = op.Greater(op.ReduceMax(hides, [3]), 0.0)
    strength = op.Where(is_hidden, UNNAMED, own)

    corners = op.Min(op.Relu(op.Concat(middle, low, high, axis=2)), op.Tile(image_size, [3]))
    label, corners = (op.Expand(part, op.Shape(own)) for part in (label, op.Unsqueeze(corners, [1])))
    rows = op.Where(
        op.Greater(strength, _native.NO_EVIDENCE), op.Concat(label, op.Sigmoid(own), corners, axis=3), np.nan
    )
    count = op.Shape(op.Flatten(strength), start=1)
    _, order = op.TopK(strength.reshape(-1, count, 1), count, axis=1, outputs=2)
    return op.GatherElements(rows.reshape(-1, count, 8), op.Tile(order, [1, 1, 8]), axis=1)


def _named(config: Config, probs: Value) -> Value:
    """(N, K): whether the answer names each class. It never names the background."""
    op, classes = probs.op, np.arange(len(config.classes))
    present = (
        op.GreaterOrEqual(probs, _native.PRESENT) if config.multilabel else op.Equal(op.ArgMax(probs, axis=1), classes)
    )
    return op.And(present, classes != config.background_index)
