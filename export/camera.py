"""The statistics of a thumbnail, as csrc/core/camera.cpp defines them. There are N images, and S samples of each.

Constant matrices stand on the left of a product, or in `affine`, where quantisers pass over them.
"""

import numpy as np

from fixcore import camera
from fixcore.config import LUMA, Config
from fixcore.export.builder import Value

LEVEL, DARK, CLIPPED = 1 / 255, 0.1, 0.98
MOST_SAMPLES, DETAIL_PIXELS, FEWEST_DETAIL_ROWS, TILES = 2048, 2048, 32, 12
HUES, COSINES, SATURATIONS, RARE = 9, (0.93969, 0.76604, 0.5, 0.17365), (0.055, 0.18, 0.45), 2e-4
TINT = (-0.5, 1, -0.5)  # Green less magenta.


def statistics(pooled: Value, rows: Value, columns: Value, config: Config) -> Value:
    """(N, 131), of the first 3 or more rows and columns of (N, channels, any, any) means in the model's colours."""
    op, (gain, _) = pooled.op, camera.settings(config)
    to_rgb = gain * np.eye(3) if config.channels == 3 else np.full((3, 1), gain)
    step = _sample_step(rows, columns)
    grid = op.Slice(pooled, [0, 0], op.vector(rows, columns), [2, 3], op.vector(step, step))
    rgb = op.MatMul(to_rgb, op.Reshape(grid, [0, 0, -1]))  # (N, 3, S)
    upper = ((rows + 1) / 2 + step - 1) / step * op.Shape(grid, start=3)  # The samples in the upper half.
    means = op.ReduceMean(rgb, [2])
    parts = [*_light(rgb), *_colour(rgb, means), *_detail(pooled, rows, columns, to_rgb)]  # Each is (N, any, 1).
    return op.Concat(op.Flatten(op.Concat(*parts, axis=1)), op.Flatten(_hues(rgb, means, upper)), axis=1)


def _sample_step(rows: Value, columns: Value) -> Value:
    """The least that leaves few enough."""
    op = rows.op
    steps = op.Range(1, op.Squeeze(op.Max(rows, columns)) / int(MOST_SAMPLES**0.5) + 2, 1)
    samples = ((rows - 1) / steps + 1) * ((columns - 1) / steps + 1)
    return op.ReduceSum(op.Greater(samples, MOST_SAMPLES).to(np.int64)) + 1


def _kth(values: Value, rank: Value, largest: bool = False) -> Value:
    """Along the last axis, counting from 1."""
    op = values.op
    some, _ = op.TopK(values, rank, largest=int(largest), outputs=2)
    return op.Gather(some, [-1], axis=-1)


def _light(rgb: Value) -> list[Value]:
    op = rgb.op
    luma, count = op.MatMul([LUMA], rgb), op.Shape(rgb, start=2)
    middle, ranks = op.ReduceMean(luma, [2]), op.Ceil(count.to(np.float32) * [0.002, 0.02, 0.98]).to(np.int64)
    shadow_rank, black_rank, white_rank = op.Split(ranks, num_outputs=3, outputs=3)
    darkest, _ = op.TopK(luma, black_rank, largest=0, outputs=2)
    ends = op.Gather(darkest, op.vector(shadow_rank, black_rank) - 1, axis=2), _kth(luma, count - white_rank + 1, True)
    levels = op.Floor(op.Clip(op.Concat(*ends, axis=2), 0.0, 1.0) * 255.0 + 0.5) * LEVEL + [0, LEVEL, LEVEL]
    shadows, black, white = op.Split(levels, axis=2, num_outputs=3, outputs=3)
    contrast = op.Log(op.Sqrt(op.ReduceMean(_squared(luma - middle), [2])) + LEVEL / 2)
    extremes = op.Concat(op.Less(luma, DARK), op.Greater(op.ReduceMax(rgb, [1]), CLIPPED), axis=1).to(np.float32)
    return [middle, shadows, op.Log(white), contrast, black / white, op.Sqrt(op.ReduceMean(extremes, [2]))]


def _colour(rgb: Value, means: Value) -> list[Value]:
    op = rgb.op
    y, uv = op.Split(op.MatMul([LUMA, (1, 0, -1), TINT], rgb - means), [1, 2], axis=1, outputs=2)
    chroma = op.MatMul(np.ones((1, 2)), _squared(uv))
    explained = op.ReduceSumSquare(op.ReduceSum(uv * y, [2]), [1]) / (op.ReduceSumSquare(y, [2]) + 1e-12)
    unexplained = op.Relu(op.ReduceSum(chroma, [2]) - explained) / op.Shape(rgb, start=2).to(np.float32)
    vividness = op.Log(op.ReduceMean(_squared(_squared(chroma + LEVEL**2)), [2])) / 8.0
    ratios = op.MatMul([(1.0, -1, 0), (0, -1, 1)], op.Log(op.Clip(means, 0.0, 1.0) + LEVEL))
    return [op.Log(op.Sqrt(unexplained) + LEVEL), vividness, ratios]


def _hues(rgb: Value, means: Value, upper: Value) -> Value:
    op = rgb.op
    balanced = rgb * ((op.ReduceMean(means, [1]) + LEVEL) / (means + LEVEL))
    axes = [(1, 0, -1), np.multiply((-1, 2, -1), 0.57735), (1 / 3,) * 3]
    u, v, light = op.Split(op.MatMul(np.array(axes), balanced), axis=1, num_outputs=3, outputs=3)
    chroma = op.Sqrt(_squared(u) + _squared(v))

    def counted(holds: Value, each: float, kinds: int = 1) -> Value:
        return op.MatMul(np.full((1, kinds), float(each)), holds.to(np.float32))

    turn = counted(op.Less(op.Abs(v), chroma * np.array(COSINES)[:, None]), 1, len(COSINES))
    least = (light + DARK) * np.array(SATURATIONS)[:, None]
    count = op.Shape(rgb, start=2)
    # Bins run by side, half, light, saturation and hue. The first of the four saturations is grey.
    bins = op.Sum(
        op.Abs(turn - counted(op.Less(v, 0.0), HUES - 1)),
        counted(op.GreaterOrEqual(chroma, least), HUES, len(SATURATIONS)),
        counted(op.GreaterOrEqual(light, 0.5), 4 * HUES),
        op.GreaterOrEqual(op.Range(0, op.Squeeze(count), 1), upper).to(np.float32) * (8.0 * HUES),
        counted(op.Greater(u, 0.0), 16 * HUES),
    )
    bins = op.Flatten(bins).to(np.int64)
    rare = op.Expand(count.to(np.float32) * RARE, op.vector(op.Shape(rgb, end=1), 32 * HUES))
    counts = op.ScatterElements(rare, bins, op.Expand(1.0, op.Shape(bins)), axis=1, reduction="add")
    bluer, redder = op.Split(op.Log(counts).reshape(-1, 2, 4, 4 * HUES), axis=1, num_outputs=2, outputs=2)
    return op.Slice(redder - bluer, [HUES], [4 * HUES], [3])


def _detail(pooled: Value, rows: Value, columns: Value, to_rgb: np.ndarray) -> list[Value]:
    """On D rows, each with the rows above and below it."""
    op = pooled.op
    step = op.Max(op.Min(rows * columns / DETAIL_PIXELS, rows / FEWEST_DETAIL_ROWS), 1)
    middles = op.Range(1, op.Squeeze(rows - 1), op.Squeeze(step))
    lines = op.Gather(pooled, middles + np.array([[-1], [0], [1]]), axis=2)  # (N, channels, 3, D, any)
    lines = op.Reshape(op.Slice(lines, [0], columns, [4]), [0, 3 * to_rgb.shape[1], -1])
    luma, tint = np.kron(LUMA @ to_rgb, np.eye(3)), np.kron(TINT @ to_rgb, np.eye(3))
    mixed = op.MatMul(np.vstack([luma, luma[1] - luma[2], tint[1] - tint[2]]), lines).reshape(0, 5, -1, columns)
    around, falls = op.Split(mixed, [3, 2], axis=1, outputs=2)

    # The nine neighbours of each pixel, by column and then by row. Each direction joins two that face each other.
    shifted = (op.Slice(around, [x], [end], [3]) for x, end in enumerate([-2, -1, 2**31]))
    neighbours = op.Reshape(op.Concat(*shifted, axis=1), [0, 9, -1])
    before, after = np.eye(9)[[1, 3, 0, 6]], np.eye(9)[[7, 5, 8, 2]]
    differences = op.MatMul(np.vstack([after + before - 2 * np.eye(9)[4], after - before]), neighbours)
    log_rms = op.Log(op.ReduceMean(_squared(differences), [2]) + (LEVEL / 4) ** 2) / 2.0
    bends, slopes = op.Split(log_rms, axis=1, num_outputs=2, outputs=2)
    straight, diagonal = op.Split(bends - slopes, axis=1, num_outputs=2, outputs=2)
    streaks = op.MatMul([(1.0, -1, 0, 0), (0, 0, 1, -1)], bends)

    chequers = op.Abs(op.Slice(falls, [0], [-1], [3]) - op.Slice(falls, [1], columns, [3]))
    return [straight, op.ReduceMin(diagonal, [1]), streaks, *_grain(chequers, middles, rows, columns)]


def _grain(chequers: Value, middles: Value, rows: Value, columns: Value) -> list[Value]:
    """From (N, 2, D, columns - 1) chequers of the luma and of the tint, at the rows `middles`."""
    op = chequers.op

    def mean_over(members: Value, axis: int) -> Value:
        weights = members.to(np.float32)
        return weights / op.ReduceSum(weights, [axis])

    tile_of = op.Min(middles * TILES / rows, op.Range(0, op.Squeeze(op.Shape(middles)), 1))
    tile_rows = op.ReduceMax(tile_of) + 1
    numbers = op.Range(0, op.Squeeze(tile_rows), 1)
    down = mean_over(op.Equal(op.Unsqueeze(numbers, [1]), tile_of), 1)
    width = op.Squeeze(op.Shape(chequers, start=3))
    begins, ends = op.Split(width * np.add([[0], [1]], np.arange(TILES)) / TILES, num_outputs=2, outputs=2)
    x = op.Unsqueeze(op.Range(0, width, 1), [1])
    across = mean_over(op.And(op.GreaterOrEqual(x, begins), op.Less(x, op.Max(ends, begins + 1))), 0)
    tiles = op.Min(op.MatMul(op.MatMul(down, chequers), across), 1.0)  # (N, 2, tile_rows, TILES)
    smoothest = op.Log(_kth(op.Reshape(tiles, [0, 2, -1]), tile_rows * TILES / 50 + 1) + LEVEL)

    # All of the luma's tiles, and then those on the left, the right, the top and the bottom.
    quarter, across_quarter = (tile_rows + 3) / 4, np.arange(TILES) // (TILES // 4)
    is_top, is_bottom = (np.arange(5)[:, None] == part for part in (3, 4))
    first, end = op.Where(is_bottom, tile_rows - quarter, 0), op.Where(is_top, quarter, tile_rows)
    of_rows = mean_over(op.And(op.GreaterOrEqual(numbers, first), op.Less(numbers, end)), 1)
    of_columns = np.ones((5, TILES))
    of_columns[1:3] = across_quarter == 0, across_quarter == 3
    of_columns /= of_columns.sum(axis=1, keepdims=True)
    detail = op.ReduceSum(op.MatMul(of_rows, op.Gather(tiles, 0, axis=1)) * of_columns, [2])
    return [smoothest, op.Log(detail + LEVEL / 2)]


def _squared(x: Value) -> Value:
    return x * x
