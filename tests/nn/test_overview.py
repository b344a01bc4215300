"""The overview, the megapixel scenes that need it, and the pretrained encoder."""

from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F

from fixcore import FixcoreError, Predictor
from fixcore.backends.onnx import exported
from fixcore.layers import tensor_shapes
from fixcore.nn import Model
from fixcore.sessions import open_session
from fixcore.training.data import mnist
from fixcore.training.pretrained import start_from_resnet
from fixcore.training.recipe import TaskConfig
from fixcore.training.tasks import megapixel

from helpers import KINDS, SMALL_MNIST, noise, random_model, resnet_weights, save_model

TASK = TaskConfig(1500, kind="megapixel")
RESNET = replace(KINDS["lstm"], encoder="resnet", resnet_blocks=(1, 1), channels=3, size=16, scales=2)


def test_no_place_is_visited_twice_while_others_are_left(open_predictor, kind_files):
    path = open_predictor("native", kind_files["overview"]).batch(noise(40, 70, 90), early_stop=False).fixations
    apart = abs(path[:, :, None] - path[:, None]).max(axis=3) + 99 * np.eye(4)
    assert apart.min() >= 3 and path.min() >= 0 and (path <= (90, 70)).all()


def test_the_overview_graph_gives_the_step_graph_its_first_state(kind_files):
    folder = exported(kind_files["overview"]).parent
    overview, step = open_session(folder / "overview.onnx"), open_session(folder / "step.onnx")
    center, places = overview.run(None, {"image": noise(2, 31, 50, 3)})
    assert [value.name for value in overview.get_outputs()] == ["center", step.get_inputs()[-1].name]
    assert places.shape == (2, 6 * 9, 3) and center[0].tolist() == places[0, places[0, :, 2].argmax(), :2].tolist()


def test_an_overview_refuses_more_pixels_than_the_limit(open_predictor, kind_files):
    with pytest.raises(FixcoreError, match=r"over the limit .* overview"):
        open_predictor("native", kind_files["overview"])(np.broadcast_to(np.uint8(0), (2**17, 2**17)))


def test_a_megapixel_scene_has_three_digits_of_its_class_and_two_of_others(monkeypatch):
    plain = mnist.Digits(
        (20 * torch.arange(1, 11, dtype=torch.uint8)).view(10, 1, 1).expand(10, 28, 28), torch.arange(10)
    )
    monkeypatch.setattr(megapixel, "NOISE", 0)
    scenes = megapixel.draw_megapixel(replace(TASK, canvas=200), plain, 50, torch.manual_seed(0), training=False)
    for image, label, targets in zip(scenes.images, scenes.labels, scenes.targets.long(), strict=True):
        assert (image > 0).sum() == 5 * 28**2 and (image == 20 * (label + 1)).sum() == 3 * 28**2
        assert image[0, targets[:, 1], targets[:, 0]].all()


def test_noise_is_two_bright_lines_from_the_corner():
    patches = megapixel._noise(2000, torch.manual_seed(0))
    assert patches[patches > 0].min() >= 204 and patches[:, 0, 0].all()
    assert (patches > 0).sum(dim=(1, 2)).max() <= 56 and (patches[:, 0, -1] > 0).float().mean() == pytest.approx(
        0.44, abs=0.04
    )


def test_the_bundled_model_reads_fixed_megapixel_scenes():
    scenes = megapixel.MegapixelTask.fixed_set(TASK, mnist.reporting_digits(SMALL_MNIST), 20)
    part = scenes.select(slice(None))
    assert part.images.shape == (20, 1, 1500, 1500) and torch.equal(part.labels, scenes.labels)
    assert torch.equal(scenes.select(slice(7, 8)).images[0], part.images[7])
    assert (Predictor("mnist-megapixel").batch(part.images).index == part.labels.numpy()).sum() >= 18


def test_a_resnets_batch_norms_are_folded_without_changing_its_features(tmp_path):
    safetensors.torch.save_file(weights := resnet_weights((1, 1)), tmp_path / "model.safetensors")
    start_from_resnet(model := Model(RESNET), str(tmp_path))

    def layer(x, conv, norm, stride=1):
        x = F.conv2d(x, weight := weights[f"{conv}.weight"], None, stride, weight.shape[2] // 2)
        return F.batch_norm(x, *(weights[f"{norm}.{key}"] for key in ("running_mean", "running_var", "weight", "bias")))

    images = torch.randn(2, 3, 32, 32)
    x = F.max_pool2d(layer(images, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for name, stride in {"layer1.0": 1, "layer2.0": 2}.items():
        inner = layer(layer(x, f"{name}.conv1", f"{name}.bn1", stride).relu(), f"{name}.conv2", f"{name}.bn2")
        x = (inner + (x if stride == 1 else layer(x, f"{name}.downsample.0", f"{name}.downsample.1", 2))).relu()
    torch.testing.assert_close(model.encoder.resnet(images), x, atol=1e-4, rtol=1e-4)

    with pytest.raises(FixcoreError, match=r"another depth .* model.resnet_blocks=\[1\]"):
        start_from_resnet(Model(replace(RESNET, resnet_blocks=(2,))), str(tmp_path))
    with pytest.raises(FixcoreError, match=r"cannot load the pretrained weights .*missing\.pth"):
        start_from_resnet(model, str(tmp_path / "missing.pth"))


def test_a_name_is_fetched_from_the_hub(tmp_path, monkeypatch):
    safetensors.torch.save_file(resnet_weights((1, 1)), file := tmp_path / "model.safetensors")
    asked = []
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *name, revision: asked.append(name) or str(file))
    start_from_resnet(Model(RESNET), "timm/resnet18.a1_in1k")
    assert asked == [("timm/resnet18.a1_in1k", "model.safetensors")]


def test_a_resnet_runs_on_onnx_and_torch_but_not_on_native(tmp_path):
    model, images = random_model(RESNET), noise(3, 33, 58, 3)
    assert {name: array.shape for name, array in model.weights().items()} == tensor_shapes(RESNET)
    fastest = Predictor(file := save_model(tmp_path / "m.safetensors", model))
    assert fastest.backend == "onnx"
    np.testing.assert_allclose(fastest.batch(images).beliefs, Predictor(file, "torch").batch(images).beliefs, atol=1e-4)
    with pytest.raises(FixcoreError, match="encoder = 'resnet'"):
        Predictor(file, "native")
