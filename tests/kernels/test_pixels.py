"""The C++ reads any array in place, and stays inside it. `make sanitize` runs these under the sanitisers."""

from functools import cache

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from fixcore import plan
from fixcore.backends.native import NativeBackend
from fixcore.io.pixels import white_level
from fixcore.io.sources import ArraySource
from fixcore.kernels import _native, reference
from fixcore.modelfile import Metadata
from fixcore.stopping import StopRule

from helpers import KINDS, PHOTO, noise, random_model

TYPES = ["u1", "?", *(order + kind for order in "<>" for kind in ("u2", "f2", "f4", "f8"))]
SETS = st.sampled_from(_native.instruction_sets())
MODES = st.sampled_from(["zeros", "edge"])
MODELS = KINDS | {"photo": PHOTO}


@cache
def weights_of(kind):
    return random_model(MODELS[kind]).weights()


@st.composite
def arrays(draw):
    """(N, H, W, C) pixels in any layout, and the same as NCHW floats."""
    shape = [draw(st.integers(1, most)) for most in (2, 40, draw(st.sampled_from([40, 2500])))] + [
        draw(st.sampled_from([1, 3]))
    ]
    dtype, order = (
        np.dtype(draw(st.sampled_from(["u1"] * 6 + TYPES))),
        draw(st.just([0, 1, 2, 3]) | st.permutations(range(4))),
    )
    steps = draw(st.just([1] * 4) | st.lists(st.sampled_from([1, -1, 2]), min_size=4, max_size=4))
    stored = np.random.default_rng(0).random([shape[axis] * abs(steps[axis]) for axis in order])
    stored = (stored > 0.5 if dtype.kind == "b" else stored * white_level(np.empty(0, dtype))).astype(dtype)
    pixels = stored.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
    return pixels, torch.from_numpy(np.array(pixels, np.float32, order="C") / white_level(pixels)).permute(0, 3, 1, 2)


@settings(max_examples=300)
@given(
    arrays(),
    st.tuples(st.integers(1, 9), st.integers(1, 5), st.integers(1, 3), MODES)
    | st.tuples(st.integers(1, 50), st.just(1), st.integers(1, 4), MODES),
    st.tuples(*[st.floats(-60, 100, width=32) | st.floats(width=32)] * 2),
    SETS,
)
def test_the_crop_matches_the_reference(array, retina, center, instruction_set):
    pixels, floats = array
    centers = np.tile(np.float32(center), (len(pixels), 1, 1))
    expected = reference.crop(floats, torch.from_numpy(centers), *retina)
    np.testing.assert_allclose(_native.crop(pixels, centers, *retina, instruction_set), expected, atol=1e-5)


@settings(max_examples=200)
@given(arrays(), st.sampled_from([1, 2, 3, 4, 8, 16, 21, 256]), MODES, SETS)
def test_pooling_matches_torch(array, block, padding_mode, instruction_set):
    pixels, floats = array
    divisor = None if padding_mode == "edge" else block**2
    expected = F.avg_pool2d(floats, block, ceil_mode=True, divisor_override=divisor).permute(0, 2, 3, 1)
    np.testing.assert_allclose(_native.pool(pixels, block, padding_mode, instruction_set), expected, atol=1e-5)
    down, across = (side // 12 + 1 for side in pixels.shape[1:3])
    assert _native.brightness(pixels[0]) == pytest.approx(
        floats[0, :, down // 2 :: down, across // 2 :: across].mean().item(), abs=1e-4
    )


def test_the_widest_block_of_white_does_not_overflow():
    assert _native.pool(np.full((1, 256, 256, 3), 255, np.uint8), 256).tolist() == [[[[1, 1, 1]]]]


@pytest.mark.parametrize("view", [np.s_[..., 2::-1], np.s_[..., :3], np.s_[..., :0:-1], np.s_[..., 1:]])
@pytest.mark.parametrize("stored", [np.uint8, np.float32])
@pytest.mark.parametrize("instruction_set", _native.instruction_sets())
def test_views_of_rgba_are_read_as_their_copies(view, stored, instruction_set):
    pixels, centers = noise(1, 37, 2100, 4).astype(stored)[view], np.float32([[[2090, 30], [5, 5]]])
    for read in (
        lambda x: _native.pool(x, 4, "edge", instruction_set),
        lambda x: _native.crop(x, centers, 20, 2, 1, "edge", instruction_set),
    ):
        np.testing.assert_array_equal(read(pixels), read(pixels.copy()))


@settings(max_examples=50)
@given(arrays(), st.floats(0, 1))
def test_an_image_is_blank_if_its_grid_is_flat(array, flat):
    pixels, floats = array
    grid = floats[..., :: pixels.shape[1] // 64 + 1, :: pixels.shape[2] // 64 + 1]
    spreads = (grid - grid[..., :1, :1]).abs().amax(dim=(1, 2, 3)).numpy()
    means, blank = _native.grid_stats_batch(pixels, flat)
    assert ((blank == (spreads <= flat)) | np.isclose(spreads, flat, atol=1e-6)).all()
    assert means[0] == _native.brightness(pixels[0])


@settings(max_examples=400)
@given(st.sampled_from(list(MODELS)), st.data(), st.sampled_from([-1, 0, 1, 2, 3, 7, 2**14, 2**40]))
def test_a_config_or_layer_that_the_tensors_do_not_fit_is_refused_or_runs(kind, data, value):
    config = MODELS[kind]
    arrays = plan.model_arrays(config, weights_of(kind))
    name = data.draw(st.sampled_from([name for name, array in arrays.items() if np.asarray(array).dtype == np.int64]))
    numbers = np.ravel(arrays.pop(name)).tolist()
    if (place := data.draw(st.integers(-1, len(numbers)))) >= 0:  # Or else it is left out.
        arrays[name] = [*numbers[:place], value, *numbers[place + 1 :]]
    try:
        engine = _native.Engine(plan.pack(arrays), "")
    except ValueError as error:
        assert any(cause in str(error) for cause in ("out of range", "wrong size", "does not fit the graph"))
    else:
        episodes, _ = engine.run(noise(5, 19, 23, 3), np.full((5, 2), np.nan, np.float32), StopRule(4), 1)
        assert episodes[1].tolist() == [4] * 5


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("scale", [0, 1e10, 1e38])
def test_wild_weights_pixels_and_centres_run_to_the_end(kind, scale):
    config = MODELS[kind]
    weights = {name: np.sign(array) * np.float32(scale) for name, array in weights_of(kind).items()}
    engine = NativeBackend(Metadata(config), weights, threads=2)
    starts = np.float32([[np.nan, 3], [3e38, -3e38], [np.inf, -np.inf], [5, 5]])
    for pixels in (noise(4, 19, 23, 3), np.full((4, 1, 1, 1), np.nan), np.full((4, 40, 9, 1), np.inf)):
        assert engine.run(pixels, starts, StopRule(5)).steps.tolist() == [5] * 4
        for image, start in zip(pixels, starts, strict=True):
            assert engine.run_in_steps(image, start[None], StopRule(5))[0].shape == (5, 3)
    for start in starts:
        assert engine.run_one(ArraySource(noise(19, 23, 3)), start[None], StopRule(5))[0].shape == (5, 3)
