"""`model.onnx` by itself judges an image as the core does."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from benchmarks.failures import FAILURES
from fixcore import Predictor, camera, modelfile
from fixcore._utils.onnx_sessions import open_session
from fixcore.config import CameraTest
from fixcore.export import build_graphs
from fixcore.export.builder import Builder
from fixcore.export.camera import statistics
from fixcore.export.crop import Image as Input
from fixcore.export.pooling import pool

from helpers import KINDS, PHOTO, ROOT, SAMPLES, noise, random_model, save_model

STREET = Image.open(ROOT / "examples" / "streets" / "crosswalk.jpg").convert("RGB")


def verdicts(model, images, input_type="uint8"):
    """Those of the graph, and of the native engine."""
    session = open_session(build_graphs(*modelfile.load(modelfile.resolve(model)), input_type)["model.onnx"])
    predictor = Predictor(model)
    exported = [bool(session.run(["familiar"], {"image": image[None]})[0][0]) for image in images]
    return exported, [predictor(image, resize=False).familiar for image in images]


@pytest.mark.parametrize("changes", [{}, {"channels": 1}, {"std": (0.1,), "padding_mode": "zeros"}])
def test_the_statistics_are_the_cores(changes):
    config, op = replace(PHOTO, overview_pool=2, **changes), Builder("statistics")
    image = Input(op, config, np.uint8)
    measured = statistics(pool(image, config, 2), image.height / 2, image.width / 2, config)
    op.output("statistics", measured, np.float32, ["N", 131])
    session = open_session(op.serialize({}))
    for size in [(300, 400), (901, 333), (7, 6), (19, 24), (27, 27), (2000, 17), (130, 131), (12, 1500)]:
        pixels = np.array(STREET.resize(size))
        pixels = np.stack([pixels, pixels[::-1] // 2 + noise(*pixels.shape) // 8])
        got, expected = session.run(None, {"image": pixels})[0], camera.measure(pixels, config)
        np.testing.assert_allclose(got[:, : camera.FIRST_COLOUR], expected[:, : camera.FIRST_COLOUR], atol=2e-3)
        # A sample on the edge between two colours may fall either way.
        assert (abs(got - expected) > 1e-3).sum() <= 4


def test_a_failing_camera_is_told():
    frames = [
        STREET,
        *(fail(STREET) for fail in FAILURES.values()),
        STREET.resize((60, 80)),
        STREET.crop((0, 0, 300, 9)),
    ]
    exported, native = verdicts("crossing-signs", [np.array(frame.convert("RGB")) for frame in frames])
    assert exported == native and exported[0] and sum(exported) <= 2


@pytest.mark.parametrize("input_type", ["uint8", "float32"])
def test_size_light_and_blankness_are_told_without_the_cameras_tests(input_type):
    digit = np.array(Image.open(SAMPLES / "7.png"))[..., None]
    frames = [digit, digit.repeat(3, axis=2), digit[:15, :15], np.tile(digit, (3, 3, 1)), 0 * digit + 90, digit | 252]
    exported, native = verdicts(
        modelfile.DEFAULT_MODEL, [f if input_type == "uint8" else f / np.float32(255) for f in frames], input_type
    )
    assert exported == native == [True, True, False, False, False, False]


def test_a_model_without_an_overview_makes_its_own_thumbnail(tmp_path):
    seen = {
        "seen_widths": (300, 300),
        "seen_heights": (200, 200),
        "camera_tests": (CameraTest("is bright", (1.0,), 0.6),),
    }
    file = save_model(tmp_path / "model.safetensors", random_model(replace(KINDS["lstm"], **seen)))
    assert verdicts(file, [noise(200, 300, 3), noise(200, 300, 3) | 128]) == ([True, False],) * 2
