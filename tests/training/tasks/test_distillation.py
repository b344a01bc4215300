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
from fixcore.nn import Model
from fixcore.training import checkpoint, trainer
from fixcore.training.data import image_folder
from fixcore.training.teacher import DEFAULT_TEACHER, head
from fixcore.training.teacher.backbone import Backbone
from fixcore.training.teacher.student import add_batch_norms, fold_batch_norms

from helpers import PHOTO, noise, run_cli, tiny_teacher, torchrun, write_folder

SMALL = {"batch_size": 8, "model.size": 24, "model.width": 16, "model.fixations": 3, "task.zoom": 0.2}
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


@pytest.fixture(scope="module")
def trained(photos, teacher, tmp_path_factory):
    settings = [f"--set={key}={value}" for key, value in (SMALL | {"steps": 200}).items()]
    out = tmp_path_factory.mktemp("run")
    result = run_cli("train", photos, "--background", "none", "--teacher", teacher, "--out", out, *settings)
    return out / "model.safetensors", result


def test_it_finds_the_subjects_from_labels_alone_and_stops_early(trained, photos):
    report = json.loads(
        run_cli("evaluate", trained[0], "--data", photos, "--annotations", photos / "val.csv", "--json").stdout
    )
    assert report["balanced_accuracy"] == 1 and report["random_fixations"]["balanced_accuracy_by_fixation"][-1] < 0.7
    assert report["subjects"]["fixation_in_box"] > 0.9 and report["mean_fixations"] < 2


def test_it_says_what_it_chose_and_how_it_compares(trained):
    file, result = trained
    assert "The whole run will take about" in result.stderr and "Distortions: mirrored" in result.stderr
    assert "model 100.0%, teacher 100.0%, random fixations" in result.stdout.splitlines()[-1]
    config = modelfile.read_metadata(file).config
    assert (config.background, config.size, config.padding_mode) == ("none", 24, "edge")
    assert sorted(path.name for path in file.parent.iterdir()) == ["checkpoint.pt", "metrics.jsonl", file.name]


def test_the_student_runs_alike_on_every_backend(trained, photos):
    answers = [
        Predictor(trained[0], name)(photos / "val" / "bee" / "frame0.png", early_stop=False) for name in BACKENDS
    ]
    assert [answer.label for answer in answers] == ["bee"] * 3
    np.testing.assert_allclose([answer.beliefs for answer in answers[1:]], [answers[0].beliefs] * 2, atol=1e-4)


def test_folding_the_batch_norms_changes_nothing():
    torch.manual_seed(0)
    model, pooled, size = (
        add_batch_norms(Model(PHOTO)),
        torch.rand(4, PHOTO.channels, 9, 11),
        torch.tensor([44.0, 36.0]),
    )
    inputs = torch.rand(4, 2, PHOTO.scales, PHOTO.channels, PHOTO.size, PHOTO.size), torch.rand(4, 2, 2), size
    for _ in range(2):  # The first pass gives the norms statistics, and the second uses them.
        expected = model(*inputs).logits, model.overview.map(pooled, size).places
        model.eval()
    folded = fold_batch_norms(model)
    torch.testing.assert_close(
        (folded(*inputs).logits, folded.overview.map(pooled, size).places), expected, atol=1e-4, rtol=0
    )


def test_a_resumed_run_needs_no_teacher_and_ends_with_the_same_weights(photos, teacher, tmp_path, monkeypatch, quick):
    options = {"teacher": teacher, "annotations": photos / "train.csv", "overrides": TINY}
    whole, save = training.train(photos, out=tmp_path / "whole", **options), checkpoint.RunFolder.save

    def interrupted(folder, *arguments):
        save(folder, *arguments)
        if folder.progress.step == 2 and not folder.recipe:
            raise KeyboardInterrupt

    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(checkpoint.RunFolder, "save", interrupted)
    with pytest.raises(KeyboardInterrupt):
        training.train(photos, out=tmp_path / "broken", **options)
    monkeypatch.setattr(Backbone, "__init__", None)
    resumed = training.train(photos, out=tmp_path / "broken", resume=True, **options)
    np.testing.assert_equal(modelfile.load(resumed)[1], modelfile.load(whole)[1])


def interrupt(*arguments):
    raise KeyboardInterrupt


def test_damage_to_the_teachers_files_names_a_remedy_that_works(photos, teacher, tmp_path, monkeypatch, quick):
    options = {"out": tmp_path, "teacher": teacher, "resume": True, "overrides": TINY}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer.Trainer, "step", interrupt)
        training.train(photos, **options)
    for pattern in ("*.safetensors", "findings.pt"):
        for file in (tmp_path / "teacher").glob(pattern):
            file.write_bytes(file.read_bytes()[:100])
        with pytest.raises(FixcoreError, match=rf"{pattern[1:]} is damaged or gone: .* pass --resume"):
            training.train(photos, **options)
    shutil.rmtree(tmp_path / "teacher")
    assert modelfile.read_metadata(training.train(photos, **options)).metrics["steps"] == 4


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
    options = {"teacher": teacher, "background": "none", "overrides": SMALL | {"steps": 150}}
    predictor = Predictor(training.train((images, labels), out=tmp_path, **options))
    assert [answer.labels for answer in predictor(list(images[-4:]))] == [[], *labels[1:4]]


def test_a_teacher_that_cannot_be_had_stops_the_run(photos, tmp_path):
    result = run_cli("train", photos, "--out", tmp_path / "run", code=1)
    assert re.search(r"resnet18.*cannot be reached.*--teacher FILE.*--teacher none", result.stderr.splitlines()[-1])
    assert not (tmp_path / "run").exists()


def test_only_a_setting_that_needs_it_does_without_the_default_teacher(photos, teacher, tmp_path, monkeypatch, quick):
    def weights(name, *arguments, **options):
        file = training.train(*arguments, out=tmp_path / name, overrides=TINY | options.pop("own", {}), **options)
        return modelfile.read_metadata(file).recipe["teacher"]["weights"]

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, **__: str(teacher))
    assert weights("none", photos, teacher="none") == weights("rewarded", photos, own={"rewards.step": 0.1}) == ""
    own = {"warmup.scatter": 1.0, "task.paste": 0.0, "model.action": "overview", "model.encoder": "conv"}
    assert weights("compatible", photos, own=own) == DEFAULT_TEACHER
    (recipe := tmp_path / "own.toml").write_text('task.kind = "pictures"\noptimizer.rate = 1e-3')
    assert weights("own", recipe, data=photos) == DEFAULT_TEACHER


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


def test_a_run_whose_background_the_teacher_chose_resumes_with_it(photos, teacher, tmp_path, monkeypatch, quick):
    """Its recipe has the background that no flag named, and its findings have no featureless classes."""
    options = {"teacher": teacher, "overrides": TINY | {"teacher.choose": ["model.background", "model.scales"]}}
    whole = training.train(photos, out=tmp_path / "whole", background="none", **options)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer.Trainer, "step", interrupt)
        training.train(photos, out=tmp_path, background="none", **options)
    findings = torch.load(file := tmp_path / "teacher" / "findings.pt")
    del findings["featureless"]
    torch.save(findings, file)
    metadata, weights = modelfile.load(training.train(photos, out=tmp_path, resume=True, **options))
    assert metadata.config.background == "none"
    np.testing.assert_equal(weights, modelfile.load(whole)[1])


def test_a_recipe_that_left_the_background_to_the_teacher_opens_and_gets_none(photos, teacher, tmp_path, quick):
    text = f"task.kind = 'pictures'\n[teacher]\nweights = '{teacher}'\nchoose = ['model.background', 'task.zoom']"
    (recipe := tmp_path / "own.toml").write_text(text)
    metadata = modelfile.read_metadata(training.train(recipe, data=photos, out=tmp_path / "run", overrides=TINY))
    assert metadata.config.background == "" and metadata.recipe["task"]["tint"] == 0  # Nothing showed it to be safe.


def test_it_says_when_the_teacher_itself_cannot_learn(teacher, tmp_path):
    with pytest.warns(UserWarning, match="the teacher itself did no better than a guess"):
        training.train((noise(60, 20, 170), [0, 1] * 30), out=tmp_path, teacher=teacher, overrides=TINY)


def test_too_little_time_still_gives_a_model_and_says_so(photos, teacher, tmp_path, capsys, quick):
    with pytest.warns(UserWarning, match="only 1 of 4 steps"):
        file = training.train(photos, out=tmp_path, teacher=teacher, minutes=1e-4, overrides=TINY)
    assert "The teacher saw only 3 of 51 images" in capsys.readouterr().err
    assert "(on only 1 of the 24 images)" in modelfile.read_metadata(file).metrics["report"]["val/, balanced accuracy"]


def test_an_image_may_vanish_once_the_teacher_has_seen_it(photos, teacher, tmp_path, monkeypatch, quick):
    data, step = shutil.copytree(photos, tmp_path / "data"), trainer.Trainer.step
    file = data / "train" / "ant" / "frame0.png"
    monkeypatch.setattr(trainer.Trainer, "step", lambda *arguments: file.unlink(missing_ok=True) or step(*arguments))
    assert (
        modelfile.read_metadata(training.train(data, out=tmp_path, teacher=teacher, overrides=TINY)).metrics["steps"]
        == 4
    )


def test_an_image_may_vanish_before_the_teacher_has_seen_it(photos, teacher, tmp_path, monkeypatch, capsys, quick):
    data, start = shutil.copytree(photos, tmp_path / "data"), Backbone.__init__
    file = data / "train" / "ant" / "frame0.png"
    monkeypatch.setattr(image_folder, "SOURCE_BYTES", 0)
    monkeypatch.setattr(Backbone, "__init__", lambda *arguments: file.unlink() or start(*arguments))
    with pytest.warns(UserWarning, match=r"going on without an image: .*frame0"):
        training.train(data, out=tmp_path, teacher=teacher, overrides=TINY)
    assert "The teacher saw only 50 of 51 images" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:going on without an image")
def test_the_teacher_keeps_nothing_from_images_that_have_all_vanished(photos, teacher, tmp_path, monkeypatch, quick):
    data, start = shutil.copytree(photos, tmp_path / "data"), Backbone.__init__
    monkeypatch.setattr(image_folder, "SOURCE_BYTES", 0)
    monkeypatch.setattr(Backbone, "__init__", lambda *arguments: shutil.rmtree(data) or start(*arguments))
    with pytest.raises(FixcoreError, match="51 of the images can no longer be read"):
        training.train(data, out=tmp_path, teacher=teacher, overrides=TINY)
    assert not (tmp_path / "teacher").exists()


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


def test_a_users_own_folder_named_teacher_is_left_as_it_was(photos, teacher, tmp_path, quick):
    (own := tmp_path / "teacher").mkdir()
    shutil.copy(teacher, own / "model.safetensors")
    training.train(photos, out=tmp_path, teacher=own, overrides=TINY)
    assert [path.name for path in own.iterdir()] == ["model.safetensors"]
