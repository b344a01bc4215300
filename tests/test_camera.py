"""The images of a failing camera are unfamiliar, by whatever way they come."""

import itertools
import pickle
import warnings
from dataclasses import replace

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from benchmarks.failures import FAILURES
from fixcore import Predictor, camera, load_image, modelfile
from fixcore.backends import BACKENDS
from fixcore.config import STATISTICS, CameraTest
from fixcore.errors import UsageError
from fixcore.io.sources import ArraySource, callback_source, read_pooled
from fixcore.kernels import _native
from fixcore.plan import compile_checks, compile_model
from fixcore.stopping import StopRule

from helpers import PHOTO, ROOT, Recording, noise, random_model

SAMPLES = {"coffee-leaves": "leaves/rust.jpg", "crossing-signs": "streets/crosswalk.jpg"}
each_model = pytest.mark.parametrize("name", SAMPLES)


def sample(name):
    return Image.open(ROOT / "examples" / SAMPLES[name]).convert("RGB")


@each_model
@pytest.mark.parametrize("failure", [failure for failure in FAILURES if "30%" not in failure])
def test_a_failed_photo_is_unfamiliar(open_predictor, name, failure):
    assert not open_predictor("native", name)(FAILURES[failure](sample(name))).familiar


@each_model
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("failure", [None, "Out of focus, by 1% of the longer side", "Noise of 30 grey levels"])
def test_every_way_in_gives_the_same_verdict(open_predictor, tmp_path, name, backend, failure):
    predictor, photo = open_predictor(backend, name), FAILURES[failure](sample(name)) if failure else sample(name)
    pixels = np.array(photo)
    photo.save(jpeg := tmp_path / "photo.jpg", quality=95)
    tifffile.imwrite(tiled := tmp_path / "photo.tif", pixels, tile=(128, 128))
    images = [pixels, pixels * np.uint16(257), pixels / np.float32(255), torch.from_numpy(pixels).movedim(2, 0)]
    verdicts = [p.familiar for p in predictor([*images, photo, jpeg, tiled, Recording(pixels)])]
    verdicts += predictor.batch(np.stack([pixels] * 2)).familiar.tolist()
    verdicts += [predictor.stream().step(frame).familiar for frame in (pixels, jpeg)]
    assert verdicts == [failure is None] * 12


@pytest.mark.parametrize("wrap", [np.asarray, Recording])
def test_a_stream_judges_each_frame(open_predictor, wrap):
    stream, pixels = open_predictor("native", "crossing-signs").stream(), np.asarray(sample("crossing-signs"))
    assert [stream.step(wrap(frame)).familiar for frame in (pixels, pixels[..., ::-1], pixels)] == [True, False, True]


@pytest.mark.parametrize("threads", [1, 2])
def test_a_batch_judges_each_image(threads):
    pixels = np.asarray(sample("crossing-signs"))
    predictor = pickle.loads(pickle.dumps(Predictor("crossing-signs", threads=threads)))
    assert predictor.batch(np.stack([pixels, pixels[..., ::-1]] * 4)).familiar.tolist() == [True, False] * 4
    assert len(predictor.batch(pixels[None][:0])) == 0


def test_a_grey_file_has_lost_its_colour(open_predictor):
    assert not open_predictor("native", "crossing-signs")(sample("crossing-signs").convert("L")).familiar


@pytest.mark.parametrize("call", [lambda p, x: p(x), lambda p, x: p.batch(x[None]), lambda p, x: p.stream().step(x)])
@pytest.mark.parametrize("reduce", [1, 2])
def test_the_warning_names_the_failure_once(call, reduce):
    predictor, swapped = Predictor("crossing-signs"), np.asarray(sample("crossing-signs").reduce(reduce))[..., ::-1]
    with warnings.catch_warnings(record=True, action="always") as caught:
        call(predictor, swapped), call(predictor, swapped)
    (warning,) = caught
    assert "red and blue swapped" in str(warning.message) and warning.filename == __file__


def test_the_check_reads_no_more_of_a_source_than_the_overview_does(open_predictor):
    source = Recording(np.asarray(sample("coffee-leaves")))
    p = open_predictor("native", "coffee-leaves")(source)
    assert source.thumbnails == [16] and len(source.regions) == len(p.fixations)


def test_a_file_without_the_tests_gives_the_same_answers(tmp_path):
    metadata, weights = modelfile.load(modelfile.resolve("crossing-signs"))
    modelfile.save(
        path := tmp_path / "old.safetensors",
        replace(metadata, config=replace(metadata.config, camera_tests=())),
        weights,
    )
    old, new = (Predictor(model)(sample("crossing-signs")) for model in (path, "crossing-signs"))
    assert old.to_dict() == new.to_dict()


@pytest.mark.parametrize("size", [(300, 400), (301, 403), (3, 50), (50, 3), (9, 9), (13, 900)])
@pytest.mark.parametrize("channels", [1, 3])
def test_the_engine_a_source_and_a_tensor_measure_alike(size, channels):
    seen = {"seen_widths": (size[1],) * 2, "seen_heights": (size[0],) * 2}
    config, pixels = replace(PHOTO, familiarity=False, **seen), noise(*size, channels)
    expected = camera.measure(pixels[None], config)
    assert expected.shape == (1, STATISTICS) and np.isfinite(expected).all()
    np.testing.assert_allclose(camera.measure(torch.from_numpy(pixels)[None], config), expected, atol=1e-4)

    # Each statistic alone is a test that the image must fail just under its value, and pass just over it.
    tensors, start, rule = random_model(config).weights(), np.full((1, 2), np.nan, np.float32), StopRule(1)
    source = callback_source(ArraySource(pixels), read_pooled(ArraySource(pixels), config))
    for value, weights in zip(expected[0].tolist(), np.eye(STATISTICS).tolist(), strict=True):
        for margin in (1e-4, -1e-4):
            tested = replace(config, camera_tests=(CameraTest("is odd", tuple(weights), value + margin),))
            engine = _native.Engine(compile_model(tested, tensors), "")
            faults = [_native.Checks(compile_checks(tested)).judge(source)]
            faults += [engine.run_one(frame, start, rule)[1] for frame in (pixels, source)]
            faults += [
                _native.Stepper(engine, pixels, rule).fault,
                *(engine.run(pixels[None], start, rule, 1)[1] or [None]),
            ]
            assert [fault is not None for fault in faults] == [margin < 0] * 5


@pytest.mark.parametrize("block", [2, 4, 8, 16])
@pytest.mark.parametrize("columns", [15, 16, 17, 75])
@pytest.mark.parametrize("order", [1, -1])
def test_a_photos_bytes_are_averaged_exactly_as_any_other_pixels(block, columns, order):
    """Dense bytes have a kernel of their own, which a fourth byte in each pixel rules out."""
    spaced = noise(1, 20 * block + 1, columns * block + 1, 4)[..., :3]
    spaced[:, :block] = 255
    fast, plain = (_native.camera_statistics(x[..., ::order], block, (1.0, True)) for x in (spaced.copy(), spaced))
    np.testing.assert_array_equal(fast, plain)


@each_model
@pytest.mark.parametrize("order", [1, -1])
def test_the_overview_sees_the_same_in_dense_bytes(open_predictor, name, order):
    dense = np.array(sample(name))[:-1, :-3].copy()
    spaced = np.dstack([dense, dense[..., 0]])[..., :3]
    fast, plain = (open_predictor("native", name)(x[..., ::order], early_stop=False) for x in (dense, spaced))
    assert fast.to_dict() == plain.to_dict()


def test_the_statistics_are_what_model_files_were_fitted_to():
    pixels = load_image(ROOT / "examples" / SAMPLES["crossing-signs"])[::10, ::10] / 255
    found, swapped = _native.camera_statistics(np.stack([pixels, pixels[..., ::-1]]), 1, (1.0, True))
    luma, level = pixels @ [0.299, 0.587, 0.114], 1 / 255
    assert found[camera.BRIGHTNESS] == pytest.approx(luma.mean(), abs=1e-4)
    assert found[camera.CONTRAST] == pytest.approx(np.log(luma.std() + level / 2), abs=1e-4)
    before, here, after = luma[1:-1, :-2], luma[1:-1, 1:-1], luma[1:-1, 2:]
    bend, slope = np.square(before + after - 2 * here).mean(), np.square(after - before).mean()
    assert found[11] == pytest.approx(np.log(bend / slope) / 2, abs=1e-3)
    np.testing.assert_allclose(swapped[camera.FIRST_COLOUR :], -found[camera.FIRST_COLOUR :], atol=1e-5)
    assert found[camera.FIRST_COLOUR :].any()


def test_no_size_or_value_of_pixels_breaks_the_measuring():
    values = [0, 1, np.nan, np.inf, -np.inf, 1e38, -5]
    for height, width, value in itertools.product([1, 2, 3, 14, 2049], [1, 2, 3, 8, 2049], values):
        if height * width < 10**5:
            pixels = noise(1, height, width, 3) / np.float32(255)
            pixels[:, ::2, ::3] = value
            found = _native.camera_statistics(pixels, 1, (1.0, True))
            assert found.shape == (1, STATISTICS) and (np.isfinite(found).all() or value not in (0, 1))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"camera_tests": (CameraTest("is odd", (0.0,) * 132, 0),)}, "must be from 1 to 131"),
        ({"camera_tests": (CameraTest("is odd", (1e30,), 0),)}, "each number"),
        ({"camera_tests": (CameraTest("is odd", (1.0,), 0),), "seen_widths": (), "seen_heights": ()}, "need seen_"),
        ({"usual_size": (3,)}, "a width and a height"),
    ],
)
def test_damaged_records_are_refused(keys, message):
    with pytest.raises(UsageError, match=message):
        replace(PHOTO, **{"seen_widths": (9, 9), "seen_heights": (9, 9)} | keys)


@pytest.mark.parametrize(("name", "folder"), [("coffee-leaves", "coffee-leaves"), ("crossing-signs", "road-signs")])
def test_sound_photos_pass(shared_data, open_predictor, name, folder):
    answers = open_predictor("native", name)(sorted((shared_data / folder / "val").glob("*/*.jpg")))
    assert np.mean([p.familiar for p in answers]) >= 0.95
