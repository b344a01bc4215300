"""Several labels an image, familiarity, and answers that are not numbers."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from fixcore import FixcoreError, Prediction, Predictor
from fixcore.backends import BACKENDS
from fixcore.catch import Catch
from fixcore.config import Config
from fixcore.nn import rollout
from fixcore.stopping import StopRule

from helpers import ODD, PHOTO, SAMPLES, noise, random_model, save_model

SEVERAL = Config(("rust", "healthy", "miner"), background="healthy", multilabel=True)
every_backend = pytest.mark.parametrize("backend", BACKENDS)


def answer(config, probs):
    return Prediction(np.float32([probs]), np.zeros((1, 2), np.float32), "budget", True, config, None)


@pytest.mark.parametrize(
    ("config", "probs", "label", "labels"),
    [
        (SEVERAL, [0.5, 0.9, 0.75], "miner", ["miner", "rust"]),
        (SEVERAL, [0.375, 0.125, 0.25], "healthy", []),
        (replace(SEVERAL, background=""), [0.375, 0.125, 0.25], "rust", []),
        (replace(SEVERAL, multilabel=False), [0.25, 0.5, 0.25], "healthy", ["healthy"]),
    ],
)
def test_the_labels_are_the_classes_that_are_present(config, probs, label, labels):
    p = answer(config, probs)
    assert (p.label, p.labels, p.score) == (label, labels, probs[config.classes.index(label)])
    assert p.to_dict()["labels"] == labels and p.to_dict()["classes"] == ["rust", "healthy", "miner"]


def varied_images(count):
    """Each has a colour and a contrast of its own."""
    gains = np.random.default_rng(0).uniform(0.2, 1, (count, 1, 1, 3))
    return (noise(count, 37, 58, 3) * gains).astype(np.uint8)


@every_backend
def test_several_labels_stop_only_when_no_class_is_in_doubt(backend, tmp_path):
    model, images = random_model(PHOTO), varied_images(60)
    path = rollout(model, torch.from_numpy(images).movedim(3, 1), torch.full((60, 2), torch.nan), StopRule(4))
    beliefs = model(path.glimpses, path.centers, path.image_size).logits.sigmoid().numpy()
    confidence = np.maximum(beliefs, 1 - beliefs).min(axis=2)
    threshold = float(np.mean(np.sort(confidence[:, 1])[29:31]))
    steps = ((confidence >= threshold) | (np.arange(4) == 3)).argmax(axis=1) + 1

    got = Predictor(save_model(tmp_path / "m.safetensors", model), backend).batch(images, threshold=threshold)
    assert got.steps.tolist() == steps.tolist() and len(set(steps)) > 1
    np.testing.assert_allclose(got.probs, beliefs[range(60), steps - 1], atol=1e-4)
    assert got.index.tolist() == [p.index for p in got] and got.labels == [p.labels for p in got]


@every_backend
@pytest.mark.parametrize("config", [PHOTO, replace(ODD, familiarity=True)], ids=["overview", "token"])
def test_an_image_is_familiar_if_its_whitened_features_are_small(backend, config, tmp_path):
    model, images = random_model(config), varied_images(20)
    tensors, starts = torch.from_numpy(images).movedim(3, 1), torch.full((20, 2), torch.nan)
    lengths = model.familiarity(rollout(model, tensors, starts, StopRule(1)).features).norm(dim=1)
    middle = lengths.sort().values[9:11].mean()
    for parameter in model.familiarity.parameters():
        parameter /= middle
    predictor, expected = Predictor(save_model(tmp_path / "m.safetensors", model), backend), (lengths < middle).tolist()
    assert predictor.batch(images).familiar.tolist() == expected
    assert [p.familiar for p in predictor(list(images))] == expected
    assert [predictor.stream().step(image).familiar for image in images] == expected


def test_the_overviews_features_are_its_mean_activations_whatever_the_padding():
    model, images = random_model(PHOTO), [torch.from_numpy(noise(3, 40, side)) for side in (32, 56)]
    x, expected = (torch.nn.functional.avg_pool2d(images[0][None] / 255, 4) - 0.4) / 0.5, []
    for conv in model.overview.convs:
        x = conv(x).relu()
        expected.append(x.mean(dim=(0, 2, 3)))
    features = rollout(model, images, torch.full((2, 2), torch.nan), StopRule(1)).features
    torch.testing.assert_close(features[0], torch.cat(expected))


def test_a_blank_saturated_or_misfit_frame_is_unfamiliar_to_any_model(native):
    nearly_white = np.where(noise(50, 50) > 2, 255, 200).astype(np.uint8)
    frames = [np.full((50, 50), 150, np.uint8), 150 + noise(50, 50) % 2, np.full((50, 50, 3), (0.9, 0.5, 0.4))]
    for frame in [*frames, nearly_white, noise(50, 50) // 8, noise(500, 500)]:
        assert not native(frame).familiar and not native.stream().step(frame).familiar
        assert native.batch(frame[None]).familiar.tolist() == [False]
    assert all(p.familiar and p.to_dict()["familiar"] is True for p in native(sorted(SAMPLES.glob("*.png"))))


def test_a_frame_with_one_small_thing_in_it_is_not_blank():
    assert Predictor("catch").batch(Catch(50, seed=0).frames).familiar.all()


def test_a_model_that_gives_nan_gives_no_label(tmp_path):
    predictor, image = Predictor(save_model(tmp_path / "m.safetensors", random_model(ODD)), "torch"), noise(9, 9, 3)
    predictor._backend._model.class_head.out.bias.fill_(torch.nan)
    for call in (predictor, lambda x: predictor.batch(x[None]), predictor.stream().step):
        with pytest.raises(FixcoreError, match="NaN in place of probabilities"):
            call(image)
