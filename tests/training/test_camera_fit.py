"""The tests for a failing camera, fitted to made-up scenes."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from benchmarks.failures import FAILURES
from fixcore import Predictor, load_image, training
from fixcore.datasets import read_manifest
from fixcore.io.loading import open_source
from fixcore.io.sources import ArraySource
from fixcore.kernels import _native
from fixcore.plan import compile_checks
from fixcore.training.camera import fit_camera_tests

from helpers import PHOTO

CONFIG = replace(PHOTO, overview_pool=2, seen_widths=(160, 160), seen_heights=(120, 120))


def scenes(count, seed):
    """Blue sky, green ground and some red things, under a light that varies."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        pixels = np.empty((120, 160, 3))
        pixels[:], pixels[rng.integers(40, 80) :] = (120, 160, 220), (90, 120, 50)
        for x, y, side in rng.integers((0, 0, 3), (160, 120, 12), (120, 3)):
            pixels[y : y + side, x : x + side] = (170, 50, 40) if side == 11 else rng.uniform(30, 200)
        light = rng.uniform(0.85, 1.1) * rng.uniform(0.96, 1.04, 3)
        yield np.clip(pixels * light + rng.normal(0, 2, pixels.shape), 0, 255).astype(np.uint8)


def fitted(images, config=CONFIG):
    return replace(config, camera_tests=fit_camera_tests(((ArraySource(one), "a") for one in images), config))


def passing(config, images):
    verdicts = _native.Checks(compile_checks(config)).judge_batch(np.stack(list(images)))
    return np.mean([not verdict or verdict.failed_test < 0 for verdict in verdicts])


def failed(failure, images):
    return [np.asarray(FAILURES[failure](Image.fromarray(one))) for one in images]


@pytest.fixture(scope="module")
def config():
    return fitted(scenes(100, seed=0))


@pytest.mark.parametrize("count", [4, 12, 40, 150])
def test_new_sound_images_pass_however_few_were_seen(count):
    assert passing(fitted(scenes(count, seed=count)), scenes(100, seed=1)) >= 0.97


@pytest.mark.parametrize("failure", FAILURES)
def test_each_failure_is_caught(config, failure):
    assert passing(config, failed(failure, scenes(20, seed=1))) <= 0.1


@pytest.mark.parametrize("failure", ["Grey", "Red and blue swapped", "A third of the light"])
def test_what_training_often_saw_is_no_failure(failure):
    config = fitted([*scenes(80, seed=0), *failed(failure, scenes(30, seed=2))])
    assert passing(config, failed(failure, scenes(40, seed=1))) >= 0.9


def test_imitating_on_a_third_of_the_images_still_catches_each_failure():
    config = replace(CONFIG, camera_tests=fit_camera_tests(((ArraySource(x), "a") for x in scenes(240, 0)), CONFIG, 3))
    assert passing(config, scenes(100, seed=1)) >= 0.97
    assert max(passing(config, failed(failure, scenes(20, seed=1))) for failure in FAILURES) <= 0.1


def test_one_odd_training_image_disarms_no_test():
    config = fitted([*scenes(100, seed=0), *failed("Grey", scenes(1, seed=2))])
    assert passing(config, failed("Grey", scenes(20, seed=1))) == 0


def test_many_frames_of_few_scenes_leave_room_for_other_scenes():
    config = fitted(frame for scene in scenes(8, seed=0) for frame in [scene] * 25)
    assert passing(config, scenes(100, seed=1)) >= 0.97


def test_a_fixed_scene_may_drift_a_little():
    [scene] = scenes(1, seed=0)
    config = fitted([scene] * 60)
    assert passing(config, [scene * np.float32(gain / 255) for gain in (0.9, 1, 1.05)]) == 1
    assert passing(config, [scene // 3, scene[..., ::-1], 0 * scene + 128]) == 0


def test_a_grey_model_takes_colour_or_grey():
    config = fitted(failed("Grey", scenes(60, seed=0)), replace(CONFIG, channels=1))
    assert (
        passing(config, scenes(20, seed=1))
        == passing(config, [one[..., :1] for one in failed("Grey", scenes(20, 1))])
        == 1
    )
    assert passing(config, failed("Out of focus, by 1% of the longer side", scenes(20, seed=1))) == 0


def test_images_that_use_little_of_16_bits_are_judged_too():
    def deep(images):
        return [one * np.uint16(4) for one in images]

    config = fitted(deep(scenes(60, seed=0)), replace(CONFIG, std=(0.2 * 2 * 1020 / 65535,)))
    assert passing(config, deep(scenes(20, seed=1))) == 1
    assert passing(config, deep(failed("Out of focus, by 1% of the longer side", scenes(20, seed=1)))) == 0


def test_too_few_or_too_small_images_give_no_tests():
    assert not fitted(scenes(3, seed=0)).camera_tests
    assert not fitted(one[:9] for one in scenes(10, seed=0)).camera_tests


def test_training_records_the_tests_and_the_usual_size(tmp_path):
    images = [*scenes(59, seed=0), next(scenes(1, seed=2))[:30, :40]]
    settings = {"steps": 2, "batch_size": 4, "model.width": 16, "model.familiarity": False}
    predictor = Predictor(training.train((images, [0, 1] * 30), out=tmp_path, overrides=settings))
    new = np.stack(list(scenes(40, seed=1)))
    assert predictor.batch(new).familiar.mean() >= 0.95 and not predictor.batch(new[..., ::-1]).familiar.any()
    assert predictor.config.usual_size == (160, 120)
    large = new[0].repeat(2, axis=0).repeat(2, axis=1)
    np.testing.assert_allclose(predictor(large).fixations[0], 2 * predictor(new[0]).fixations[0])
    assert predictor(new[0][::2, ::2])._placement.scaled == (160, 120)


@pytest.mark.parametrize("name", ["potholes", "drones"])
def test_sound_photos_of_other_roads_and_clips_pass(shared_data, name):
    manifest, config = read_manifest(shared_data / name), replace(CONFIG, overview_pool=8)
    tests = fit_camera_tests(((open_source(row.path), row.labels) for row in manifest.split("train")), config)
    config = replace(config, camera_tests=tests)
    assert np.mean([passing(config, [load_image(row.path)]) for row in manifest.split("val")]) >= 0.95
