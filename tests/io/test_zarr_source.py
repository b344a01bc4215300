"""The example of a source of one's own."""

import numpy as np
import pytest

from fixcore import load_image

from helpers import ROOT, SAMPLES

zarr = pytest.importorskip("zarr")


def stored(path, pixels):
    from examples.zarr_source import ZarrSource

    zarr.create_array(path, data=pixels, chunks=(256, 256, 3))
    return ZarrSource(str(path))


def test_it_gives_the_answer_of_its_pixels_on_every_backend(predictor, tmp_path):
    pixels = load_image(SAMPLES / "7.png").repeat(3, axis=2)
    found, expected = predictor(source := stored(tmp_path, pixels)), predictor(pixels)
    np.testing.assert_allclose(found.beliefs, expected.beliefs, atol=1e-4)
    np.testing.assert_allclose(predictor.stream().step(source).probs, expected.beliefs[0], atol=1e-4)
    assert found.label == "7" and found.plot().size == expected.plot().size


def test_an_overview_finds_the_same_places_in_it(open_predictor, tmp_path):
    pixels = load_image(ROOT / "tests/data/format-1/bundled/mnist-megapixel.png").repeat(3, axis=2)
    predictor = open_predictor("native", "mnist-megapixel")
    found, expected = predictor(stored(tmp_path, pixels)), predictor(pixels)
    np.testing.assert_allclose(found.fixations, expected.fixations, atol=0.5)
    assert found.label == expected.label
