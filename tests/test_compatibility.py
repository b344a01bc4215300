"""What a release saved must give its answers for ever. Never write the files in data/format-1 again."""

import json
import shutil

import numpy as np
import pytest

from fixcore import Predictor, load_image, modelfile, training
from fixcore.backends import BACKENDS
from fixcore.training import checkpoint
from fixcore.training.recipe import parse_recipe

from helpers import ROOT, SMALL_MNIST, tiny_teacher, write_folder

FOLDER = ROOT / "tests" / "data" / "format-1"
BUNDLED = json.loads((FOLDER / "bundled" / "expected.json").read_text())


def assert_recorded_answers(predictor, expected, image):
    assert list(predictor.classes) == expected["classes"]
    for episode in expected["episodes"]:
        got = predictor(image, **episode["options"])
        np.testing.assert_allclose(got.beliefs, episode["beliefs"], atol=1e-4)
        np.testing.assert_allclose(got.fixations, episode["fixations"], atol=1e-3)
        assert got.stop_reason == episode["stop_reason"]
    stream, whole = predictor.stream(), expected["episodes"][0]["beliefs"]
    np.testing.assert_allclose([stream.step(image).probs for _ in whole], whole, atol=1e-4)


def recorded(folder):
    expected = json.loads((folder / "expected.json").read_text())
    return expected, np.array(expected["image"], np.uint8)


@pytest.mark.parametrize(
    ("file", "backend"),
    [
        *(
            (f"{kind}/model.safetensors", backend)
            for kind in (".", "overview", "lstm", "resnet")
            for backend in BACKENDS
        ),
        ("model.onnx", "onnx"),
        ("overview/model.onnx", "onnx"),
    ],
)
def test_saved_models_and_exports_give_their_recorded_answers(file, backend):
    assert_recorded_answers(Predictor(FOLDER / file, backend), *recorded((FOLDER / file).parent))


@pytest.mark.parametrize("name", BUNDLED)
def test_bundled_models_give_their_recorded_answers(name):
    assert_recorded_answers(Predictor(name), BUNDLED[name], load_image(FOLDER / "bundled" / f"{name}.png"))


def test_a_resnet_of_format_1_is_saved_again_as_a_graph(tmp_path):
    modelfile.save(file := tmp_path / "model.safetensors", *modelfile.load(FOLDER / "resnet/model.safetensors"))
    assert not modelfile.read_metadata(file).renamed
    assert_recorded_answers(Predictor(file), *recorded(FOLDER / "resnet"))


def test_a_recipe_of_format_1_gives_its_resnet_as_a_graph():
    tables = {"steps": 1, "pretrained": "resnet.pth", "model": {"encoder": "resnet", "channels": 3, "size": 32}}
    recipe = parse_recipe(tables, {"model.resnet_blocks": [1, 2]}, "")
    assert [node.channels for node in recipe.model.convs] == [64, 0, 64, 64, 128, 128, 128, 128, 128, 0]
    assert recipe.frozen_encoder and recipe.model.per_scale


def photos_with_boxes(root):
    boxes = write_folder(root, {"ant": 6, "bee": 6, "cat": 6}, size=(170, 40))
    rows = [f"{path},{','.join(map(str, box))}" for path, box in boxes.items() if path.parent.name != "ant"]
    (root / "boxes.csv").write_text("\n".join(["path,x0,y0,x1,y1", *rows]))
    return {"recipe": root, "annotations": root / "boxes.csv"}


@pytest.mark.filterwarnings("ignore:the model may have")
@pytest.mark.parametrize("name", ["photos", "teacher"])
def test_an_interrupted_run_on_photos_resumes_from_its_weights(name, tmp_path, monkeypatch):
    """Each stopped after four of eight steps: one learned from rewards, and one from teacher.safetensors."""
    out, data = shutil.copytree(FOLDER / "runs" / name, tmp_path / "run"), photos_with_boxes(tmp_path / "data")
    monkeypatch.chdir(tiny_teacher(tmp_path).parent)
    saved = checkpoint.RunFolder(out, resume=True)._saved["plain"]
    overrides = json.loads((FOLDER / "runs" / "overrides.json").read_text()).get(name)
    options = data if name == "photos" else {"recipe": data["recipe"], "teacher": "teacher.safetensors"}
    metadata, weights = modelfile.load(training.train(**options, out=out, overrides=overrides, resume=True))
    assert metadata.metrics["steps"] == 8 and metadata.config.width == 8
    for key in ("overview.convs.0.weight", "encoder.convs.0.weight", "encoder.project.weight"):
        assert 0.9 < np.corrcoef(weights[key].ravel(), saved[key].ravel())[0, 1] < 1


def test_an_interrupted_run_on_digits_resumes_to_the_weights_that_its_release_reached(tmp_path):
    """It stopped after four of eight steps. Each step moves the weights by some 1e-3."""
    out = shutil.copytree(FOLDER / "runs" / "digits", tmp_path / "run")
    overrides = json.loads((FOLDER / "runs" / "overrides.json").read_text())["digits"]
    file = training.train("mnist-cued-50", data=SMALL_MNIST, out=out, overrides=overrides, resume=True)
    metadata, weights = modelfile.load(file)
    expected_metadata, expected = modelfile.load(FOLDER / "runs" / "digits-finished.safetensors")
    assert metadata.config.thresholds == expected_metadata.config.thresholds and metadata.metrics["steps"] == 8
    assert weights.keys() == expected.keys()
    # AdamW turns the rounding in a gradient that should be 0 into a whole step, so a few weights may differ.
    errors = np.concatenate([abs(weights[key] - expected[key]).ravel() for key in expected])
    assert np.quantile(errors, 0.98) < 2e-5
