"""What an answer rests on, as csrc/core/findings.h defines it. There are N images, T fixations and K classes."""

import numpy as np

from fixcore.config import Config
from fixcore.export.builder import Value
from fixcore.kernels import _native

UNNAMED = 2 * _native.NO_EVIDENCE


def findings(config: Config, probs: Value, fixations: Value, detections: Value, image_size: Value) -> Value:
    """(N, T, 8), strongest first: the class, the score, x, y and the box. The other rows are NaN.

    From (N, K) probabilities, and (N, T, 2) fixations and (N, T, K + 4) detections that are NaN after the stop.
    """
    op, window = probs.op, float(config.window)
    detections = op.Where(op.IsNaN(detections), UNNAMED, detections)
    evidence, shifts, sides = op.Split(detections, [len(config.classes), 2, 2], axis=2, outputs=3)
    of_named = op.Where(op.Unsqueeze(_named(config, probs), [1]), evidence, UNNAMED)
    own, label = op.ReduceMax(of_named, [2]), op.ArgMax(of_named, axis=2).to(np.float32)  # (N, T, 1)
    middle = fixations + shifts * window
    halves = op.Exp(op.Min(sides, _native.LARGEST_LOG_SIDE)) * (window / 2)
    low, high = middle - halves, middle + halves

    # (N, T, T), for each glimpse and each rival of it.
    others = op.Transpose(own, perm=[0, 2, 1])
    steps = op.Range(0, op.Squeeze(op.Shape(own, start=1, end=2)), 1)
    is_stronger = op.Where(op.Less(steps, op.Unsqueeze(steps, [1])), _at_least(others, own), _over(others, own))
    at = op.Unsqueeze(fixations, [2])
    gaps = op.Max(op.Unsqueeze(low, [1]) - at, at - op.Unsqueeze(high, [1]))
    in_view = op.Less(op.ReduceMax(gaps, [3], keepdims=0), window / 2)
    is_unclear = op.Less(own, op.Relu(op.ReduceMax(evidence, [2])))
    hides = op.And(op.Equal(label, op.Transpose(label, perm=[0, 2, 1])), op.Or(is_unclear, in_view))
    is_hidden = op.Greater(op.ReduceMax(is_stronger * hides.to(np.float32), [2]), 0.0)
    strength = op.Where(is_hidden, UNNAMED, own)

    corners = op.Min(op.Relu(op.Concat(middle, low, high, axis=2)), op.Tile(image_size, [3]))
    rows = op.Where(
        op.Greater(strength, _native.NO_EVIDENCE), op.Concat(label, op.Sigmoid(own), corners, axis=2), np.nan
    )
    _, order = op.TopK(strength, op.Shape(own, start=1, end=2), axis=1, outputs=2)
    return op.GatherElements(rows, op.Tile(order, [1, 1, 8]), axis=1)


def _named(config: Config, probs: Value) -> Value:
    """(N, K): whether the answer names each class. It never names the background."""
    op, classes = probs.op, np.arange(len(config.classes))
    present = (
        op.GreaterOrEqual(probs, _native.PRESENT) if config.multilabel else op.Equal(op.ArgMax(probs, axis=1), classes)
    )
    return op.And(present, classes != config.background_index)


def _at_least(a: Value, b: Value) -> Value:
    return a.op.GreaterOrEqual(a, b).to(np.float32)  # A number, since ONNX cannot reduce booleans.


def _over(a: Value, b: Value) -> Value:
    return a.op.Greater(a, b).to(np.float32)
