"""`inspect`, and the data flags that it shares with the other commands."""

import json
import shutil
from dataclasses import fields

import pytest

from fixcore import Predictor
from fixcore.cli import main
from fixcore.datasets import Options

from helpers import run_cli, run_python, write_folder

ONE_STEP = ("--set", "steps=1", "--threads", 1)


@pytest.fixture
def parts(tmp_path):
    boxes = write_folder(tmp_path / "parts/train", {"crack": 4, "good": 3})
    write_folder(tmp_path / "parts/val", {"crack": 2}, seed=1)
    rows = [",".join(map(str, (path, *box))) for path, box in boxes.items() if path.parent.name == "crack"]
    (tmp_path / "boxes.csv").write_text("\n".join(["path,x0,y0,x1,y1", *rows, "train/crack/gone.png,1,1,9,9"]))
    shutil.copy(tmp_path / "parts/train/good/frame0.png", tmp_path / "parts/train/good/copy.png")
    (tmp_path / "parts/train/good/raw.cr2").touch()
    return tmp_path / "parts"


def inspected(*arguments):
    return json.loads(run_cli("inspect", *arguments, "--json").stdout)


def test_the_json_has_all_that_training_would_read(parts):
    assert inspected(parts, "--annotations", parts.parent / "boxes.csv") == {
        "classes": ["crack", "good"],
        "background": "good",
        "splits": {"train": {"crack": 4, "good": 4}, "val": {"crack": 2}},
        "boxes": 4,
        "groups": 0,
        "duplicates": [["train/good/copy.png", "train/good/frame0.png"]],
        "notes": ["Read a table of boxes, for 4 images."],
        "left_out": [
            {"path": "train/good/raw.cr2", "reason": "not an image that fixcore reads"},
            {"path": "train/crack/gone.png", "reason": "named in a table of boxes, but there is no such image"},
        ],
    }


def test_training_begins_with_the_same_summary(parts, tmp_path):
    files, _, summary = run_cli("inspect", parts).stdout.partition("\n\n")
    assert files == "train/good/raw.cr2: not an image that fixcore reads" and "name it as --background" in summary
    assert run_cli("train", parts, "--out", tmp_path / "run", *ONE_STEP).stderr.startswith(summary)


def test_the_table_reads_back_and_can_be_mended(parts, tmp_path):
    table, keys = tmp_path / "manifest.csv", ("classes", "background", "splits", "boxes")
    before = inspected(parts, "--annotations", tmp_path / "boxes.csv", "--out", table)
    assert [inspected(parts, "--labels", table)[key] for key in keys] == [before[key] for key in keys]
    assert "is there already" in run_cli("inspect", parts, "--out", table, code=1).stderr

    table.write_text(table.read_text("utf-8").replace("frame2.png,train,good", "frame2.png,val,good"), "utf-8")
    assert inspected(parts, "--labels", table)["splits"]["val"] == {"crack": 2, "good": 1}
    run_cli("train", parts, "--labels", table, "--out", tmp_path / "run", *ONE_STEP)
    assert Predictor(tmp_path / "run/model.safetensors").config.background == "good"


def test_images_are_opened_only_when_that_is_asked_for(parts):
    (parts / "val/crack/cut.png").write_bytes(b"\x89PNG")
    assert [inspected(parts, *flags)["splits"]["val"]["crack"] for flags in ([], ["--open"])] == [3, 2]


def test_it_needs_no_torch(parts):
    program = "import sys; sys.modules['torch'] = None; from fixcore.cli import main; main()"
    assert "10 images in 2 classes" in run_python("-c", program, "inspect", parts, "--open")


@pytest.mark.parametrize("command", ["inspect", "train", "evaluate", "calibrate"])
def test_every_command_that_reads_data_has_all_the_data_flags(command):
    assert {field.name for field in fields(Options)} <= {parameter.name for parameter in main.commands[command].params}


def test_numbered_splits_are_named_and_kept_from_training(parts, tmp_path):
    rows = [f"{file},{file.parent.name},{int('val' in file.parts[-3])}" for file in parts.glob("*/*/frame*")]
    (table := tmp_path / "folds.csv").write_text("\n".join(["scan,grade,split", *rows]))
    assert "--split-values" in run_cli("inspect", parts, "--labels", table, code=1).stderr
    assert "one of train, val, test" in run_cli("inspect", parts, "--split-values", "0=learn", code=2).stderr
    assert inspected(parts, "--labels", table, "--split-values", "0=train, 1=test")["splits"]["test"] == {"crack": 2}


def test_evaluate_counts_alarms_against_the_background_that_it_is_given(parts, tmp_path):
    run_cli("train", parts, "--background", "none", "--out", tmp_path / "run", *ONE_STEP)
    command = "evaluate", tmp_path / "run/model.safetensors", "--data", parts, "--json"
    assert json.loads(run_cli(*command).stdout)["flagged"] is None
    report = json.loads(run_cli(*command, "--background", "good").stdout)
    assert report["flagged"] == {"recall": report["per_class"][0]["recall"], "false_alarms": None}
