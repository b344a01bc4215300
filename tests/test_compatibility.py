"""Files that the first release saved must give their answers for ever. Never write those in data/format-1 again."""

import json

import numpy as np
import pytest

from fixcore import Predictor

from helpers import ROOT

FOLDER = ROOT / "tests" / "data" / "format-1"


@pytest.mark.parametrize(
    ("file", "backend"),
    [*(("model.safetensors", name) for name in ("native", "onnx", "torch")), ("model.onnx", "onnx")],
)
def test_format_1_gives_its_recorded_answers(file, backend):
    predictor, expected = Predictor(FOLDER / file, backend), json.loads((FOLDER / "expected.json").read_text())
    image = np.array(expected["image"], np.uint8)
    assert list(predictor.classes) == expected["classes"]
    for episode in expected["episodes"]:
        got = predictor(image, **episode["options"])
        np.testing.assert_allclose(got.beliefs, episode["beliefs"], atol=1e-4)
        np.testing.assert_allclose(got.fixations, episode["fixations"], atol=1e-3)
        assert got.stop_reason == episode["stop_reason"]
    stream, whole = predictor.stream(), expected["episodes"][0]["beliefs"]
    np.testing.assert_allclose([stream.step(image).probs for _ in whole], whole, atol=1e-4)
