import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fixcore import Predictor
from fixcore.backends.native import NativeBackend
from fixcore.config import Config
from fixcore.graph import Node, Shape, map_shapes
from fixcore.io.sources import callback_source
from fixcore.kernels import _native, crop
from fixcore.modelfile import Metadata
from fixcore.nn.glimpse import look, overview_map
from fixcore.nn.overview import visit
from fixcore.nn.step import begin, decode_step, stop_limits
from fixcore.plan import NATIVE
from fixcore.stopping import StopRule

from helpers import BRANCHING, KINDS, ODD, PHOTO, Recording, in_int8, noise, random_model

every_instruction_set = pytest.mark.parametrize("instruction_set", _native.instruction_sets())
OVERVIEW_CONVS = st.builds(Node, st.integers(1, 20), st.sampled_from([1, 3, 5]), st.integers(1, 3))


@st.composite
def configs(draw):
    size = side = draw(st.integers(1, 12))
    convs = []
    for _ in range(draw(st.integers(0, 3))):
        kernel, stride = draw(st.integers(1, 5)), draw(st.integers(1, 3))
        padding = draw(st.integers(max(kernel - side + 1, 0) // 2, kernel // 2))
        convs.append(Node(draw(st.integers(1, 70)), kernel, stride, padding))
        side = (side + 2 * padding - kernel) // stride + 1
    overview_convs = tuple(draw(st.lists(OVERVIEW_CONVS, max_size=3)))
    heads, relative = draw(st.integers(1, 4)), draw(st.booleans())
    return Config(
        classes=tuple(map(str, range(draw(st.integers(2, 70))))),
        multilabel=draw(st.booleans()),
        size=size,
        glimpse_pool=draw(st.integers(1, 3)),
        padding_mode=draw(st.sampled_from(["zeros", "edge"])),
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
        overview_convs=overview_convs,
        familiarity=bool(overview_convs) and draw(st.booleans()),
        stop_head=draw(st.booleans()),
        position_unit=draw(st.sampled_from(["pixel", "image"])),
        move_unit="image" if relative else "pixel",
        max_move=0.5 if relative else 20.0,
        clamp=draw(st.booleans()),
        fixations=1,
        cache_length=draw(st.integers(1, 6)),
    )


@st.composite
def graph_configs(draw):
    """With an encoder of any nodes, which may read any earlier maps."""
    size, scales, per_scale = draw(st.integers(1, 14)), draw(st.integers(1, 2)), draw(st.booleans())
    nodes, first = [], Shape(3 if per_scale else 3 * scales, size)
    for _ in range(draw(st.integers(1, 7))):
        shapes = map_shapes(nodes, first, "convs")
        back = draw(st.sampled_from([1, 1, *range(1, len(shapes) + 1)]))
        channels, side = shapes[-back]
        kernel, stride = draw(st.integers(1, 5)), draw(st.sampled_from([1, 1, 2, 3]))
        padding = draw(st.sampled_from([kernel // 2, max(kernel - side + 1, 0) // 2]))
        kind = draw(st.sampled_from(["conv", "conv", "conv", "depthwise", "max_pool"]))
        if kind == "max_pool":
            nodes.append(Node(0, kernel, stride, padding, "max_pool", back))
            continue
        channels = draw(st.just(channels) | st.integers(1, 90)) if kind == "conv" else channels
        activation = draw(st.sampled_from(["relu", "none", "relu6", "hardswish"]))
        node = Node(channels, kernel, stride, padding, "conv", back, kind == "depthwise", activation=activation)
        made = map_shapes([*nodes, node], first, "convs")[-1]
        residuals = [i for i in range(1, len(shapes) + 1) if shapes[-i] == made]
        nodes.append(replace(node, residual=draw(st.sampled_from([*residuals, 0]))))
    if per_scale or draw(st.booleans()):
        nodes.append(Node(op="mean"))
    return replace(KINDS["overview"], size=size, scales=scales, per_scale=per_scale, convs=tuple(nodes))


def check_against_torch(config, instruction_set, count, channels, model=None, tolerance=1e-4):
    """torch follows the engine's fixations, so a rounding that moves a crop cannot part them."""
    model = model or random_model(config)
    engine = NativeBackend(Metadata(config), model.weights(), instruction_set=instruction_set)
    pixels, size = noise(count, 23, 41, channels), torch.tensor([41.0, 23.0])
    starts = np.random.default_rng(1).uniform(-5, 45, (count, 2)).astype(np.float32)
    episodes = engine.run(pixels, starts, StopRule(config.cache_length))

    alone = engine.run_one(pixels[0], starts[:1], StopRule(config.cache_length))[0]
    np.testing.assert_array_equal(alone, episodes.beliefs[0])

    centers = torch.from_numpy(episodes.fixations)
    images, mode = torch.from_numpy(pixels).permute(0, 3, 1, 2), config.padding_mode
    glimpses = crop(images, centers, config.size, config.scales, pool=config.glimpse_pool, padding_mode=mode)
    glimpses = torch.einsum("btsiyx,io->btsoyx", glimpses, torch.from_numpy(config.colour_matrix(channels)))
    logits, aims, *_ = model(glimpses, centers, size)
    if all(node.dtype == "float32" for node in config.convs):  # So that torch's own rounding is not counted.
        logits = deepcopy(model).double()(glimpses.double(), centers.double(), size.double())[0]
    if config.has_overview:  # Of places that all but tie, the engine may take either.
        places = overview_map(model, images).places
        for t in range(config.cache_length - 1):
            places = visit(places, centers[:, t], config)
            best = places[..., 2] >= places[..., 2].amax(dim=1, keepdim=True) - 1e-3
            assert (best & ((places[..., :2] - centers[:, t + 1, None]).abs().amax(dim=2) < 1e-2)).any(dim=1).all()
        aims = centers.roll(-1, dims=1)
    np.testing.assert_array_equal(episodes.fixations[:, 0], starts)
    np.testing.assert_allclose(np.log(episodes.beliefs), model.beliefs(logits.double()).log(), rtol=0, atol=tolerance)
    np.testing.assert_allclose(episodes.fixations[:, 1:], model.clamp_centers(aims, size)[:, :-1], rtol=0, atol=1e-2)


@every_instruction_set
@settings(max_examples=60)
@given(config=configs(), count=st.integers(1, 37), channels=st.sampled_from([1, 3]))
def test_any_config_matches_torch(instruction_set, config, count, channels):
    check_against_torch(config, instruction_set, count, channels)


@every_instruction_set
@settings(max_examples=40)
@given(config=graph_configs(), count=st.integers(1, 7))
def test_any_graph_matches_torch(instruction_set, config, count):
    check_against_torch(config, instruction_set, count, 3)


@settings(max_examples=60)
@given(config=graph_configs(), count=st.integers(1, 7))
def test_any_graph_in_int8_matches_torch(config, count):
    model = in_int8(random_model(config))
    check_against_torch(model.config, "", count, 3, model, tolerance=0.05)


def widen_output(conv):
    """So that no sum is clipped to 8 bits, which would hide its error."""
    most = 255 * conv.input_scale * (conv.weight.float().abs().sum(dim=(1, 2, 3)) * conv.weight_scale).max()
    conv.output_scale.copy_(most / 120)
    conv.output_zero_point.fill_(128)


@every_instruction_set
@pytest.mark.parametrize(("channels", "kernel"), [(3, 7), (64, 3), (70, 1)])
def test_int8_sums_are_exact_with_the_largest_weights_and_inputs(instruction_set, channels, kernel):
    """Any saturation would show. The first convolution makes the channels that the second sums."""
    convs = (Node(channels, 1), Node(37, kernel, 2, kernel // 2, activation="none"), Node(op="mean"))
    model = in_int8(random_model(replace(KINDS["overview"], size=9, convs=convs)))
    second = model.encoder.convs[1]
    second.weight.copy_(torch.tensor([64, -64, 64]).repeat(13)[:37].view(-1, 1, 1, 1).expand_as(second.weight))
    second.input_zero_point.fill_(7)
    widen_output(second)
    model.encoder.convs[0].bias.fill_(2**23)  # So every byte is 255.
    check_against_torch(model.config, instruction_set, 2, 3, model)


@every_instruction_set
@pytest.mark.parametrize("zero_point", [0, 7, 128])
@pytest.mark.parametrize(("kernel", "stride", "count"), [(3, 1, 6), (3, 2, 5), (2, 1, 3), (5, 2, 1)])
def test_int8_skips_only_padding_that_adds_nothing(instruction_set, zero_point, kernel, stride, count):
    """Inputs of 255 leave no rounding, so a tap that was wrongly skipped would show."""
    convs = (Node(6, 1), Node(70, kernel, stride, kernel // 2, activation="none"))
    model = in_int8(random_model(replace(KINDS["overview"], size=4, convs=convs)))
    model.encoder.convs[1].input_zero_point.fill_(zero_point)
    widen_output(model.encoder.convs[1])
    model.encoder.convs[0].bias.fill_(2**23)
    check_against_torch(model.config, instruction_set, count, 3, model)


HEAVY = replace(
    BRANCHING,
    size=24,
    convs=(Node(64, 3, 1, 1), Node(64, 3, 1, 1, residual=1), Node(130, 3, 2, 1), Node(130, 3, 2, 1), Node(op="mean")),
    cache_length=9,
    thresholds=(),
)


@every_instruction_set
def test_a_heavy_encoder_matches_torch(instruction_set):
    """Its large maps go one image at a time, and its weights in blocks."""
    check_against_torch(HEAVY, instruction_set, 4, 3)


@pytest.mark.parametrize("thresholds", [(None,), (None, None, 0.0), (0.99, None, None, 0.99), (0.0,)])
def test_encoding_fixations_ahead_changes_no_bit(thresholds):
    engine, image = NativeBackend(Metadata(HEAVY), random_model(HEAVY).weights()), noise(90, 120, 3)
    rule, start = StopRule(HEAVY.cache_length, thresholds), np.float32([np.nan, 7])
    stepped = engine.run_in_steps(image, start[None], rule)
    np.testing.assert_equal(stepped, engine.run_one(image, start[None], rule))


@every_instruction_set
def test_a_model_of_the_thesiss_size_matches_torch(instruction_set):
    config = Config(classes=tuple("0123456789"), width=128, layers=3, heads=8, feedforward=512, clamp=False)
    check_against_torch(config, instruction_set, 5, 1)


@every_instruction_set
def test_a_photo_model_matches_torch(instruction_set):
    convs = tuple(Node(channels, 3, 2, padding=1) for channels in (16, 32, 64, 96))
    overview = {"overview_pool": 2, "overview_convs": (Node(16, 3, 2), Node(32, 3, 2), Node(32, 3))}
    check_against_torch(replace(PHOTO, size=48, convs=convs, width=64, **overview), instruction_set, 4, 3)


@settings(max_examples=40)
@given(config=configs(), channels=st.sampled_from([1, 3]), novelty=st.sampled_from([0.999, 1.001]))
def test_familiarity_ends_where_torch_ends_it(config, channels, novelty):
    config = replace(config, familiarity=True, overview_convs=config.overview_convs or (Node(3, 3),))
    model, pixels, rule = random_model(config), noise(1, 23, 41, channels), StopRule(1)
    images, start = torch.from_numpy(pixels).permute(0, 3, 1, 2), torch.tensor([[9.0, 12.0]])
    size, state, limits = torch.tensor([41.0, 23.0]), begin(model, images, start)[1], stop_limits(model, rule)
    features = decode_step(model, look(model, images, start), start, torch.tensor(0), size, state, limits).features
    gain = novelty**0.5 / model.familiarity(features).norm()
    for parameter in model.familiarity.parameters():
        parameter.mul_(gain)
    episodes = NativeBackend(Metadata(config), model.weights()).run(pixels, start.numpy(), rule)
    assert episodes.familiar.tolist() == [novelty < 1]


@settings(max_examples=60)
@given(config=configs(), channels=st.sampled_from([1, 3]), threshold=st.none() | st.floats(0, 0.6))
def test_reading_by_callbacks_changes_no_bit(config, channels, threshold):
    """An overview's blocks are whole here: the mean of one that is cut is rounded twice on its way from a source."""
    side = 5 * config.overview_pool
    engine, image = NativeBackend(Metadata(config), random_model(config).weights()), noise(side, 2 * side, channels)
    rule, start = StopRule(config.cache_length, (None, threshold), config.stop_head), np.float32([np.nan, 7])
    np.testing.assert_equal(
        engine.run_one(Recording(image), start[None], rule), engine.run_one(image, start[None], rule)
    )


@settings(max_examples=60)
@given(config=configs(), channels=st.sampled_from([1, 3]), threshold=st.none() | st.floats(0, 0.6))
def test_stepping_a_frame_at_a_time_changes_no_bit(config, channels, threshold):
    engine, image = NativeBackend(Metadata(config), random_model(config).weights()), noise(23, 41, channels)
    rule, start = StopRule(config.cache_length, (None, threshold)), np.float32([[np.nan, 7]])
    np.testing.assert_equal(engine.run_in_steps(image, start, rule), engine.run_one(image, start, rule))


def test_an_overview_takes_a_thumbnail_of_integers():
    engine, thumbnail = NativeBackend(Metadata(PHOTO), random_model(PHOTO).weights()), noise(30, 50, 3)
    kinds = (np.float32(thumbnail) / 255, thumbnail, thumbnail * np.uint16(257), 1 - np.float32(thumbnail) / 255)
    source = Recording(noise(120, 200, 3))
    steppers = (_native.Stepper(engine._engine, callback_source(source, pooled), StopRule(1)) for pooled in kinds)
    *same, other = (stepper.center().tolist() for stepper in steppers)
    assert same == [same[0]] * 3 and other != same[0]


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
    with pytest.raises(ValueError, match=r"encoder\.convs\.0"):
        NativeBackend(Metadata(replace(ODD, convs=(Node(5, 4, 2), Node(11, 2)))), weights)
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

    frame = noise(9, 9, 3)
    center, step, _ = engine.begin(frame, StopRule(None))
    for arguments in [(frame[..., :2], center), (frame, center[1:]), (frame[:0], center)]:
        with pytest.raises(ValueError, match="must"):
            step(*arguments)
    with pytest.raises(ValueError, match="cache is full"):
        for _ in range(ODD.cache_length + 1):
            step(frame, center)
    with pytest.raises(ValueError, match="a row and a column for each block"):
        engine = NativeBackend(Metadata(PHOTO), random_model(PHOTO).weights())
        _native.Stepper(engine._engine, callback_source(Recording(frame), frame), StopRule(None))
