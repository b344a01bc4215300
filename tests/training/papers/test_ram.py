"""RAM's network, its scenes and its training."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from fixcore import modelfile, training
from fixcore.config import Config
from fixcore.io.sources import ArraySource
from fixcore.layers import tensor_shapes
from fixcore.nn import Model, rollout
from fixcore.nn.glimpse import LazyImage
from fixcore.stopping import StopRule
from fixcore.training import losses
from fixcore.training.papers import megapixel, mnist, policy_gradient, stages
from fixcore.training.papers.digits import add_clutter, make_scenes
from fixcore.training.papers.saliency import contrast_peaks
from fixcore.training.recipe import Policy, TaskConfig, load_recipe
from fixcore.training.task import StepContext

from helpers import KINDS, PHOTO, SMALL_MNIST, noise, random_model

BRIEF = {"steps": 6, "batch_size": 8, "stop.scenes": 10, "precision": "float32"}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_has_the_formats_tensors_and_one_answer_on_every_backend(kind, kind_files, open_predictor):
    model = random_model(KINDS[kind])
    assert {name: array.shape for name, array in model.weights().items()} == tensor_shapes(model.config)
    for images in (noise(20, 33, 58, 3), noise(3, 2, 1, 1)):
        expected = open_predictor("torch", kind_files[kind]).batch(images)
        for backend in ("native", "onnx"):
            got = open_predictor(backend, kind_files[kind]).batch(images)
            np.testing.assert_allclose(got.fixations, expected.fixations, atol=1e-3)
            np.testing.assert_allclose(got.beliefs, expected.beliefs, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("last", [(3, 9, 9), (1, 900, 2)])  # Padded together, and too unlike for that.
def test_a_list_of_mixed_images_plays_as_each_does_alone_and_replays_alike(kind, last):
    model = random_model(KINDS[kind])
    images = [torch.from_numpy(noise(*shape)) for shape in [(1, 33, 58), (3, 47, 20), last]]
    path = rollout(model, images, torch.full((3, 2), torch.nan), StopRule(4))
    for image, beliefs in zip(images, path.beliefs, strict=True):
        torch.testing.assert_close(
            rollout(model, image[None], torch.full((1, 2), torch.nan), StopRule(4)).beliefs[0], beliefs
        )
    torch.testing.assert_close(model(path.glimpses, path.centers, path.image_size).logits.softmax(dim=2), path.beliefs)


@pytest.mark.parametrize("config", [KINDS["overview"], PHOTO])
def test_image_sources_play_as_their_pixels_do(config):
    model, arrays = random_model(config), [noise(33, 58, 3), noise(47, 20, 1)]
    lazy = [LazyImage(ArraySource(pixels), model.device) for pixels in arrays]
    whole = [torch.from_numpy(pixels).permute(2, 0, 1) for pixels in arrays]
    got, expected = (rollout(model, images, torch.full((2, 2), torch.nan), StopRule(3)) for images in (lazy, whole))
    torch.testing.assert_close(vars(got), vars(expected), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("core", "reference"), [("lstm", torch.nn.LSTM), ("rnn", torch.nn.RNN)])
def test_the_cores_are_torchs_own(core, reference):
    ours = random_model(replace(KINDS["rnn"], core=core)).decoder
    theirs = reference(20, 20, batch_first=True, **({"nonlinearity": "relu"} if core == "rnn" else {}))
    layers = {"ih": ours.from_token, "hh": ours.from_state}
    theirs.load_state_dict(
        {f"{part}_{key}_l0": getattr(layers[key], part) for key in layers for part in ("weight", "bias")}
    )
    tokens = torch.randn(3, 7, 20)
    torch.testing.assert_close(ours(tokens), theirs(tokens)[0])


@pytest.mark.parametrize(("name", "pixels", "gates"), [("mnist-cluttered-60/ram", 432, 256), ("catch", 108, 1024)])
def test_the_recipes_have_the_papers_sizes(name, pixels, gates):
    shapes = tensor_shapes(load_recipe(name).model)
    layers = ("encoder.what", "encoder.where", "encoder.join", "decoder.from_state", "move_head.out", "value_head.out")
    expected = [(128, pixels), (128, 2), (256, 256), (gates, 256), (2, 256), (1, 256)]
    assert [shapes[f"{layer}.weight"] for layer in layers] == expected


def test_clutter_is_8_by_8_cuts_that_are_added_inside_the_canvas_and_clipped():
    generator, grey = torch.Generator().manual_seed(0), torch.full((5, 28, 28), 51, dtype=torch.uint8)
    images = add_clutter(torch.zeros(300, 1, 20, 31), grey, 4, generator)
    torch.testing.assert_close(images.sum(dim=(1, 2, 3)), torch.full((300,), 4 * 64 * 0.2))
    assert images.amax(dim=0).min() > 0 and images.max() == pytest.approx(0.8)
    assert add_clutter(torch.full((9, 1, 20, 31), 0.9), grey, 1, generator).max() == 1


def test_contrast_finds_the_digit_among_clutter():
    scenes = make_scenes(
        TaskConfig(100, cue=False, clutter=8), mnist.reporting_digits(SMALL_MNIST), torch.manual_seed(0)
    )
    peaks = contrast_peaks(Model(Config(("a", "b"), size=12)), scenes.images, 1)[:, 0]
    assert ((peaks - scenes.targets).abs().amax(dim=1) < 14).float().mean() > 0.75


@pytest.mark.parametrize(
    "name",
    ["mnist-28", "mnist-translated-60", "mnist-cluttered-60", "mnist-cluttered-100", "mnist-megapixel/labels-only"],
)
def test_no_position_reaches_a_recipe_on_labels_alone(name, tmp_path, monkeypatch):
    def weights(out):
        settings = BRIEF | {"warmup.share": 0.5} if name != "mnist-28" else BRIEF
        settings = settings | ({"task.canvas": 200} if "megapixel" in name else {})
        return modelfile.load(training.train(name, out=tmp_path / out, data=SMALL_MNIST, overrides=settings))[1]

    def without_positions(model, batch, context):
        return step(model, batch._replace(targets=torch.zeros_like(batch.targets)), context)

    sample = mnist.reporting_digits(SMALL_MNIST)  # The few digits that would be held out lack some classes.
    monkeypatch.setattr(mnist, "training_digits", lambda _: (sample, sample))
    monkeypatch.setattr(megapixel, "TEST_SCENES", 4)
    expected, step = weights("usual"), stages.updates
    monkeypatch.setattr(stages, "updates", without_positions)
    np.testing.assert_equal(weights("blind"), expected)


def test_reinforce_pays_every_move_the_final_0_or_1_less_the_baseline(monkeypatch):
    recipe, seen = load_recipe("mnist-cluttered-60/ram"), []
    generator = torch.manual_seed(0)
    model = Model(recipe.model)
    scenes = make_scenes(recipe.task, mnist.reporting_digits(SMALL_MNIST).select(slice(60)), generator)
    monkeypatch.setattr(
        losses, "reinforce", lambda log_probs, advantages, _: seen.append(advantages) or log_probs.sum()
    )
    output = next(policy_gradient.actor_critic(model, scenes, StepContext(recipe, 8, generator)))
    returns = (seen[0] + model.value_head.out.bias).view(60, 7).detach()
    torch.testing.assert_close(returns, returns[:, :1].round().clamp(0, 1).expand(60, 7))
    assert 0 < returns.mean() == pytest.approx(float(output.metrics["accuracy"]))


def test_only_the_state_dependent_baseline_varies():
    model, hidden = random_model(KINDS["rnn"]), torch.randn(4, 3, 20)
    assert policy_gradient.baselines(model, Policy(baseline="constant"), hidden).unique().numel() == 1
    assert policy_gradient.baselines(model, Policy(baseline="state"), hidden).std() > 0


def test_traced_returns_go_from_one_step_targets_to_whole_returns():
    rewards, values = torch.rand(3, 5), torch.rand(3, 5)
    torch.testing.assert_close(losses.traced_returns(rewards, values, 0.9, 1), losses.discounted_returns(rewards, 0.9))
    one_step = rewards + 0.9 * torch.cat([values[:, 1:], torch.zeros(3, 1)], dim=1)
    torch.testing.assert_close(losses.traced_returns(rewards, values, 0.9, 0), one_step)


@pytest.mark.parametrize(("truth", "colour"), [("7", (47, 208, 95)), ("1", (255, 59, 48))])
def test_the_retinas_figure_marks_the_path_and_rebuilds_each_glimpse(open_predictor, truth, colour):
    image = np.pad(mnist.reporting_digits(SMALL_MNIST).images[0].numpy(), [(3, 29), (25, 7)])  # A 7.
    prediction = open_predictor("native", "mnist-cluttered-60")(image, start=(36, 18), early_stop=False)
    figure = np.asarray(prediction.plot("retina", truth))
    assert figure.shape == (224, 12 + 9 * 212, 3) and (figure[:, :212] == colour).all(axis=2).any()
    finest = figure[12 + 75 : 12 + 125, 224 + 75 : 224 + 125, 0]
    at = ((np.arange(12) + 0.5) * 50 / 12).astype(int)
    np.testing.assert_array_equal(finest[np.ix_(at, at)], image[12:24, 30:42])
