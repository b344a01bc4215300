"""`evaluate` on folders. The samples of digits are classified rightly, so a wrong label makes a mistake."""

import importlib
import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageColor

from fixcore import Predictor, plot
from fixcore.datasets import Row
from fixcore.evaluation import Evaluation

from helpers import PHOTO, SAMPLES, noise, random_model, run_cli, save_model

MODEL = "mnist-cued-50"


@pytest.fixture
def digits(tmp_path):
    return shutil.copytree(SAMPLES, tmp_path / "digits")


def test_labels_and_annotations_reach_the_report_and_the_sheet(digits, tmp_path):
    (tmp_path / "labels.csv").write_text("path,label\n1.png,1\n2.png,2\n3.png,2\n")
    (tmp_path / "boxes.csv").write_text("path,x0,y0,x1,y1\n1.png,0,0,50,50\n3.png,2,2,48,48\n")
    flags = ["--data", digits, "--labels", tmp_path / "labels.csv", "--annotations", tmp_path / "boxes.csv"]
    report = json.loads(run_cli("evaluate", MODEL, *flags, "--json").stdout)
    assert (report["images"], report["balanced_accuracy"]) == (3, 0.75)
    assert [(one["truth"], one["label"], one["in_view"]) for one in report["mistakes"]] == [("2", "3", True)]

    result = run_cli("evaluate", MODEL, *flags, "--mistakes", tmp_path / "sheet.png")
    assert "100.00% of 2 images with boxes" in result.stdout and "scenes" not in result.stdout
    assert "7 files, such as 0.png: no row" in result.stderr and "\r" not in result.stderr
    assert (np.asarray(Image.open(tmp_path / "sheet.png")) == ImageColor.getrgb(plot.TRUTH)).all(axis=2).any()


def test_a_class_that_is_never_looked_at_shows_beside_the_pooled_share(digits, tmp_path):
    (tmp_path / "labels.csv").write_text("path,label\n1.png,1\n2.png,2\n3.png,3\n")
    (tmp_path / "boxes.csv").write_text("path,x0,y0,x1,y1\n1.png,20,20,30,30\n3.png,0,0,5,5\n")
    flags = ["--data", digits, "--labels", tmp_path / "labels.csv", "--annotations", tmp_path / "boxes.csv"]
    flags += ["--max-fixations", 1]  # Which is in the middle.
    report = json.loads(run_cli("evaluate", MODEL, *flags, "--json").stdout)
    assert [row["fixation_in_box"] for row in report["per_class"][1:4]] == [1, None, 0]
    summary, _, classes, *_ = run_cli("evaluate", MODEL, *flags).stdout.split("\n\n")
    header, *rows = classes.splitlines()
    assert "50.00% of 2 images with boxes" in summary and header.startswith("class with boxes  a fixation in its box")
    assert [row.split()[:2] for row in rows] == [["1", "100.00%"], ["3", "0.00%"]]


def test_threads_change_nothing(digits, tmp_path):
    (tmp_path / "labels.csv").write_text("path,label\n" + "".join(f"{i},{i // 2}\n" for i in range(10)))
    flags = ["--data", digits, "--labels", tmp_path / "labels.csv", "--json"]
    assert run_cli("evaluate", MODEL, *flags).stdout == run_cli("evaluate", MODEL, *flags, "--threads", 3).stdout


def test_the_sheet_shows_each_scene_once_and_each_kind_of_mistake(tmp_path):
    seven, examples = np.asarray(Image.open(SAMPLES / "7.png")), []
    for i in range(15):
        Image.fromarray(np.uint8(seven * (1 - i / 50))).save(tmp_path / f"{i}.png")
        examples.append(Row(tmp_path / f"{i}.png", "val", ("0",)))
    examples += [Row(SAMPLES / "4.png", "val", ("9",)), Row(SAMPLES / "3.png", "val", ("5",))]
    evaluation = Evaluation(Predictor(MODEL), len(examples))
    assert not evaluation.add_files(examples) and len(evaluation.report()["mistakes"]) == 12
    assert sorted(mistake.summary["label"] for mistake in evaluation.mistakes.varied()) == ["3", "4", "7"]


def test_a_tiled_file_is_never_decoded_whole(tmp_path, monkeypatch):
    tifffile = pytest.importorskip("tifffile")
    model = save_model(tmp_path / "model.safetensors", random_model(PHOTO))
    for name in PHOTO.classes[:2]:
        (tmp_path / "data" / name).mkdir(parents=True)
        tifffile.imwrite(tmp_path / "data" / name / "1.tif", noise(700, 900, 3), tile=(64, 64))
    importlib.import_module("fixcore.io.tiff")  # Or its first import would keep the lowered limit for other tests.
    monkeypatch.setattr("fixcore.io.pixels.MOST_PIXELS", 700 * 900 - 1)
    result = run_cli("evaluate", model, "--data", tmp_path / "data", "--json", "--mistakes", tmp_path / "sheet.png")
    assert json.loads(result.stdout)["random_fixations"]["images"] == 2
    sheet = np.asarray(Image.open(tmp_path / "sheet.png"))
    assert (sheet == ImageColor.getrgb(plot.NOW)).all(axis=2).any()  # The path of a mistake.
