"""A model for photos scales an image of its shape, by every way in, and no adapting loses depth."""

import json
import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fixcore import FixcoreError, Predictor
from fixcore.backends import BACKENDS
from fixcore.evaluation import calibration
from fixcore.inputs.scaling import AdaptedSource, adapt, place
from fixcore.io.jpeg import JpegFile, JpegSource
from fixcore.io.loading import open_source
from fixcore.io.pixels import block_means
from fixcore.io.sources import ArraySource

from helpers import ODD, PHOTO, ROOT, Recording, noise, run_cli

STREET = Image.open(ROOT / "examples" / "streets" / "crosswalk.jpg").convert("RGB")
ONE_SIZE = replace(PHOTO, seen_widths=(300, 300), seen_heights=(400, 400))
MANY_SIZES = replace(PHOTO, seen_widths=(300, 1200), seen_heights=(400, 900))
DIGITS = replace(ODD, seen_widths=(50, 50), seen_heights=(50, 50))


def street(scale):
    return np.array(STREET.resize((round(300 * scale), round(400 * scale)), Image.Resampling.LANCZOS))


@pytest.fixture
def signs(open_predictor):
    return open_predictor("native", "crossing-signs")


@pytest.mark.parametrize(
    ("config", "size", "expected"),
    [
        (ONE_SIZE, (150, 200), (300, 400)),
        (ONE_SIZE, (100, 133), (300, 400)),
        (ONE_SIZE, (3024, 4032), (300, 400)),
        (ONE_SIZE, (300, 400), None),
        (ONE_SIZE, (306, 408), None),
        (ONE_SIZE, (200, 200), None),
        (ONE_SIZE, (4000, 3000), None),
        (MANY_SIZES, (600, 450), None),
        (MANY_SIZES, (200, 200), (400, 400)),
        (MANY_SIZES, (2400, 1200), (1200, 600)),
        (MANY_SIZES, (4000, 100), None),
        (replace(MANY_SIZES, usual_size=(1200, 900)), (600, 450), (1200, 900)),
        (DIGITS, (100, 100), None),
        (PHOTO, (100, 100), None),
    ],
)
def test_what_is_scaled_by_default(config, size, expected):
    placement = place(config, size, None)
    assert (placement and placement.padded) == (placement and placement.scaled) == expected
    assert place(config, size, False) is None


@given(st.tuples(st.integers(1, 9000), st.integers(1, 9000)), st.sampled_from([ONE_SIZE, MANY_SIZES]), st.booleans())
def test_a_photo_is_never_padded_and_scaled_only_once(size, config, always):
    if placement := place(config, size, always or None):
        assert placement.padded == placement.scaled and place(config, placement.scaled, None) is None


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("scale", [0.5, 0.7, 3])
def test_every_way_in_gives_the_answer_in_the_callers_pixels(open_predictor, tmp_path, backend, scale):
    predictor, pixels = open_predictor(backend, "crossing-signs"), street(scale)
    full, one = predictor(STREET), predictor(pixels)
    assert (one.label, one.familiar) == ("crosswalk", True)
    np.testing.assert_allclose(one.fixations[0] / scale, full.fixations[0], atol=4)

    tifffile.imwrite(path := tmp_path / "tiled.tif", pixels, tile=(64, 64))
    others = predictor([Image.fromarray(pixels), torch.from_numpy(pixels).movedim(2, 0), Recording(pixels), path])
    for other in [*others, *predictor.batch(np.stack([pixels] * 2)), predictor(pixels, resize=True)]:
        np.testing.assert_allclose(other.beliefs, one.beliefs, atol=1e-4)
        np.testing.assert_allclose(other.fixations, one.fixations, atol=1e-2)
        assert (other.familiar, other.stop_reason, other.plot().size) == (True, one.stop_reason, one.plot().size)

    stream = predictor.stream()
    np.testing.assert_allclose(stream.step(pixels).beliefs, one.beliefs, atol=1e-4)
    np.testing.assert_allclose(stream.gaze, one.findings[0][2:4], atol=1e-2)
    np.testing.assert_allclose(stream.step(pixels).fixations[0], one.fixations[0], atol=1e-2)


def test_a_start_and_a_gaze_are_in_the_callers_pixels(signs):
    pixels, stream = street(0.5), signs.stream(start=(20, 30))
    for p in (signs(pixels, start=(20, 30)), signs.batch(pixels[None], start=(20, 30))[0], stream.step(pixels)):
        assert p.fixations[0].tolist() == [20, 30]
    own = stream.gaze
    stream.gaze = (np.nan, 77)
    np.testing.assert_equal(stream.gaze, [own[0], 77])
    assert stream.step(pixels).fixations[0, 1] == 77


def test_scaling_can_be_turned_off(signs, tmp_path):
    Image.fromarray(pixels := street(0.5)).save(path := tmp_path / "half.png")
    scaled, plain = signs(pixels), signs(pixels, resize=False)
    assert plain._placement is None and plain.probs.tolist() != scaled.probs.tolist()
    np.testing.assert_allclose(signs.stream(resize=False).step(pixels).probs, plain.probs, atol=1e-5)
    for flags, expected in ([], scaled), (["--resize"], scaled), (["--no-resize"], plain):
        found = json.loads(run_cli("predict", "--model", "crossing-signs", "--json", path, *flags).stdout)
        assert found["probs"] == expected.probs.tolist()


def test_evaluate_and_calibrate_scale_too(signs, tmp_path):
    paths = sorted((ROOT / "examples" / "streets").glob("*.jpg"))
    for path in paths:
        (tmp_path / path.stem).mkdir()
        Image.open(path).resize((1500, 2000)).save(tmp_path / path.stem / "large.jpg")
    report = json.loads(run_cli("evaluate", "crossing-signs", "--data", tmp_path, "--json").stdout)
    assert (report["accuracy"], report["unfamiliar"]) == (1, 0)
    large, own = (
        calibration.flags_by_shift(signs, path, ["crosswalk"]) for path in (tmp_path / "crosswalk/large.jpg", paths[0])
    )
    assert abs(calibration.SHIFTS[large.argmax()] - calibration.SHIFTS[own.argmax()]) < 1


def test_a_large_jpeg_is_read_in_parts(signs, tmp_path, monkeypatch):
    Image.fromarray(pixels := street(8)).save(path := tmp_path / "large.jpg", quality=95)
    areas, region = [], JpegSource.region

    def recorded(self, x0, y0, x1, y1, factor):
        areas.append((x1 - x0) * (y1 - y0))
        return region(self, x0, y0, x1, y1, factor)

    monkeypatch.setattr(JpegSource, "region", recorded)
    monkeypatch.setattr(JpegFile, "_decode", None)
    p = signs(path)
    assert (p.label, p.familiar) == ("crosswalk", True) and 0 < sum(areas) < pixels[..., 0].size / 5


def test_a_gigapixel_source_is_read_at_the_scale_that_is_needed(signs):
    class Slide(Recording):
        def thumbnail(self, factor):
            return self.region(0, 0, *self.size, factor)

        def region(self, x0, y0, x1, y1, factor):
            self.regions.append((x1 - x0) * (y1 - y0) / factor**2)
            rows, columns = np.arange(y0, y1, factor) // 128, np.arange(x0, x1, factor) // 128
            return np.asarray(STREET)[rows][:, columns]

    slide = Slide(np.broadcast_to(np.uint8(0), (400 * 128, 300 * 128, 3)))
    assert signs(slide).label == "crosswalk" and sum(slide.regions) < 1e6


def test_the_results_keep_no_copy_of_their_images(signs, tmp_path):
    (photo := Image.fromarray(pixels := street(2))).save(path := tmp_path / "large.png")
    assert len(pickle.dumps(signs(path))) < len(pickle.dumps(signs.config)) + 5000
    many = np.stack([pixels] * 10)
    tracemalloc.start()
    answers = [signs([pixels, photo, path] * 10), signs.batch(many), signs(pixels, invert=True)]
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert len(answers[0]) == 30 and held < 300 * 400 * 3


def test_a_photo_with_too_few_pixels_is_unfamiliar(open_predictor):
    with pytest.warns(UserWarning, match="only 75×100") as caught:
        assert not Predictor("crossing-signs")(street(0.25)).familiar
    assert caught[0].filename == __file__
    leaf = Image.open(ROOT / "examples" / "leaves" / "rust.jpg").reduce(4)  # The model looks at a quarter anyway.
    p = open_predictor("native", "coffee-leaves")(leaf)
    assert (p.label, p.familiar) == ("rust", True)


@pytest.mark.parametrize("size", [(77, 103), (450, 600), (602, 806), (2701, 3601)])
def test_the_parts_of_a_scaled_source_are_those_of_the_whole(size):
    pixels = np.asarray(STREET.resize(size, Image.Resampling.BICUBIC))
    source = AdaptedSource(ArraySource(pixels), (301, 403), invert=False)
    whole = source.thumbnail(1)
    white = 255 if whole.dtype == np.uint8 else 1
    for x0, y0, x1, y1 in [(0, 0, 9, 9), (100, 57, 149, 106), (280, 390, 301, 403)]:
        np.testing.assert_allclose(source.region(x0, y0, x1, y1, 1) / white, whole[y0:y1, x0:x1] / white, atol=0.005)
    for factor in (3, 4):
        thumbnail = source.thumbnail(factor)
        assert abs(thumbnail / (255 if thumbnail.dtype == np.uint8 else 1) - block_means(whole, factor)).mean() < 0.01


@pytest.mark.parametrize("size", [(77, 103), (301, 399), (450, 600), (299, 1)])
@pytest.mark.parametrize("channels", [1, 3])
def test_scaling_is_pillows_bicubic(size, channels):
    pixels = noise(400, 300, channels)
    photo = Image.fromarray(pixels.squeeze()).resize((size[0], 400), Image.Resampling.BICUBIC)  # Across, then down.
    found = AdaptedSource(ArraySource(pixels), size, invert=False).thumbnail(1)
    np.testing.assert_array_equal(found, np.atleast_3d(photo.resize(size, Image.Resampling.BICUBIC)))


@pytest.mark.parametrize("config", [DIGITS, ONE_SIZE], ids=["whole", "in parts"])
@pytest.mark.parametrize("kind", ["<u2", ">u2", "f4", "f8"])
@pytest.mark.parametrize(("resize", "invert"), [(True, False), (False, True), (True, True)])
@pytest.mark.parametrize("width", [20, 700])
def test_deep_pixels_keep_their_depth(config, kind, resize, invert, width):
    """All of this ramp lies within one level of eight bits."""
    ramp = np.broadcast_to(np.linspace(1000, 1100, width).round()[:, None], (width, width, 3))
    pixels = (ramp if "u" in kind else ramp / 65535).astype(kind)
    source = open_source(adapt(config, pixels, place(config, (width, width), resize, invert)))
    row = source.thumbnail(1)[source.size[1] // 2, :, 0]
    levels = row * (65535.0 if row.dtype.kind == "f" else 1.0)
    np.testing.assert_allclose(65535 - levels if invert else levels, np.linspace(1000, 1100, len(row)), atol=3.5)


def test_floats_out_of_range_are_refused_though_they_are_scaled(signs):
    for image in (street(0.5) * 1.0, Recording(street(0.5) * 1.0)):
        with pytest.raises(FixcoreError, match="from 0 to 1"):
            signs(image)


def test_a_digit_model_keeps_its_scale(native):
    pixels = noise(100, 100)
    assert native(pixels).to_dict() == native(pixels, resize=False).to_dict() != native(pixels, resize=True).to_dict()
