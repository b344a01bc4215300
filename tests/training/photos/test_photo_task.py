"""From a folder of photos to a model, through a tiny teacher."""

import json
import re
import shutil

import huggingface_hub
import numpy as np
import pytest
import torch
from PIL import Image

from fixcore import FixcoreError, Predictor, modelfile, training
from fixcore.backends import BACKENDS
from fixcore.training import checkpoint, preparation, trainer
from fixcore.training.data import image_folder
from fixcore.training.photos import DEFAULT_TEACHER, head, scenery
from fixcore.training.photos.backbone import Backbone

from helpers import noise, run_cli, tiny_teacher, torchrun, write_folder

pytestmark = pytest.mark.filterwarnings("ignore:the (teacher itself|model may have)")

SMALL = {"batch_size": 8, "model.size": 32, "model.width": 16, "model.cache_length": 4, "model.fixations": 3}
TINY = SMALL | {"steps": 4}


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    return tiny_teacher(tmp_path_factory.mktemp("teacher"))


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Ants are green patches and bees blue ones, and the third class has none."""
    root = tmp_path_factory.mktemp("photos")
    for seed, (split, count) in enumerate({"train": 20, "val": 8}.items()):
        boxes = write_folder(root / split, {"ant": count, "bee": count}, size=(170, 90), seed=seed)
        (root / split / "none").mkdir()
        for i in range(count):
            Image.fromarray(noise(93, 172, 3, seed=100 * seed + i) % 60).save(root / split / "none" / f"{i}.png")
        rows = [f"{path.relative_to(root)},{','.join(map(str, box))}" for path, box in boxes.items()]
        (root / f"{split}.csv").write_text("\n".join(["path,x0,y0,x1,y1", *rows]))
    return root


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(head, "STEPS", 3)


@pytest.fixture(scope="module", params=["large", "small"])
def trained(request, photos, teacher, tmp_path_factory):
    """In float32, since only some processors have bfloat16, and the runs are to be alike on all."""
    settings = [f"--set={key}={value}" for key, value in (SMALL | {"steps": 320, "precision": "float32"}).items()]
    out, size = tmp_path_factory.mktemp(request.param), ["--size=small"] if request.param == "small" else []
    result = run_cli("train", photos, "--background", "none", "--teacher", teacher, "--out", out, *size, *settings)
    return out / "model.safetensors", result, request.param


def test_it_finds_the_subjects_from_labels_alone_and_stops_early(trained, photos):
    report = json.loads(
        run_cli("evaluate", trained[0], "--data", photos, "--annotations", photos / "val.csv", "--json").stdout
    )
    assert report["balanced_accuracy"] == 1 and report["random_fixations"]["balanced_accuracy_by_fixation"][-1] < 0.7
    assert report["subjects"]["fixation_in_box"] > 0.9 and report["mean_fixations"] < 2


def test_it_says_what_it_chose_and_leaves_only_its_results(trained):
    file, result, size = trained
    assert "Retina: 32×32" in result.stderr and "Distortions: mirrored" in result.stderr
    metadata = modelfile.read_metadata(file)
    config, files = metadata.config, {"checkpoint.pt", "evidence.png", "metrics.jsonl", file.name}
    assert (config.background, config.padding_mode, config.per_scale) == ("none", "edge", size == "large")
    assert {path.name for path in file.parent.iterdir()} == files | ({"large"} if size == "small" else set())
    assert metadata.metrics["test"]["pooled"] == 1 and scenery.diagnose(metadata.metrics, boxed=False) == ""


def test_the_sheet_shows_what_convinced_it_of_each_class(trained):
    pixels = np.asarray(Image.open(trained[0].with_name("evidence.png"))).astype(int)
    green, blue = (np.nonzero(pixels[..., channel] - pixels[..., 0] > 150)[0] for channel in (1, 2))
    assert len(green) > 1000 and len(blue) > 1000 and green.max() < blue.min()


def test_a_large_model_fine_tunes_all_but_the_teachers_first_stage(photos, teacher, tmp_path, quick):
    before, after = (
        modelfile.load(training.train(photos, out=tmp_path / str(rate), teacher=teacher, overrides=TINY | rate))[1]
        for rate in ({"frozen_encoder": True}, {})
    )
    same = [
        np.array_equal(before[f"encoder.convs.{i}.weight"], after[f"encoder.convs.{i}.weight"]) for i in (0, 3, 5, 9)
    ]
    assert same == [True, True, False, False]


def test_with_boxes_it_gains_a_background_and_answers_that_where_there_is_nothing(photos, teacher, tmp_path):
    data = shutil.copytree(photos, tmp_path / "data", ignore=shutil.ignore_patterns("none", "val*"))
    options = {"teacher": teacher, "annotations": data / "train.csv", "overrides": SMALL | {"steps": 80}}
    predictor = Predictor(training.train(data, out=tmp_path / "run", **options))
    assert predictor.classes == ("ant", "bee", "background") and predictor.config.background == "background"
    for folder, label in {"ant": "ant", "bee": "bee", "none": "background"}.items():
        assert {answer.label for answer in predictor(sorted((photos / "val" / folder).iterdir()))} == {label}
    assert training.train(data, out=tmp_path / "run", resume=True, **options).exists()


def test_it_says_when_it_has_learned_the_scenery(teacher, tmp_path):
    """Every photo has the same white mark, and only its ground tells the class."""
    rng, labels = np.random.default_rng(0), ["sea", "field"] * 40
    images = rng.integers(0, 60, (80, 170, 200, 3), np.uint8)
    images[::2, ..., 2] += 60
    images[1::2, ..., 1] += 60
    for image, (x, y) in zip(images, rng.integers(150, size=(80, 2)), strict=True):
        image[y : y + 12, x : x + 12] = 255
    with pytest.warns(UserWarning, match="may have learned the scenery: for 100% .* evidence.png.* --annotations"):
        file = training.train((images, labels), out=tmp_path, teacher=teacher, overrides=SMALL | {"steps": 30})
    assert modelfile.read_metadata(file).metrics["scenery"]["blur"] == 1


@pytest.mark.parametrize(("val", "said"), [(0.8, True), (0.5, False)])
def test_it_says_when_val_scores_far_from_the_held_out_photos(val, said):
    metrics = {"scenery": {}, "policy": {"standard_error": 0.05}}
    metrics |= {"held_out": {"balanced_accuracy": 0.42}, "test": {"balanced_accuracy": val}}
    assert ("scores 42% on the held-out photos" in scenery.diagnose(metrics, boxed=True)) == said


@pytest.mark.parametrize(("blur", "stays", "said"), [(0.6, 0.5, True), (0.6, 0.3, False), (0.45, 0.5, False)])
def test_it_says_when_a_blur_does_as_well_and_the_answers_outlast_their_findings(blur, stays, said):
    figures = {"elsewhere": 0.3, "by_chance": 0.25, "without_finding": stays, "blur": blur, "guess": 0.25}
    metrics = {"scenery": figures, "held_out": {"balanced_accuracy": 0.65}}
    assert ("4×4 pixels is enough to score 60%" in scenery.diagnose(metrics, boxed=False)) == said


def test_it_runs_alike_on_every_backend(trained, photos):
    answers = [
        Predictor(trained[0], name)(photos / "val" / "bee" / "frame0.png", early_stop=False) for name in BACKENDS
    ]
    assert [answer.label for answer in answers] == ["bee"] * 3
    np.testing.assert_allclose([answer.beliefs for answer in answers[1:]], [answers[0].beliefs] * 2, atol=1e-4)


@pytest.mark.parametrize(("size", "folder"), [("large", "broken"), ("small", "large"), ("small", "broken")])
def test_a_resumed_run_ends_with_the_same_weights(size, folder, photos, teacher, tmp_path, monkeypatch, quick):
    options = {"teacher": teacher, "size": size, "overrides": TINY}
    whole, save = training.train(photos, out=tmp_path / "whole", **options), checkpoint.RunFolder.save

    def interrupted(run, *arguments):
        save(run, *arguments)
        if run.progress.step == 2 and not run.recipe and run.path.name == folder:
            raise KeyboardInterrupt

    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(checkpoint.RunFolder, "save", interrupted)
    with pytest.raises(KeyboardInterrupt):
        training.train(photos, out=tmp_path / "broken", **options)
    monkeypatch.setattr(preparation, "survey", None)
    with pytest.raises(FixcoreError, match="not trained with --size"):
        other = {"size": "small" if size == "large" else "large"}
        training.train(photos, out=tmp_path / "broken", resume=True, **options | other)
    resumed = training.train(photos, out=tmp_path / "broken", resume=True, **options)
    np.testing.assert_equal(modelfile.load(resumed)[1], modelfile.load(whole)[1])


def interrupt(*arguments):
    raise KeyboardInterrupt


def test_a_run_with_its_own_list_of_choices_resumes(photos, teacher, tmp_path, monkeypatch, quick):
    options = {"out": tmp_path, "teacher": teacher, "overrides": TINY | {"teacher.choose": ["model.background"]}}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer.Trainer, "step", interrupt)
        training.train(photos, **options)
    assert modelfile.read_metadata(training.train(photos, resume=True, **options)).metrics["steps"] == 4


def test_val_only_reports_and_the_users_keys_stand(photos, teacher, tmp_path, quick):
    own = {"model.glimpse_pool": 2, "task.mirror": False}
    options = {"teacher": teacher, "background": "bee", "overrides": TINY | own}
    whole, part = (
        modelfile.load(training.train(x, out=tmp_path / x.name, **options)) for x in (photos, photos / "train")
    )
    np.testing.assert_equal(whole[1], part[1])
    config = whole[0].config
    assert (config.glimpse_pool, config.background, whole[0].recipe["task"]["mirror"]) == (2, "bee", False)


def test_the_coarsest_scale_that_a_user_may_set_gets_an_overview(photos, teacher, tmp_path, quick):
    file = training.train(photos, out=tmp_path, teacher=teacher, overrides=TINY | {"model.glimpse_pool": 128})
    assert modelfile.read_metadata(file).config.overview_pool == 256


def test_dim_grey_images_of_16_bits_with_several_labels_are_learned(teacher, tmp_path):
    rng, labels = np.random.default_rng(0), [["none"], ["dark"], ["light"], ["dark", "light"]] * 16
    images = rng.integers(900, 1100, (len(labels), 64, 176), np.uint16)
    for image, own in zip(images, labels, strict=True):
        for name, x in zip(own, rng.permutation([20, 80, 140]), strict=False):
            image[24:40, x : x + 16] = {"none": image[24:40, x : x + 16], "dark": 0, "light": 2000}[name]
    options = {"teacher": teacher, "background": "none", "overrides": SMALL | {"steps": 100}}
    predictor = Predictor(training.train((images, labels), out=tmp_path, **options))
    assert [answer.labels for answer in predictor(list(images[-4:]))] == [[], *labels[1:4]]


def test_a_teacher_that_cannot_be_had_stops_the_run(photos, tmp_path):
    result = run_cli("train", photos, "--out", tmp_path / "run", code=1)
    assert re.search(r"resnet18.*cannot be reached.*--teacher FILE.*--teacher none", result.stderr.splitlines()[-1])
    assert not (tmp_path / "run").exists()


def test_the_size_and_the_teacher_follow_the_settings(photos, teacher, tmp_path, monkeypatch, capsys, quick):
    def networks(name, *arguments, own=None, **options):
        file = training.train(*arguments, out=tmp_path / name, overrides=TINY | (own or {}), **options)
        recipe = modelfile.read_metadata(file).recipe
        return recipe["teacher"]["weights"], recipe["pretrained"]

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, **__: str(teacher))
    assert networks("none", photos, teacher="none") == ("", "")
    assert networks("convs", photos, own={"model.convs": [{"channels": 4, "kernel": 3}]}) == (DEFAULT_TEACHER, "")
    (recipe := tmp_path / "own.toml").write_text('task.kind = "pictures"\nrewards.step = 0.1')
    assert networks("own", recipe, data=photos) == (DEFAULT_TEACHER, DEFAULT_TEACHER)
    assert "rewards.step will have no effect" in capsys.readouterr().err
    with pytest.raises(FixcoreError, match="a large model's encoder is the teacher"):
        networks("refused", photos, teacher="none", size="large")


def test_a_class_that_is_the_lack_of_the_others_is_learned_but_not_made_the_background(teacher, tmp_path, capsys):
    rng, labels = np.random.default_rng(0), ["clean", "spot"] * 30
    images = rng.integers(0, 40, (60, 96, 176, 3), np.uint8) + rng.integers(0, 60, (60, 1, 1, 3), np.uint8)
    for image, (x, y) in zip(images[1::2], rng.integers((164, 84), size=(30, 2)), strict=True):
        image[y : y + 12, x : x + 12] = 255, 0, 0
    file = training.train((images[:50], labels[:50]), out=tmp_path, teacher=teacher, overrides=SMALL | {"steps": 100})
    assert "knows clean only by the lack of the other classes" in capsys.readouterr().err
    predictor = Predictor(file)
    assert (
        predictor.config.background == "" and [answer.label for answer in predictor(list(images[50:]))] == labels[50:]
    )


def test_a_recipe_that_left_the_background_to_the_teacher_opens_and_gets_none(photos, teacher, tmp_path, quick):
    text = f"task.kind = 'pictures'\n[teacher]\nweights = '{teacher}'\nchoose = ['model.background', 'task.zoom']"
    (recipe := tmp_path / "own.toml").write_text(text)
    metadata = modelfile.read_metadata(training.train(recipe, data=photos, out=tmp_path / "run", overrides=TINY))
    assert metadata.config.background == "" and metadata.recipe["task"]["tint"] == 0  # Nothing showed it to be safe.


def test_it_says_when_the_teacher_itself_cannot_learn(teacher, tmp_path):
    with pytest.warns(UserWarning, match="the teacher itself did no better than a guess"):
        training.train((noise(60, 20, 170), [0, 1] * 30), out=tmp_path, teacher=teacher, overrides=TINY)


def test_it_says_when_the_model_is_no_better_than_a_guess(tmp_path):
    images = np.zeros((20, 20, 170), np.uint8)
    with pytest.warns(UserWarning, match=r"no better than a guess \(50% against 50% held out"):
        training.train((images, [0, 1] * 10), out=tmp_path, teacher="none", overrides=TINY)


def test_too_little_time_still_gives_a_model_and_says_so(photos, teacher, tmp_path, quick):
    with pytest.warns(UserWarning, match="only 3 of 40 steps"):
        file = training.train(photos, out=tmp_path, teacher=teacher, minutes=1e-4, overrides=TINY | {"steps": 40})
    assert Predictor(file).classes == ("ant", "bee", "none")


def test_an_image_may_vanish_once_the_teacher_has_seen_it(photos, teacher, tmp_path, monkeypatch, quick):
    data, step = shutil.copytree(photos, tmp_path / "data"), trainer.Trainer.step
    file = data / "train" / "ant" / "frame0.png"
    monkeypatch.setattr(trainer.Trainer, "step", lambda *arguments: file.unlink(missing_ok=True) or step(*arguments))
    assert (
        modelfile.read_metadata(training.train(data, out=tmp_path, teacher=teacher, overrides=TINY)).metrics["steps"]
        == 4
    )


def test_an_image_may_vanish_before_the_teacher_has_seen_it(photos, teacher, tmp_path, monkeypatch, quick):
    data, start = shutil.copytree(photos, tmp_path / "data"), Backbone.__init__
    file = data / "train" / "ant" / "frame0.png"
    monkeypatch.setattr(image_folder, "SOURCE_BYTES", 0)
    monkeypatch.setattr(Backbone, "__init__", lambda *arguments: file.unlink() or start(*arguments))
    with pytest.warns(UserWarning, match=r"going on without an image: .*frame0"):
        training.train(data, out=tmp_path, teacher=teacher, overrides=TINY)
    assert len(torch.load(tmp_path / "checkpoint.pt")["task"]["_extra_state"]["candidates"]) == 50


@pytest.mark.filterwarnings("ignore:going on without an image")
def test_training_stops_when_the_images_have_all_vanished(photos, teacher, tmp_path, monkeypatch, quick):
    data, start = shutil.copytree(photos, tmp_path / "data"), Backbone.__init__
    monkeypatch.setattr(image_folder, "SOURCE_BYTES", 0)
    monkeypatch.setattr(Backbone, "__init__", lambda *arguments: shutil.rmtree(data) or start(*arguments))
    with pytest.raises(FixcoreError, match="51 of the images can no longer be read"):
        training.train(data, out=tmp_path, teacher=teacher, overrides=TINY)
    assert not (tmp_path / "model.safetensors").exists()


def test_two_processes_share_one_teacher(photos, teacher, tmp_path):
    settings = [f"--set={key}={value}" for key, value in TINY.items()]
    done = torchrun("-m", "fixcore", "train", photos, "--teacher", teacher, "--out", tmp_path, *settings)
    assert done.stderr.count("Retina:") == done.stdout.count("model.safetensors") == 1
    assert Predictor(tmp_path / "model.safetensors").classes == ("ant", "bee", "none")


@pytest.mark.parametrize("fault", ["offline", "damaged"])
def test_two_processes_both_stop_when_there_is_no_teacher(fault, photos, tmp_path):
    (damaged := tmp_path / "teacher.safetensors").write_bytes(b"junk")
    flags = ["--teacher", damaged] if fault == "damaged" else []
    done = torchrun("-m", "fixcore", "train", photos, "--out", tmp_path / "run", *flags, code=1)
    assert ("are damaged" if flags else "cannot be reached") in done.stderr
    assert "[rank" not in done.stderr and not (tmp_path / "run" / "model.safetensors").exists()  # No process crashed.
