import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fixcore import Predictor
from fixcore.backends import NATIVE
from fixcore.backends.native import NativeBackend
from fixcore.config import Config, Conv
from fixcore.kernels import _native, crop
from fixcore.modelfile import Metadata
from fixcore.nn.glimpse import survey
from fixcore.nn.overview import visit
from fixcore.stopping import StopRule

from helpers import ODD, noise, random_model

every_instruction_set = pytest.mark.parametrize("instruction_set", _native.instruction_sets())
OVERVIEW_CONVS = st.builds(Conv, st.integers(1, 20), st.sampled_from([1, 3, 5]), st.integers(1, 3))


@st.composite
def configs(draw):
    size = side = draw(st.integers(1, 12))
    convs = []
    for _ in range(draw(st.integers(0, 3))):
        convs.append(Conv(draw(st.integers(1, 70)), draw(st.integers(1, min(side, 5))), draw(st.integers(1, 3))))
        side = (side - convs[-1].kernel) // convs[-1].stride + 1
    heads, relative = draw(st.integers(1, 4)), draw(st.booleans())
    return Config(
        classes=tuple(map(str, range(draw(st.integers(2, 70))))),
        size=size,
        scales=draw(st.integers(1, 3)),
        channels=draw(st.sampled_from([1, 3])),
        mean=(0.4,),
        std=(0.5,),
        convs=tuple(convs),
        width=4 * heads * draw(st.integers(1, 9)),
        layers=draw(st.integers(1, 3)),
        heads=heads,
        feedforward=draw(st.integers(1, 150)),
        head_width=draw(st.sampled_from([0, 1, 17, 70])),
        encoder=draw(st.sampled_from(NATIVE["encoder"])),
        glimpse_width=draw(st.integers(1, 160)),
        core=draw(st.sampled_from(NATIVE["core"])),
        action=draw(st.sampled_from(NATIVE["action"])),
        position_code=draw(st.sampled_from(NATIVE["position_code"])),
        overview_pool=draw(st.sampled_from([1, 2, 3, 4, 8, 50])),
        overview_convs=tuple(draw(st.lists(OVERVIEW_CONVS, max_size=3))),
        position_unit=draw(st.sampled_from(["pixel", "image"])),
        move_unit="image" if relative else "pixel",
        max_move=0.5 if relative else 20.0,
        clamp=draw(st.booleans()),
        fixations=1,
        cache_length=draw(st.integers(1, 6)),
    )


def check_against_torch(config, instruction_set, count, channels):
    """torch follows the engine's fixations, so a rounding that moves a crop cannot part them."""
    model = random_model(config)
    engine = NativeBackend(Metadata(config), model.weights(), instruction_set=instruction_set)
    pixels, size = noise(count, 23, 41, channels), torch.tensor([41.0, 23.0])
    starts = np.random.default_rng(1).uniform(-5, 45, (count, 2)).astype(np.float32)
    episodes = engine.run(pixels, starts, StopRule(config.cache_length))

    centers = torch.from_numpy(episodes.fixations)
    glimpses = crop(torch.from_numpy(pixels).permute(0, 3, 1, 2), centers, config.size, config.scales)
    glimpses = torch.einsum("btsiyx,io->btsoyx", glimpses, torch.from_numpy(config.colour_matrix(channels)))
    logits, aims, *_ = model(glimpses, centers, size)
    if config.has_overview:  # Of places that all but tie, the engine may take either.
        places = survey(model, torch.from_numpy(pixels).permute(0, 3, 1, 2))
        for t in range(config.cache_length - 1):
            places = visit(places, centers[:, t], config.size)
            best = places[..., 2] >= places[..., 2].amax(dim=1, keepdim=True) - 1e-3
            assert (best & ((places[..., :2] - centers[:, t + 1, None]).abs().amax(dim=2) < 1e-2)).any(dim=1).all()
        aims = centers.roll(-1, dims=1)
    np.testing.assert_array_equal(episodes.fixations[:, 0], starts)
    np.testing.assert_allclose(np.log(episodes.beliefs), logits.log_softmax(-1), rtol=0, atol=1e-4)
    np.testing.assert_allclose(episodes.fixations[:, 1:], model.clamp_centers(aims, size)[:, :-1], rtol=0, atol=1e-2)


@every_instruction_set
@settings(max_examples=60)
@given(config=configs(), count=st.integers(1, 37), channels=st.sampled_from([1, 3]))
def test_any_config_matches_torch(instruction_set, config, count, channels):
    check_against_torch(config, instruction_set, count, channels)


@every_instruction_set
def test_a_model_of_the_thesiss_size_matches_torch(instruction_set):
    config = Config(classes=tuple("0123456789"), width=128, layers=3, heads=8, feedforward=512, clamp=False)
    check_against_torch(config, instruction_set, 5, 1)


def test_the_portable_path_is_always_there():
    assert _native.instruction_sets()[-1] == "portable"


def test_neither_the_batch_nor_the_threads_change_a_bit(native, scenes):
    starts = scenes.starts.numpy()
    together = native.batch(scenes.images, start=starts)
    np.testing.assert_array_equal(Predictor(threads=3).batch(scenes.images, start=starts).beliefs, together.beliefs)
    with ThreadPoolExecutor(4) as pool:
        alone = pool.map(lambda image, start: native(image, start=start), scenes.images, starts)
    for one, other in zip(alone, together, strict=True):
        np.testing.assert_array_equal(one.beliefs, other.beliefs)


def test_the_gil_is_released(native):
    """With the GIL held, the waiting thread could not wake before the batch was done."""
    images = np.zeros((8000, 10, 10, 1), np.uint8)
    starts, entered = np.full((len(images), 2), 5, np.float32), threading.Event()

    def classify():
        entered.set()
        return native._backend.run(images, starts, StopRule(10))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # Threads now change only when one of them gives up the GIL.
    try:
        with ThreadPoolExecutor(1) as pool:
            pending = pool.submit(classify)
            entered.wait()
            finished_first = pending.done()
    finally:
        sys.setswitchinterval(interval)
    assert not finished_first


def test_the_extension_refuses_what_would_take_it_out_of_bounds():
    weights, starts = random_model(ODD).weights(), np.zeros((1, 2), np.float32)
    with pytest.raises(ValueError, match="class_head"):
        NativeBackend(Metadata(replace(ODD, head_width=14)), weights)
    engine = NativeBackend(Metadata(ODD), weights)
    for arguments in [
        (noise(1, 9, 9, 3), starts, ODD.cache_length + 1),
        (noise(2, 9, 9, 3), starts, 1),
        (noise(1, 9, 9, 2), starts, 1),
        (noise(1, 9, 9), starts, 1),
        (noise(1, 9, 9, 3).astype(np.int8), starts, 1),
    ]:
        with pytest.raises(ValueError, match="must"):
            engine.run(*arguments[:2], StopRule(arguments[2]))
