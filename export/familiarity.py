"""Whether an image is like those of the training, by its size and its pixels, as csrc/core/checks.h judges it."""

import numpy as np

from fixcore import camera
from fixcore.config import BLANK_GRID, BRIGHTNESS_GRID, STATISTICS, Config
from fixcore.export.builder import Value
from fixcore.export.camera import statistics
from fixcore.export.crop import Image
from fixcore.export.pooling import pool
from fixcore.kernels import _native
from fixcore.plan import compile_checks

FAR = 1e9  # In place of an infinite limit.


def looks_familiar(image: Image, config: Config, pooled: Value | None = None) -> Value:
    """(N,) booleans. `pooled` is what the overview takes, if there is one.

    Each check gives an excess over its limit. They are numbers because ONNX cannot reduce booleans.
    """
    op, checks = image.pixels.op, _native.Checks(compile_checks(config))
    shortest, longest, dark, light = np.clip(checks.ranges(), -FAR, FAR).tolist()
    if config.camera_tests:
        excess = _by_camera(image, config, pooled or pool(image, config, camera.block_side(config)), dark, light)
    else:
        excess = _by_grid(image, checks.flat, dark, light)
    odd_size = op.ReduceMax(op.ReduceMax(image.size) * [-1.0, 1.0] + [shortest, -longest])
    return op.LessOrEqual(op.Max(op.ReduceMax(excess, [1], keepdims=0), odd_size), 0.0)


def _by_grid(image: Image, flat: float, dark: float, light: float) -> Value:
    op, ends = image.pixels.op, [2**31] * 2
    sparse, dense = (image.extent / side + 1 for side in (BRIGHTNESS_GRID, BLANK_GRID))
    brightness = op.ReduceMean(op.Slice(image.pixels, sparse / 2, ends, [2, 1], sparse).to(np.float32), [1, 2, 3])
    grid = op.Slice(image.pixels, [0, 0], ends, [2, 1], dense).to(np.float32)
    spread = op.ReduceMax(op.Abs(grid - op.Slice(grid, [0, 0], [1, 1], [1, 2])), [1, 2, 3])
    both = op.Flatten(op.Concat(brightness, spread, axis=1))
    return op.affine(both, np.array([(-1, 1, 0), (0, 0, -1)]) / image.white, (dark, -light, flat))


def _by_camera(image: Image, config: Config, pooled: Value, dark: float, light: float) -> Value:
    """An image whose thumbnail has a side of under 3 pixels cannot be measured, and fails."""
    op, block, (gain, _) = pooled.op, camera.block_side(config), camera.settings(config)
    rows, columns = image.height / block, image.width / block  # Blocks that the edge cuts are left out.
    tests = [((-1 / gain,), -dark), ((1 / gain,), light), *((test.weights, test.limit) for test in config.camera_tests)]
    weights = np.array([np.pad(own, (0, STATISTICS - len(own))) for own, _ in tests])
    with op.subgraph("measured") as measured:
        excess = op.affine(statistics(pooled, rows, columns, config), weights.T, [-limit for _, limit in tests])
        op.output("excess", excess, np.float32, [None, len(tests)])
    with op.subgraph("too_small") as too_small:
        op.output(
            "failure", op.Expand(1.0, op.vector(op.Shape(pooled, end=1), len(tests))), np.float32, [None, len(tests)]
        )
    return op.If(op.Greater(op.Min(rows, columns), 2), then_branch=measured, else_branch=too_small)
