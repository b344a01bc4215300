"""The model's options: the learned stop on every backend, and the alternatives that the thesis compares."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from fixcore import FixcoreError, Predictor
from fixcore.backends import BACKENDS
from fixcore.config import Config
from fixcore.layers import tensor_shapes
from fixcore.nn import Model, rollout
from fixcore.nn.actions import ACTIONS
from fixcore.stopping import StopRule

from helpers import ODD, noise, random_model, save_model

SMALL = Config(classes=("a", "b", "c"), width=12, heads=2, layers=1, bins=3, fixations=3, cache_length=3)
SIZE = torch.tensor([60.0, 40.0])
VARIANTS = [
    replace(SMALL, action="xy", position_code="concat_all", start_token=True, start=(0.1, 0.7)),
    replace(SMALL, action="xy_discrete", position_code="sum_all"),
    replace(SMALL, action="grid"),
    replace(SMALL, action="random"),
]


@pytest.mark.parametrize(
    ("action", "moves", "aim"),
    [
        ("xy", [0.0, math.log(3)], [30, 30]),
        ("xy_discrete", [0.0, 0, 1, 1, 0, 0], [50, 40 / 6]),
        ("grid", [0.0, 0, 0, 0, 0, 1, 0, 0, 0], [50, 20]),
    ],
)
def test_an_absolute_action_ignores_where_it_is(action, moves, aim):
    got = ACTIONS[action](replace(SMALL, action=action), torch.tensor([moves]), torch.tensor([[7.0, 9.0]]), SIZE)
    np.testing.assert_allclose(got, [aim], atol=1e-4)


def test_random_fixations_are_uniform_and_blind():
    model, starts = random_model(VARIANTS[-1]), torch.rand(4000, 2) * SIZE
    one, other = (
        rollout(model, torch.from_numpy(noise(4000, 1, 40, 60, seed=s)), starts, StopRule(3)).centers for s in (0, 1)
    )
    assert torch.equal(one, other)
    shares = (one / SIZE).flatten(1).numpy()
    np.testing.assert_allclose([shares.mean(axis=0), shares.std(axis=0)], [[0.5] * 6, [12**-0.5] * 6], atol=0.02)
    np.testing.assert_allclose(np.corrcoef(shares.T), np.eye(6), atol=0.08)


def test_the_other_position_codes():
    def code(name):
        model = Model(replace(SMALL, width=8, position_code=name, position_periods=(2 * math.pi,) * 2))
        model.requires_grad_(False).encoder.norm.weight.zero_()
        return (
            model.encoder(torch.zeros(1, 1, 1, 10, 10), torch.tensor([[5.0, 4.0]]), SIZE)[0]
            + model.decoder.step_codes[2]
        )

    sin, cos, slow = np.sin, np.cos, 2 / np.array([1, 10, 100, 1000])
    side_by_side = [sin(5), cos(5), sin(4), cos(4), sin(2), sin(0.02), cos(2), cos(0.02)]
    np.testing.assert_allclose(code("concat_all"), side_by_side, atol=1e-5)
    np.testing.assert_allclose(code("sum_all"), [*sin(5) + sin(4) + sin(slow), *cos(5) + cos(4) + cos(slow)], atol=1e-5)


@pytest.mark.parametrize("config", VARIANTS, ids=lambda config: config.action)
def test_a_variant_runs_on_onnx_and_torch_but_not_on_native(tmp_path, config):
    model = random_model(config)
    assert {name: array.shape for name, array in model.weights().items()} == tensor_shapes(config)
    file, images = save_model(tmp_path / "m.safetensors", model), noise(50, 33, 58)
    fastest = Predictor(file)
    got, expected = fastest.batch(images), Predictor(file, "torch").batch(images)
    assert fastest.backend == "onnx"
    np.testing.assert_allclose(got.fixations[0, 0], np.multiply(config.start, (58, 33)), atol=1e-4)
    np.testing.assert_allclose(got.fixations, expected.fixations, atol=1e-3)
    np.testing.assert_allclose(got.beliefs, expected.beliefs, atol=1e-4)
    with pytest.raises(FixcoreError, match=f"action = '{config.action}'.*onnx or torch"):
        Predictor(file, "native")


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_learned_stop_works_beside_the_thresholds(open_predictor, odd_file, backend):
    predictor, images = open_predictor(backend, odd_file), noise(300, 33, 58, 3)
    starts = np.random.default_rng(0).uniform(0, 58, (300, 2)).astype(np.float32)
    path = rollout(
        model := random_model(ODD), torch.from_numpy(images).movedim(3, 1), torch.from_numpy(starts), StopRule(4)
    )
    wants = model(path.glimpses, path.centers, path.image_size).stops.numpy() > 0
    sure = path.beliefs.amax(dim=2).numpy() >= ODD.thresholds[:4]
    last = (wants | sure | (np.arange(4) == 3)).argmax(axis=1)
    reasons = np.select([sure[range(300), last], last < 3], ["confident", "policy"], "budget")

    got = predictor.batch(images, start=starts)
    assert set(reasons) == {"confident", "policy", "budget"}
    assert got.steps.tolist() == (last + 1).tolist() and got.stop_reason.tolist() == reasons.tolist()
    for options in ({"early_stop": False}, {"threshold": 1.0}):
        assert (predictor.batch(images, start=starts, **options).steps == 4).all()
    np.testing.assert_allclose(predictor(images[0]).fixations[0], [0.25 * 58, 0.6 * 33], atol=1e-4)
