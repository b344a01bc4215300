"""The crop's contract, for every kernel. test_triton.py runs this file again under Triton's interpreter."""

import math
import os

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fixcore import FixcoreError, kernels
from fixcore.kernels import _native, cpu_crop, reference

from helpers import noise

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
HAS_TRITON = INTERPRETED or torch.cuda.is_available()
DEVICE = {"reference": "cpu", "cpp": "cpu", "triton": "cpu" if INTERPRETED else "cuda"}
WHITE = {np.uint8: 255, np.uint16: 65535, np.float32: 1, np.float64: 1}
MODES = ["zeros", "edge"]
DENSE = {  # From (N, H, W, 3) bytes.
    "rgb": lambda x: x,
    "grey": lambda x: x[..., :1].copy(),
    "floats": lambda x: np.float32(x[..., :1]),
    "planes": lambda x: x.transpose(0, 3, 1, 2).copy().transpose(0, 2, 3, 1),
}


@pytest.fixture(scope="module", params=["reference", "cpp"] + ["triton"] * HAS_TRITON)
def crop(request):
    if request.param == "triton":
        from fixcore.kernels import triton_crop as module
    else:
        module = {"reference": reference, "cpp": cpu_crop}[request.param]
    device = DEVICE[request.param]

    def run(images, centers, size, scales=1, **options):
        points = torch.tensor(centers, device=device).float()
        return module.crop(images.to(device), points, size, scales, **options).cpu()

    return run


def by_definition(image, center, size, scales, pool=1, padding_mode="zeros"):
    """One glimpse, a pixel at a time."""
    channels, height, width = image.shape
    out = np.zeros((scales, channels, size, size))
    for scale in range(scales):
        block, side = pool * 2**scale, size * pool * 2**scale
        left, top = (math.floor(c - side / 2 + 0.5) for c in center)
        for y, x in np.ndindex(side, side):
            row, column = min(max(top + y, 0), height - 1), min(max(left + x, 0), width - 1)
            if padding_mode == "edge" or (row, column) == (top + y, left + x):
                out[scale, :, y // block, x // block] += image[:, row, column] / block**2
    return out / WHITE[image.dtype.type]


def test_a_window_worked_by_hand(crop):
    image = torch.arange(24, dtype=torch.float32).view(1, 1, 4, 6)
    glimpses = crop(image, [[[4.0, 1.0], [0.4, 3.6]]], 2, 2)[0, :, :, 0].tolist()
    assert glimpses[0] == [[[3, 4], [9, 10]], [[5 / 4, 9 / 4], [46 / 4, 54 / 4]]]
    assert glimpses[1][0] == [[0, 18], [0, 0]]


@settings(max_examples=60)
@given(st.data())
def test_any_shape_type_and_layout(crop, data):
    batch, steps, channels, scales = (data.draw(st.integers(1, 3)) for _ in range(4))
    height, width, size = (data.draw(st.integers(1, most)) for most in (17, 17, 7))
    dtype = data.draw(st.sampled_from(list(WHITE)))
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    pixels = (rng.random((batch, channels, 2 * height, width + 1)) * WHITE[dtype]).astype(dtype)
    images = torch.from_numpy(pixels)
    if data.draw(st.booleans()):
        images = images.contiguous(memory_format=torch.channels_last)
    images = images[:, :, ::2, 1:]
    centers = rng.integers(-24, 96, (batch, steps, 2)) / 4  # Quarters land on every rounding boundary.
    options = {"pool": data.draw(st.integers(1, 4 - scales)), "padding_mode": data.draw(st.sampled_from(MODES))}

    got = crop(images, centers, size, scales, **options)
    expected = [
        [by_definition(images[b].numpy(), c, size, scales, **options) for c in centers[b]] for b in range(batch)
    ]
    assert got.dtype == torch.float32
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-6)


def test_a_glimpse_larger_than_one_block_of_work(crop):
    image = noise(1, 45, 60)
    got = crop(torch.from_numpy(image)[None], [[[31.0, 20.0]]], 37)
    np.testing.assert_allclose(got[0, 0], by_definition(image, (31, 20), 37, 1), rtol=0, atol=1e-7)


@pytest.mark.parametrize("far", [math.nan, math.inf, -math.inf, 1e30, -1e30, 2.0**32 + 3, -(2.0**63)])
def test_a_centre_that_is_nowhere_gives_zeros(crop, far):
    images = torch.full((1, 2, 6, 6), torch.nan)
    assert not crop(images, [[[far, 3.0], [3.0, far], [far, far]]], 3, 2).any()


def test_the_edge_is_repeated_to_any_finite_centre(crop):
    image = torch.arange(1.0, 7).view(1, 1, 2, 3)
    centers = [[[0.0, 2.0], [3e38, -3e38], [-1e30, 1.0], [math.inf, 1.0], [1.0, -math.inf], [math.nan, 1.0]]]
    glimpses = crop(image, centers, 2, padding_mode="edge")[0].flatten(1).tolist()
    assert glimpses == [[4, 4, 4, 4], [3, 3, 3, 3], [1, 1, 4, 4]] + [[0, 0, 0, 0]] * 3


@pytest.mark.parametrize("crop", ["reference"] + ["triton"] * HAS_TRITON, indirect=True)
@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz])
def test_float8_is_read_as_torch_reads_it(crop, dtype):
    images = torch.linspace(-2, 2, 48).view(1, 2, 4, 6).to(dtype)
    expected = by_definition(images[0].float().numpy(), (1, 2), 3, 2)
    np.testing.assert_allclose(crop(images, [[[1.0, 2.0]]], 3, 2)[0, 0], expected, rtol=0, atol=1e-7)


def test_offsets_past_two_to_the_31(crop):
    images = torch.empty((60, 3, 3000, 4000), dtype=torch.uint8)  # Only the touched pages are ever mapped.
    images[-1, -1, -2:, -2:] = torch.tensor([[51, 102], [153, 255]])
    centers = [[[math.nan, math.nan]]] * 59 + [[[3999.0, 2999.0]]]
    np.testing.assert_allclose(crop(images, centers, 2)[-1, 0, 0, -1], [[0.2, 0.4], [0.6, 1]], rtol=1e-6)


def test_an_empty_batch(crop):
    assert crop(torch.zeros(0, 3, 5, 5), np.zeros((0, 2, 2)), 4).shape == (0, 2, 1, 3, 4, 4)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, torch.float16, torch.bfloat16])
def test_the_public_crop_takes_centres_with_or_without_steps(dtype):
    images, centers = torch.ones(1, 3, 9, 9, dtype=dtype), torch.tensor([[4, 5]])
    single, several = kernels.crop(images, centers, 2, scales=2), kernels.crop(images, centers[:, None], 2, scales=2)
    assert single.shape == (1, 2, 3, 2, 2) and several.shape == (1, 1, 2, 3, 2, 2)
    assert (single == (1 / 255 if dtype == torch.uint8 else 1)).all() and torch.equal(single, several[:, 0])


def test_each_device_gets_its_kernel():
    assert kernels._kernel_for("cpu", "torch.uint8") is cpu_crop.crop
    assert kernels._kernel_for("mps", "torch.uint8") is reference.crop
    pytest.importorskip("triton")
    assert kernels._kernel_for("cuda", "torch.uint8").__module__ == "fixcore.kernels.triton_crop"


@pytest.mark.parametrize(
    ("images", "centers", "size", "cause"),
    [
        (torch.zeros(1, 5, 5), torch.zeros(1, 2), 2, r"\(B, C, H, W\)"),
        (torch.zeros(1, 1, 5, 5, dtype=torch.int64), torch.zeros(1, 2), 2, "int64"),
        (torch.zeros(2, 1, 5, 5), torch.zeros(1, 2), 2, r"centers must be \(2, 2\)"),
        (torch.zeros(1, 1, 5, 5), torch.zeros(1, 2), 0, "size"),
        (torch.zeros(1, 1, 5, 5), torch.zeros(1, 2), 2.5, "size"),
        (np.zeros((1, 1, 5, 5)), torch.zeros(1, 2), 2, "tensors"),
    ],
)
def test_bad_arguments_are_named(images, centers, size, cause):
    with pytest.raises(FixcoreError, match=cause):
        kernels.crop(images, centers, size)


@pytest.mark.parametrize("options", [{"pool": 0}, {"pool": 129}, {"pool": 1.5}, {"padding_mode": "reflect"}])
def test_bad_options_are_named(options):
    with pytest.raises(FixcoreError, match=next(iter(options))):
        kernels.crop(torch.zeros(1, 1, 5, 5), torch.zeros(1, 2), 2, 2, **options)


@pytest.mark.parametrize("instruction_set", _native.instruction_sets())
@settings(max_examples=60)
@given(st.integers(1, 4), st.integers(1, 40), st.integers(1, 40), st.integers(1, 36), st.sampled_from(list(DENSE)))
def test_single_pixels_of_dense_arrays_are_exact(instruction_set, batch, height, width, size, layout):
    """These take paths of their own. For a small window, the loads run on into the next row and the next image."""
    images = DENSE[layout](noise(batch, height, width, 3))
    centers = np.random.default_rng(0).uniform(-size, (width + size, height + size), (batch, 30, 2)).astype(np.float32)
    expected = reference.crop(torch.from_numpy(images).movedim(3, 1), torch.from_numpy(centers), size, 1)
    np.testing.assert_array_equal(_native.crop(images, centers, size, 1, instruction_set=instruction_set), expected)
