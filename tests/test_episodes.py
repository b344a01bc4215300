"""Image sources through the loop of an episode, and lists over threads."""

import threading
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from fixcore import FixcoreError, ImageSource, Predictor
from fixcore._utils.parallel import ordered_map
from fixcore.backends import BACKENDS

from helpers import KINDS, ODD, PHOTO, SAMPLES, Recording, noise, random_model, save_model

CONFIGS = {"odd": ODD, "photo": PHOTO, **KINDS}
every_backend = pytest.mark.parametrize("backend", BACKENDS)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("episodes")
    return {name: save_model(folder / f"{name}.safetensors", random_model(config)) for name, config in CONFIGS.items()}


@every_backend
@pytest.mark.parametrize("kind", CONFIGS)
def test_a_source_gets_the_answer_of_its_array(open_predictor, files, backend, kind):
    predictor = open_predictor(backend, files[kind])
    cases = [{}, {"early_stop": False}, {"threshold": 0.55}, {"start": (-3, np.nan)}, {"max_fixations": 2}]
    for seed, options in enumerate(cases):
        pixels = noise(33, 58, (1, 3)[seed % 2], seed=seed)
        got, expected = predictor(Recording(pixels), **options), predictor(pixels, **options)
        np.testing.assert_allclose(got.beliefs, expected.beliefs, atol=1e-4)
        np.testing.assert_allclose(got.fixations, expected.fixations, atol=1e-3)
        assert (got.stop_reason, got.familiar) == (expected.stop_reason, expected.familiar)


@every_backend
def test_only_the_thumbnail_and_the_glimpses_are_read(open_predictor, files, backend):
    predictor, source = open_predictor(backend, files["photo"]), Recording(noise(200, 300, 3))
    assert isinstance(source, ImageSource)
    predictor(source, early_stop=False)
    stream = predictor.stream()
    fixations = sum(len(stream.step(source).fixations) for _ in range(2))
    assert source.thumbnails == [PHOTO.overview_pool] + [16, PHOTO.overview_pool] * 2  # A stream compares its scenes.
    assert len(source.regions) == 4 + fixations and max(source.regions) <= (PHOTO.window + 1) ** 2


@every_backend
@pytest.mark.parametrize("method", ["region", "thumbnail"])
@pytest.mark.parametrize("kind", [KeyboardInterrupt, LookupError, ValueError])
def test_a_sources_exception_arrives_intact_and_a_stream_goes_on(open_predictor, files, backend, method, kind):
    predictor, pixels, error = open_predictor(backend, files["odd"]), noise(33, 58, 3), kind("the disk is gone", 7)

    def fail(*arguments):
        raise error

    setattr(broken := Recording(pixels), method, fail)
    stream = predictor.stream()
    stream.step(pixels)
    for call in (predictor, predictor.stream().step, stream.step):
        with pytest.raises(kind) as caught:
            call(broken)
        assert caught.value is error and caught.traceback[-1].name == "fail"
    np.testing.assert_allclose(stream.step(pixels).probs, predictor(pixels, early_stop=False).beliefs[1], atol=1e-4)


def test_threads_read_their_glimpses_side_by_side(native):
    meeting = threading.Barrier(2, timeout=60)

    class Meeting(Recording):
        def region(self, *box):
            meeting.wait()
            return super().region(*box)

    images = [noise(50, 50, 1, seed=seed) for seed in range(2)]
    together = Predictor(threads=2)(list(map(Meeting, images)), early_stop=False)
    assert [p.to_dict() for p in together] == [p.to_dict() for p in native(images, early_stop=False)]


def test_a_terapixel_source_is_classified_without_a_thumbnail(native):
    source = Recording(np.broadcast_to(noise(2**20)[:, None], (2**20, 2**20, 1)))
    p = native(source, early_stop=False)
    assert p.fixations[0].tolist() == [2**19, 2**19] and not p.familiar
    assert (source.thumbnails, source.regions) == ([], [11**2] * 6)  # Each window, and a pixel for rounding.


def test_a_source_is_checked_fixed_and_drawn_as_an_array_is(native):
    seven = np.asarray(Image.open(SAMPLES / "7.png"))[..., None]
    assert native(Recording(seven)).familiar and not native(Recording(np.full_like(seven, 128))).familiar
    assert native(Recording(seven)).plot().size == native(seven).plot().size
    large = Recording(255 - seven.repeat(9, axis=0).repeat(9, axis=1))
    with pytest.warns(UserWarning, match="450×450") as caught:
        Predictor()([large])
    assert caught[0].filename == __file__
    assert native(large, resize=True, invert=True).label == "7"


def test_a_large_source_is_resized_from_a_thumbnail(native):
    pixels = np.asarray(Image.open(SAMPLES / "7.png").resize((3001, 3001)))[..., None]
    got, expected = native(source := Recording(pixels), resize=True), native(pixels, resize=True)
    assert (source.thumbnails, source.regions) == ([8], [])
    np.testing.assert_allclose(got.beliefs[0], expected.beliefs[0], atol=0.02)
    assert got.label == expected.label == "7"


@every_backend
def test_a_stream_reports_the_learned_stop(open_predictor, files, backend):
    predictor, reasons = open_predictor(backend, files["odd"]), set()
    for seed, start in enumerate(np.random.default_rng(0).uniform(0, 58, (40, 2))):
        image, stream = noise(33, 58, 3, seed=seed), predictor.stream(start=start)
        episode = predictor(image, start=start, max_fixations=ODD.cache_length)
        if len(episode.beliefs) < ODD.cache_length:
            steps = [stream.step(image).stop_reason for _ in episode.beliefs]
            assert steps == ["budget"] * (len(steps) - 1) + [episode.stop_reason]
            reasons.add(episode.stop_reason)
    assert reasons == {"confident", "policy"}


def test_threads_spread_a_list_and_keep_its_order(native):
    meeting = threading.Barrier(2, timeout=60)

    class Meeting(Recording):
        def thumbnail(self, factor):
            meeting.wait()
            return super().thumbnail(factor)

    paths, predictor = sorted(SAMPLES.glob("*.png")), Predictor(threads=2)
    assert len(predictor([Meeting(noise(50, 50, 1)) for _ in range(2)])) == 2
    assert [p.to_dict() for p in predictor(paths * 3)] == [p.to_dict() for p in native(paths * 3)]
    with pytest.raises(FixcoreError, match=r"gone\.png.*item 10 of the list"):
        predictor([*paths, "gone.png", b"bad too", *paths])


def test_the_answers_for_files_hold_no_pixels(tmp_path):
    Image.fromarray(noise(700, 700)).save(path := tmp_path / "large.png")
    predictor = Predictor(threads=2)
    predictor(path)
    tracemalloc.start()
    answers = predictor([path] * 40)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(answers) == 40 and peak < 10 * 700**2


def test_the_map_takes_items_only_as_it_needs_them():
    items = iter(range(1000))
    squares = ordered_map(lambda x: x * x, items, threads=2)
    assert [next(squares) for _ in range(3)] == [0, 1, 4] and next(items) <= 12
