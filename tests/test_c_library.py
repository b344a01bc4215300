"""The C library gives the answers of `Predictor`, and a status for whatever is wrong."""

import ctypes
import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_size_t, c_void_p
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest

from fixcore import Predictor, load_image, modelfile
from fixcore.config import STOP_REASONS, CameraTest
from fixcore.export.c_bundle import KERNELS, LIBRARY
from fixcore.export.c_client import Image, Library, LibraryError, Options, Point
from fixcore.plan import compile_model

from helpers import BRANCHING, KINDS, ODD, PHOTO, ROOT, in_int8, noise, random_model, save_model

FORMAT_1 = ROOT / "tests" / "data" / "format-1"
BUNDLED = json.loads((FORMAT_1 / "bundled" / "expected.json").read_text())
STREET = PIL.Image.open(ROOT / "examples" / "streets" / "crosswalk.jpg").convert("RGB")
BAD_ARGUMENT, BAD_MODEL, CANNOT_READ, STREAM_FULL = range(1, 5)

SEEN = {"seen_widths": (58, 58), "seen_heights": (33, 33), "seen_brightness": (0.4, 0.6)}
BRIGHT = (CameraTest("is too bright", (1.0,), 0.6),)
CONFIGS = {
    "odd": ODD,
    **KINDS,
    "features": replace(PHOTO, **SEEN, detection_head=True, padding_mode="zeros"),
    "no features": replace(PHOTO, **SEEN, familiarity=False, camera_tests=BRIGHT),
    "no overview": replace(KINDS["lstm"], **SEEN, camera_tests=BRIGHT),
    "no background": replace(PHOTO, background=""),
    "int8": BRANCHING,
}

library = Library(LIBRARY)


def plan_of(model):
    metadata, weights = modelfile.load(modelfile.resolve(model))
    return compile_model(metadata.config, weights)


def options_of(start=None, max_fixations=0, threshold=0, early_stop=True, resize=None):
    return Options(start and ctypes.pointer(Point(*start)), max_fixations, threshold, not early_stop, resize is False)


class Model:
    """It is called as a `Predictor` is."""

    def __init__(self, model):
        self.handle = library.load(plan_of(model))

    def __del__(self):
        library.call("model_free", self.handle)

    def __call__(self, pixels, order="", **options):
        return library.predict(self.handle, Image.of(pixels, order), options_of(**options) if options else None)

    @property
    def classes(self):
        count = library.call("model_class_count", self.handle)
        return [library.call("model_class_name", self.handle, i).decode() for i in range(count)]


class Stream:
    def __init__(self, model, **options):
        self.model, self.handle = model, library.create("stream_begin", model.handle, byref(options_of(**options)))

    def __del__(self):
        library.call("stream_free", self.handle)

    def step(self, pixels):
        return library.take(self.model.handle, library.create("stream_step", self.handle, byref(Image.of(pixels))))

    @property
    def gaze(self):
        point = library.call("stream_gaze", self.handle)
        return [point.x, point.y]


def street(scale=1):
    return np.array(STREET.resize((round(300 * scale), round(400 * scale)), PIL.Image.Resampling.LANCZOS))


def assert_same(got, expected, classes):
    np.testing.assert_allclose(got.beliefs, expected.beliefs, rtol=0, atol=1e-5)
    np.testing.assert_allclose(got.fixations, expected.fixations, rtol=1e-5, atol=1e-4)
    assert (got.best, got.label, [classes[i] for i in got.labels]) == (expected.index, expected.label, expected.labels)
    assert (STOP_REASONS[got.stop_reason], got.familiar) == (expected.stop_reason, expected.familiar)
    np.testing.assert_allclose(got.probs, expected.probs, rtol=0, atol=1e-5)
    assert got.score == got.probs[got.best] and len(got.findings) == len(expected.findings)
    for (index, *numbers, box), theirs in zip(got.findings, expected.findings, strict=True):
        assert classes[index] == theirs.label
        np.testing.assert_allclose([*numbers, *box], [*theirs[1:4], *theirs.box], rtol=1e-4, atol=1e-3)


def assert_recorded(model, expected, pixels):
    assert model.classes == expected["classes"]
    for episode in expected["episodes"]:
        got = model(pixels, **episode["options"])
        np.testing.assert_allclose(got.beliefs, episode["beliefs"], atol=1e-4)
        np.testing.assert_allclose(got.fixations, episode["fixations"], atol=1e-3)
        assert STOP_REASONS[got.stop_reason] == episode["stop_reason"]
    stream, whole = Stream(model), expected["episodes"][0]["beliefs"]
    np.testing.assert_allclose([stream.step(pixels).probs for _ in whole], whole, atol=1e-4)


def status_of(function, *arguments, match, **keywords):
    with pytest.raises(LibraryError, match=match) as caught:
        function(*arguments, **keywords)
    return caught.value.status


@pytest.fixture(scope="module")
def signs():
    return Model("crossing-signs")


@pytest.mark.parametrize("name", BUNDLED)
def test_bundled_models_give_their_recorded_answers(name):
    assert_recorded(Model(name), BUNDLED[name], np.atleast_3d(load_image(FORMAT_1 / "bundled" / f"{name}.png")))


@pytest.mark.parametrize("kind", [".", "overview", "lstm", "resnet"])
def test_models_of_format_1_give_their_recorded_answers(kind):
    expected = json.loads((FORMAT_1 / kind / "expected.json").read_text())
    pixels = np.atleast_3d(np.array(expected["image"], np.uint8))
    assert_recorded(Model(FORMAT_1 / kind / "model.safetensors"), expected, pixels)


@pytest.mark.parametrize(("name", "folder"), [("coffee-leaves", "leaves"), ("crossing-signs", "streets")])
@pytest.mark.parametrize("scale", [1, 0.1, 0.37, 0.5, 1.03, 1.6, 2])
def test_the_photo_models_name_their_samples_at_any_size(open_predictor, name, folder, scale):
    model, predictor = Model(name), open_predictor("native", name)
    for path in (ROOT / "examples" / folder).glob("*.jpg"):
        photo = PIL.Image.open(path)
        pixels = np.array(photo.resize([round(side * scale) for side in photo.size]))
        assert_same(got := model(pixels), predictor(pixels), predictor.classes)
        assert got.label == path.stem or scale < 1


@pytest.mark.parametrize("kind", CONFIGS)
def test_every_kind_of_model_answers_and_streams_as_in_python(tmp_path, kind):
    network = random_model(CONFIGS[kind])
    file = save_model(tmp_path / "model.safetensors", in_int8(network) if kind == "int8" else network)
    model, predictor = Model(file), Predictor(file)
    assert model.classes == list(predictor.classes)
    cases = [{}, {"early_stop": False}, {"threshold": 0.55}, {"start": (-3, np.nan)}, {"max_fixations": 2}]
    for seed, shape in enumerate([(33, 58, 3), (33, 58, 1), (66, 116, 3), (80, 141, 1), (20, 35, 3), (9, 200, 3)]):
        bytes_ = noise(*shape, seed=seed)
        for pixels in (bytes_, bytes_ // 4 + 190, bytes_ * np.uint16(200), np.float32(bytes_ / 255)):
            for options in (*cases, {"resize": False}):
                assert_same(model(pixels, **options), predictor(pixels, **options), predictor.classes)
            ours, theirs = Stream(model), predictor.stream()
            for frame in (pixels, pixels, bytes_, pixels[::-1], pixels[:20]):
                assert_same(ours.step(frame), theirs.step(frame), predictor.classes)
                np.testing.assert_allclose(ours.gaze, theirs.gaze, rtol=1e-5, atol=1e-4)


def test_several_labels_come_likeliest_first_and_without_the_background(tmp_path):
    network = random_model(PHOTO)
    network.class_head.out.weight.zero_()
    for biases, best, labels in [((1, 2, 3), 1, [1, 0]), ((1, -2, 3), 0, [0]), ((-1, -2, -3), 2, [])]:
        network.class_head.out.bias.numpy()[:] = biases
        got = Model(save_model(tmp_path / "model.safetensors", network))(noise(30, 30, 3))
        assert (got.best, got.labels) == (best, labels)


@pytest.mark.parametrize("scale", [1, 1.7])
def test_a_failing_camera_is_unfamiliar(signs, open_predictor, scale):
    pixels, predictor = street(scale), open_predictor("native", "crossing-signs")
    assert signs(pixels).familiar and Stream(signs).step(pixels).familiar
    spoiled = [
        pixels // 12,
        0 * pixels + 128,
        pixels[..., ::-1].copy(),
        street(0.25),
        pixels[:40, :90],
        noise(*pixels.shape),
    ]
    for one in spoiled:
        assert not (signs(one).familiar or Stream(signs).step(one).familiar or predictor(one).familiar)


def test_a_digit_model_judges_size_brightness_and_blankness():
    model, digit = Model("mnist-28"), np.atleast_3d(load_image(FORMAT_1 / "bundled" / "mnist-28.png"))
    assert model(digit).familiar
    assert not any(model(one).familiar for one in (255 - digit, 0 * digit, np.tile(digit, (4, 4, 1))))


@pytest.mark.parametrize("name", ["crossing-signs", "mnist-cued-50"])
@pytest.mark.parametrize("scale", [1, 0.7])
@pytest.mark.parametrize(("dtype", "white"), [(np.uint8, 255), (np.uint16, 65535), (np.float32, 1)])
def test_no_order_and_no_stride_changes_the_answer(name, scale, dtype, white):
    model, rgb = Model(name), (street(scale) * (white / 255)).astype(dtype)
    junk = np.full_like(rgb[..., :1], np.nan if white == 1 else 77)
    bgr, expected = rgb[..., ::-1].copy(), model(rgb)
    layouts = [
        (bgr, "bgr"),
        (np.dstack([rgb, junk]), "rgba"),
        (np.dstack([bgr, junk]), "bgra"),
        (np.hstack([rgb, junk.repeat(3, axis=2)])[:, : rgb.shape[1]], "rgb"),
        (rgb[::-1].copy()[::-1], "rgb"),
    ]
    for pixels, order in layouts:
        got = model(pixels, order)
        np.testing.assert_allclose(got.beliefs, expected.beliefs, rtol=0, atol=1e-5)
        assert got.familiar == expected.familiar
    dense = Image.of(rgb)
    dense.row_stride = 0
    assert library.predict(model.handle, dense).beliefs.tolist() == expected.beliefs.tolist()


def test_threads_share_one_model(signs):
    """ctypes gives up the GIL for each call."""

    def answers(pixels):
        stream = Stream(signs)
        return [got.beliefs.tolist() for got in (signs(pixels), stream.step(pixels), stream.step(pixels))]

    images = [np.roll(street((1, 0.6)[i % 2]), 9 * i, axis=1) for i in range(12)]
    alone = list(map(answers, images))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(answers, images * 8)) == alone * 8


def test_a_gaze_is_in_the_callers_pixels_and_outlasts_a_refused_frame(signs):
    stream, pixels = Stream(signs, start=(20, np.nan)), street(0.5)
    np.testing.assert_equal(stream.gaze, [20, np.nan])
    library.attempt("stream_set_gaze", stream.handle, Point(np.nan, 30))
    assert (
        status_of(library.attempt, "stream_set_gaze", stream.handle, Point(np.inf, 0), match="finite") == BAD_ARGUMENT
    )
    assert status_of(stream.step, np.float32(pixels), match="from 0 to 1") == BAD_ARGUMENT
    got = stream.step(pixels)
    assert (
        got.fixations.tolist() == [[20, 30]] and got.probs.tolist() == signs(pixels, start=(20, 30)).beliefs[0].tolist()
    )


def test_a_stream_outlives_its_model_and_says_when_it_is_full():
    handle, pixels = library.load(plan_of("mnist-cued-50")), noise(50, 50, 1)
    stream = library.create("stream_begin", handle, None)
    library.call("model_free", handle)
    for _ in range(Predictor().config.cache_length):
        library.call("prediction_free", library.create("stream_step", stream, byref(Image.of(pixels))))
    assert status_of(library.create, "stream_step", stream, byref(Image.of(pixels)), match="full") == STREAM_FULL
    library.call("stream_free", stream)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"pixels": None}, "NULL"),
        ({"width": 0}, "sides"),
        ({"height": -1}, "sides"),
        ({"height": 2**24 + 1}, "sides"),
        ({"row_stride": 899}, "row_stride"),
        ({"row_stride": -899}, "row_stride"),
        ({"row_stride": -(2**63)}, "row_stride"),
        ({"type": 3}, "type"),
        ({"order": -1}, "order"),
        ({"order": 5}, "order"),
        ({"width": 2**20, "height": 2**20, "row_stride": 0}, "over the limit"),
    ],
)
def test_a_bad_image_is_refused(signs, change, cause):
    image = Image.of(pixels := street())
    for name, value in change.items():
        setattr(image, name, value)
    assert status_of(library.predict, signs.handle, image, match=cause) == BAD_ARGUMENT
    assert signs(pixels).label == "crosswalk"


@pytest.mark.parametrize(
    "options",
    [{"max_fixations": -1}, {"max_fixations": 2000}, {"threshold": 1.5}, {"threshold": np.nan}, {"start": (np.inf, 0)}],
)
def test_a_bad_option_is_named(signs, options):
    assert status_of(signs, street(), match=next(iter(options)), **options) == BAD_ARGUMENT


@pytest.mark.parametrize("value", [np.nan, -0.1, 2])
def test_a_stray_float_under_a_glimpse_is_refused(value):
    model, pixels = Model("mnist-cued-50"), np.zeros((50, 50, 1), np.float32)
    pixels[25, 25] = value
    for call in (model, Stream(model).step):
        assert status_of(call, pixels, match="from 0 to 1") == BAD_ARGUMENT


def test_null_is_refused_or_gives_nothing(signs):
    image = byref(Image.of(pixels := street()))
    for name, *arguments in [
        ("model_load", None),
        ("model_from_bytes", None, c_size_t(9)),
        ("predict", None, image, None),
        ("predict", signs.handle, None, None),
        ("stream_begin", None, None),
        ("stream_step", None, image),
    ]:
        assert status_of(library.create, name, *arguments, match="NULL") == BAD_ARGUMENT
        handle = c_void_p(1)
        assert library.call(name, *arguments, byref(handle), None) == BAD_ARGUMENT and handle.value is None
    assert library.call("predict", signs.handle, image, None, None, None) == BAD_ARGUMENT
    assert library.call("stream_set_gaze", None, Point(), None) == BAD_ARGUMENT
    for name in ("label", "score", "label_count", "labels", "probs", "familiar", "fixation_count", "fixations"):
        assert not library.call(f"prediction_{name}", None)
    assert library.call("prediction_index", None) == -1 and not library.call("model_class_count", None)
    assert [library.call("model_class_name", signs.handle, i) for i in (-1, 2)] == [None, None]
    for kind in ("model", "prediction", "stream"):
        library.call(f"{kind}_free", None)
    assert signs(pixels).label == "crosswalk"


def test_a_file_that_is_missing_or_damaged_is_refused(tmp_path):
    data, file = plan_of("mnist-28"), tmp_path / "model.plan"
    for path in (file, tmp_path, tmp_path / ("long" * 200)):
        assert status_of(library.create, "model_load", bytes(path), match="cannot read") == CANNOT_READ
    for damaged, cause in [
        (b"", "not a fixcore plan"),
        (modelfile.resolve("mnist-28").read_bytes(), "not a fixcore plan"),
        (data[:8] + b"\2" + data[9:], "version 2"),
        (data[:-1], "checksum"),
    ]:
        file.write_bytes(damaged)
        assert status_of(library.create, "model_load", bytes(file), match=cause) == BAD_MODEL
    file.write_bytes(data)
    handle = library.create("model_load", bytes(file))
    assert library.call("model_class_count", handle) == 10 and 1e3 < library.call("model_working_bytes", handle) < 1e6
    library.call("model_free", handle)


def test_weights_that_give_nan_are_an_error():
    weights = random_model(ODD).weights()
    weights["class_head.out.bias"][0] = np.nan
    handle, pixels = library.load(compile_model(ODD, weights)), noise(9, 9, 3)
    assert status_of(library.predict, handle, Image.of(pixels), match="NaN") == BAD_MODEL
    library.call("model_free", handle)


def test_the_library_exports_the_headers_names_alone_and_needs_no_python():
    def symbols(flag):
        listing = subprocess.run(["nm", "-D", flag, LIBRARY], capture_output=True, text=True, check=True).stdout
        return {line.split()[-1] for line in listing.splitlines()}

    declared = re.findall(r"^FIXCORE_API .*?(\w+)\(", (KERNELS / "include" / "fixcore.h").read_text(), re.MULTILINE)
    assert symbols("--defined-only") == set(declared)
    assert not [name for name in symbols("--undefined-only") if name.lstrip("_").startswith("Py")]
