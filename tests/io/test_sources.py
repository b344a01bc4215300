"""A model reads from a source what it would have read from the whole array."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fixcore import FixcoreError
from fixcore.config import Config
from fixcore.io.loading import open_source
from fixcore.io.sources import ArraySource, read_glimpse, read_pooled

from helpers import noise

SIDES = st.integers(1, 40)
MODES = st.sampled_from(["zeros", "edge"])
COORDINATES = st.floats(-70, 110, width=32)


def retina(**keys):
    return Config(("a", "b"), convs=(), **keys)


def means(pixels, factor):
    rows, columns = (range(0, side, factor) for side in pixels.shape[:2])
    return np.array([[pixels[y : y + factor, x : x + factor].mean((0, 1)) for x in columns] for y in rows]) / 255


@given(SIDES, SIDES, COORDINATES, COORDINATES, st.integers(1, 5), st.integers(1, 3), MODES)
def test_a_glimpse_is_a_window_of_the_padded_image(height, width, x, y, size, pool, mode):
    pixels, center = noise(height, width, 3), np.array([x, y], np.float32)
    config = retina(size=size, scales=3, glimpse_pool=pool, padding_mode=mode)
    padded = np.pad(pixels, [(150, 150), (150, 150), (0, 0)], "edge" if mode == "edge" else "constant")
    for scale, found in enumerate(read_glimpse(open_source(pixels), center, config)):
        side = size * pool << scale
        left, top = np.floor(center - np.float32((side - 1) / 2)).astype(int) + 150
        expected = means(padded[top : top + side, left : left + side], pool << scale)
        np.testing.assert_allclose(found.transpose(1, 2, 0), expected, atol=1e-6)


@pytest.mark.parametrize("mode", ["zeros", "edge"])
@pytest.mark.parametrize("x", [np.nan, np.inf, -np.inf])
def test_a_centre_that_is_nowhere_gives_zeros(mode, x):
    assert not read_glimpse(open_source(noise(9, 9)), np.array([x, 4], np.float32), retina(padding_mode=mode)).any()


@given(SIDES, SIDES, st.integers(1, 9), MODES)
def test_the_overview_takes_the_means_of_blocks(height, width, block, mode):
    pixels = noise(height, width, 3)
    padded = np.pad(pixels, [(0, -height % block), (0, -width % block), (0, 0)]) if mode == "zeros" else pixels
    found = read_pooled(open_source(pixels), retina(overview_pool=block, padding_mode=mode))
    np.testing.assert_allclose(found, means(padded, block), atol=1e-6)


@pytest.mark.parametrize(
    ("returned", "cause"),
    [
        (noise(3, 3), r"thumbnail\(\) returned the shape \(3, 3, 1\), where \(2, 2, 1\)"),
        (np.full((2, 2), 200.0), "from 0 to 1"),
        (None, "must return an array"),
    ],
)
def test_a_source_that_breaks_the_protocol_is_told_how(returned, cause):
    source = ArraySource(noise(16, 16, 1))
    source.thumbnail = lambda factor: returned
    with pytest.raises(FixcoreError, match=cause):
        read_pooled(source, retina())
