"""Going on from an earlier model."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from fixcore import FixcoreError, Predictor, modelfile, training
from fixcore.config import VISIT_COST
from fixcore.datasets import read_manifest
from fixcore.evaluation.unseen import recognise
from fixcore.training import trainer, updating
from fixcore.training.data.image_folder import open_dataset
from fixcore.training.photos import head

from helpers import PHOTO, ROOT, random_model, run_cli, tiny_teacher, write_folder

pytestmark = pytest.mark.filterwarnings("ignore:the (teacher itself|model may have|new model is worse)")

SIZE = (170, 90)
SMALL = {"batch_size": 8, "model.size": 32, "model.width": 16, "model.cache_length": 4, "model.fixations": 3}
BRIEF = {"batch_size": 8, "steps": 2}


def add_boxes(root, boxes):
    with (root / "boxes.csv").open("a") as table:
        table.writelines(f"{path.relative_to(root)},{','.join(map(str, box))}\n" for path, box in boxes.items())


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """Photos of ants and bees, and a model that learned them with their boxes."""
    root = tmp_path_factory.mktemp("first")
    boxes = write_folder(root / "data" / "train", {"ant": 14, "bee": 14}, SIZE)
    write_folder(root / "data" / "val", {"ant": 4, "bee": 4}, SIZE, seed=1)
    (root / "data" / "boxes.csv").write_text("path,x0,y0,x1,y1\n")
    add_boxes(root / "data", boxes)
    options = {"teacher": tiny_teacher(root), "annotations": root / "data" / "boxes.csv"}
    return root / "data", training.train(root / "data", out=root / "run", overrides=SMALL | {"steps": 100}, **options)


@pytest.fixture
def data(first, tmp_path):
    return shutil.copytree(first[0], tmp_path / "data")


def add_photos(data, counts):
    """Under names that sort before the old ones, so that they are not the last of their class."""
    moved = {}
    for path, box in write_folder(data.parent / "new", counts, SIZE, seed=7).items():
        (data / "train" / path.parent.name).mkdir(exist_ok=True)
        moved[path.rename(data / "train" / path.parent.name / f"a-{path.name}")] = box
    add_boxes(data, moved)


def update(data, model, out="update", **options):
    options = {"annotations": data / "boxes.csv", "overrides": BRIEF} | options
    return training.train(data, out=data.parent / out, init=model, **options)


def test_boxes_teach_it_the_extent_of_what_it_finds(first):
    for p in Predictor(first[1])(sorted((first[0] / "val" / "ant").iterdir())):
        [(_, _, x, y, (x0, y0, x1, y1))] = p.findings
        assert (
            7 < x1 - x0 < 18
            and 7 < y1 - y0 < 18
            and p._source().region(int(x), int(y), int(x) + 1, int(y) + 1, 1).max() == 255
        )


def test_it_learns_a_new_class_and_keeps_the_old_ones(first, data):
    add_photos(data, {"ant": 7, "cow": 14})
    flags = "--init", first[1], "--annotations", data / "boxes.csv", "--set=steps=80", "--set=batch_size=8"
    result = run_cli("train", data, "--out", data.parent / "update", *flags)
    assert "17 new images to learn from, 4 to hold out, and 22 learned before" in result.stderr
    assert "100.00% before and 100.00% now, balanced, on 7 images" in result.stdout and "worse" not in result.stderr
    predictor = Predictor(data.parent / "update" / "model.safetensors")
    assert predictor.classes == ("ant", "bee", "background", "cow")
    unseen = write_folder(data.parent / "unseen", {"ant": 3, "bee": 3, "cow": 3}, SIZE, seed=9)
    assert [p.label for p in predictor(list(unseen))] == [path.parent.name for path in unseen]


def test_it_holds_out_nothing_that_either_learned_and_records_what_both_did(first, data):
    add_photos(data, {"ant": 7})
    (gone := data / "train" / "bee" / "frame0.png").unlink()
    old, new = (modelfile.read_metadata(file) for file in (first[1], update(data, first[1])))
    before, after = old.metrics["data"], new.metrics["data"]
    assert set(before["held_out"]) < set(after["held_out"]) and not set(after["held_out"]) & set(after["trained"])
    assert set(before["trained"]) < set(after["trained"])
    [row] = [row for row in read_manifest(first[0]).rows if row.path == first[0] / gone.relative_to(data)]
    assert recognise([row], new) == ["trained"]


def test_new_frames_are_learned_though_their_clip_is_larger_than_the_share_to_hold_out(first, data):
    add_photos(data, {"ant": 14})
    before = modelfile.read_metadata(first[1]).metrics["data"]
    after = modelfile.read_metadata(update(data, first[1], group=r"a-|frame\d+")).metrics["data"]
    assert set(after["held_out"]) == set(before["held_out"]) and len(after["trained"]) == len(before["trained"]) + 14


@pytest.mark.parametrize(("old", "new", "featureless"), [("", None, "c"), ("", "a", "a"), ("c", "none", "")])
def test_a_class_without_evidence_gains_some_once_the_background_changes(tmp_path, old, new, featureless):
    model = random_model(replace(PHOTO, multilabel=False, background=old, detection_head=True))
    model.detection_head.weight[2], model.detection_head.bias[2] = 0, -1e4
    modelfile.save(file := tmp_path / "old.safetensors", modelfile.Metadata(model.config), model.weights())
    write_folder(tmp_path / "data", dict.fromkeys("abc", 5), SIZE)
    file = training.train(tmp_path / "data", out=tmp_path / "run", init=file, background=new, overrides=BRIEF)
    biases = modelfile.load(file)[1]["detection_head.bias"]
    assert "".join(name for name, bias in zip("abc", biases, strict=False) if bias < -100) == featureless


def test_it_starts_from_the_earlier_weights_and_takes_a_share_of_the_steps(first, data):
    file = update(data, first[1], overrides=BRIEF | {"optimizer.rate": 0})
    (old, before), (new, after) = modelfile.load(first[1]), modelfile.load(file)
    for name in ("encoder.convs.0.weight", "encoder.norm.weight", "overview.out.weight", "detection_head.weight"):
        np.testing.assert_array_equal(before[name], after[name])
    assert (new.config.size, new.recipe["task"]) == (32, old.recipe["task"])


def test_it_says_when_the_new_model_is_worse(first, data):
    for path in sorted((data / "train" / "ant").iterdir()):  # The labels are swapped.
        other = data / "train" / "bee" / path.name
        ours, theirs = path.read_bytes(), other.read_bytes()
        path.write_bytes(theirs), other.write_bytes(ours)
    with pytest.warns(UserWarning, match="worse than the one that it updates: .*% against 100.0% on 8 images of val/"):
        update(data, first[1], overrides=BRIEF | {"steps": 30, "optimizer.rate": 0.03})


def test_it_refuses_to_forget_a_class_or_to_change_its_size(first, data):
    with pytest.raises(FixcoreError, match="would forget 'background': pass boxes"):
        update(data, first[1], annotations=None)
    with pytest.raises(FixcoreError, match="keeps the size"):
        update(data, first[1], size="small")
    with pytest.raises(FixcoreError, match=r"would forget [^:]*'rust'"):
        update(data, "coffee-leaves")
    assert not (data.parent / "update").exists()


def test_an_interrupted_update_resumes(first, data, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer.Trainer, "finish", lambda *arguments: (_ for _ in ()).throw(KeyboardInterrupt))
        update(data, first[1])
    assert modelfile.read_metadata(update(data, first[1], resume=True)).metrics["update"]["held_out"]["images"] == 6


@pytest.mark.parametrize("kind", ["overview", "resnet", "lstm"])
def test_models_of_format_1_can_be_updated(tmp_path, kind, capsys):
    config = modelfile.read_metadata(file := ROOT / "tests/data/format-1" / kind / "model.safetensors").config
    write_folder(tmp_path / "data", dict.fromkeys([*config.classes, "zebra"], 4), SIZE)
    new = Predictor(training.train(tmp_path / "data", out=tmp_path / "run", init=file, teacher="none", overrides=BRIEF))
    assert new.classes == (*config.classes, "zebra") and new.config.convs == config.convs
    assert new.config.detection_head == config.has_overview and "may flatter it" in capsys.readouterr().err


@pytest.mark.parametrize(("last", "cost"), [("c", 2.0), (["a", "c"], VISIT_COST)])
def test_it_stops_revisiting_once_a_photo_has_several_labels(last, cost):
    earlier = modelfile.Metadata(replace(PHOTO, multilabel=False, revisit_cost=2.0))
    images = np.random.default_rng(0).integers(256, size=(12, 90, 170, 3), dtype=np.uint8)
    dataset = open_dataset((images, ["a", "b", "c", last] * 3))
    assert updating.plan(earlier, dataset, names_background=False)["model"]["revisit_cost"] == cost


def test_the_teacher_finds_a_new_class_that_has_no_boxes(tmp_path, monkeypatch):
    monkeypatch.setattr(head, "STEPS", 3)
    model = random_model(replace(PHOTO, multilabel=False, thresholds=()))
    metadata = modelfile.Metadata(model.config, {"teacher": {"weights": str(tiny_teacher(tmp_path))}})
    modelfile.save(file := tmp_path / "old.safetensors", metadata, model.weights())
    for number, classes in enumerate(["abc", "abcd"]):
        write_folder(tmp_path / classes, dict.fromkeys(classes, 5), SIZE)
        new = modelfile.read_metadata(
            training.train(tmp_path / classes, out=tmp_path / str(number), init=file, overrides=BRIEF)
        )
        assert bool(new.metrics["teacher"]["skills"]) == ("d" in classes) and new.config.background == "c"
