"""An image that is unlike the training draws one warning, and its fixes work."""

import json
import warnings

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from fixcore import FixcoreError, Predictor, modelfile, training
from fixcore.cli import main
from fixcore.training.papers import mnist
from fixcore.training.papers.digit_report import scenes_to_report
from fixcore.training.recipe import load_recipe

from helpers import SMALL_MNIST, noise


@pytest.fixture(scope="module")
def seven():
    return mnist.reporting_digits(SMALL_MNIST).images[0].numpy()


@pytest.fixture(scope="module")
def photo(seven):
    """Dark on white, large, in colour and not square."""
    return np.array(Image.fromarray(255 - seven[2:-1]).resize((840, 750), Image.Resampling.BICUBIC).convert("RGB"))


def test_it_warns_once_and_names_the_fixes(photo, seven):
    predictor = Predictor("mnist-28")
    with warnings.catch_warnings(record=True, action="always") as caught:
        for image in (seven, photo, photo):
            predictor(image)
    (warning,) = caught
    assert warning.filename == __file__
    assert all(part in str(warning.message) for part in ("840×750", "28×28", "resize=True", "invert=True"))


@pytest.mark.parametrize("call", [lambda p, x: p.batch(x[None]), lambda p, x: p.stream().step(x), lambda p, x: p([x])])
def test_every_way_in_warns(seven, call):
    with pytest.warns(UserWarning, match=r"wrong\. Its brightness .* invert=True"):
        call(Predictor("mnist-28"), 255 - seven)


def test_a_photo_model_records_all_its_training_images_and_offers_no_negative(tmp_path):
    images = [np.full((20, 20), level, np.uint8) for level in [102, 204] + [153] * 38]
    settings = {"steps": 2, "batch_size": 4, "model.width": 16}
    with warnings.catch_warnings(action="ignore"):  # It learns nothing, and says so.
        predictor = Predictor(training.train((images, [0, 1] * 20), out=tmp_path, overrides=settings))
    with pytest.warns(UserWarning, match=r"theirs was 0\.40 to 0\.80: change its exposure"):
        predictor(np.full((20, 20), 20, np.uint8))


@pytest.mark.parametrize("name", [name for name in modelfile.bundled_models() if name.startswith("mnist")])
def test_a_models_own_scenes_draw_no_warning(name):
    scenes = scenes_to_report(load_recipe(name).task, SMALL_MNIST)
    predictor = Predictor(name)
    with warnings.catch_warnings(action="error"):
        assert predictor(list(scenes.select(slice(min(scenes.chunk, 200))).images)) and predictor.config.seen_brightness


def test_the_fixes_give_the_answer_in_the_originals_pixels(photo):
    predictor = Predictor("mnist-28")
    with warnings.catch_warnings(action="error"):
        one = predictor(photo, resize=True, invert=True, start=(400, 300))
        many = predictor.batch(np.stack([photo] * 2) / 255, resize=True, invert=True, start=(400, 300))
    assert one.label == many[1].label == "7" and one.plot().size == many[1].plot().size
    np.testing.assert_allclose(one.fixations[0], (400, 300), atol=1e-2)
    np.testing.assert_allclose(many[1].fixations, one.fixations, atol=1e-2)


def test_the_fixes_leave_a_familiar_image_as_it_is(seven):
    predictor = Predictor("mnist-28")
    np.testing.assert_array_equal(predictor(255 - seven, resize=True, invert=True).beliefs, predictor(seven).beliefs)


def test_wrong_fixes_are_refused(odd_file, native):
    with pytest.raises(FixcoreError, match="records the sizes"):
        Predictor(odd_file)(noise(9, 9), resize=True)
    with pytest.raises(FixcoreError, match="resize must be True or False"):
        native(noise(9, 9), resize=(28, 28))
    with pytest.raises(FixcoreError, match="from 0 to 1"):
        native(noise(9, 9) * 1.0, invert=True)


@pytest.mark.filterwarnings("default")
def test_the_command_warns_on_one_line_and_has_the_fixes(photo, tmp_path):
    Image.fromarray(photo).save(path := str(tmp_path / "photo.jpg"))
    command = ["predict", "--model", "mnist-28", "--json", path, path]
    (line,) = CliRunner().invoke(main, command).stderr.splitlines()
    assert line.startswith("warning: ") and "--resize" in line and "--invert" in line
    fixed = CliRunner().invoke(main, [*command, "--resize", "--invert"])
    assert not fixed.stderr and json.loads(fixed.stdout.splitlines()[0])["label"] == "7"
