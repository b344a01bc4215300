"""A network as data: what a graph may be, networks of timm's on every engine, and int8."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import safetensors.torch
import timm
import torch
from torch import nn

from fixcore import FixcoreError, Predictor, modelfile
from fixcore._utils.onnx_sessions import runtime
from fixcore.backends import BACKENDS
from fixcore.export import to_onnx
from fixcore.graph import Node
from fixcore.layers import Layer
from fixcore.nn import Model
from fixcore.nn.modules import conv
from fixcore.training.conversion import convert
from fixcore.training.data.image_folder import open_dataset
from fixcore.training.pretrained import encoder_keys, weights_of_network
from fixcore.training.quantization import dequantize

from helpers import BRANCHING, in_int8, noise, random_model, resnet_weights, save_model


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ([Node(4, input=2)], r"convs\[0\].input must be from 1 to 1"),
        ([Node(4), Node(5, residual=1)], r"convs\[1\].residual must have the shape"),
        ([Node(4, depthwise=True)], "keeps its 6 channels"),
        ([Node(4, 3, op="max_pool")], "is a max pool"),
        ([Node(op="mean", kernel=2)], "is a mean"),
        ([Node(4, 15)], r"convs\[0\].kernel must be from 1 to 13"),
        ([Node()], r"convs\[0\].channels"),
    ],
)
def test_a_graph_that_does_not_fit_together_is_refused(nodes, cause):
    with pytest.raises(FixcoreError, match=cause):
        replace(BRANCHING, per_scale=False, convs=tuple(nodes))


def with_trained_norms(name):
    torch.manual_seed(0)
    network = timm.create_model(name)
    for norm in network.modules():
        if isinstance(norm, nn.BatchNorm2d):
            nn.init.uniform_(norm.weight, 0.5, 1.5)
            nn.init.normal_(norm.bias, std=0.3)
            norm.momentum = None
    with torch.no_grad():
        network.train()(torch.randn(8, 3, 32, 32))
    return network.eval()


def model_of(network, name):
    nodes, weights = convert(network, name)
    model = random_model(replace(BRANCHING, size=32, convs=(*nodes, Node(op="mean"))))
    model.encoder.convs.load_state_dict(weights)
    return model


def first_beliefs(file, backend):
    return Predictor(file, backend).batch(noise(4, 70, 90, 3), max_fixations=3, early_stop=False).beliefs


@pytest.mark.parametrize(
    ("name", "stage"), [("resnet18", 3), ("mobilenetv2_050", 3), ("regnetx_002", 3), ("lcnet_035", 3)]
)
def test_a_network_of_timms_gives_its_own_features_on_every_engine(tmp_path, name, stage):
    network, images = with_trained_norms(name), torch.randn(2, 3, 32, 32)
    model = model_of(network, name)
    with torch.no_grad():
        (expected,) = network.forward_intermediates(images, indices=[stage], intermediates_only=True)
    torch.testing.assert_close(
        model.encoder.features(images[None])[0], expected.mean(dim=(2, 3)).flatten(), atol=1e-4, rtol=1e-4
    )

    for one, tolerance in ((model, 1e-4), (in_int8(model), 0.05)):
        file = save_model(tmp_path / f"{tolerance}.safetensors", one)
        assert Predictor(file).backend == "native"
        for backend in BACKENDS:
            np.testing.assert_allclose(
                first_beliefs(file, backend), first_beliefs(file, "torch"), rtol=0, atol=tolerance
            )


@pytest.mark.parametrize(
    ("name", "part"),
    [("seresnet18", r"mean in layer1\.0\.se"), ("resnetblur18", "pad in maxpool"), ("efficientnet_b0", "SiLU in bn1")],
)
def test_a_network_that_a_graph_cannot_express_is_refused_by_name(name, part):
    with pytest.raises(FixcoreError, match=f"{name} cannot be an encoder, .* {part}"):
        convert(timm.create_model(name), name)


def test_a_graph_that_gives_other_outputs_is_refused():
    network = with_trained_norms("resnet18")
    network.conv1.padding_mode = "reflect"
    with pytest.raises(FixcoreError, match="does not give the outputs"):
        convert(network, "reflecting")


def coloured():
    return open_dataset((noise(4, 8, 8, 3), "abab")).samples


def test_a_folder_of_timms_names_its_architecture_and_its_levels(tmp_path):
    network = with_trained_norms("lcnet_035")
    network.pretrained_cfg["mean"] = (0.5, 0.5, 0.5)
    timm.models._hub.save_for_hf(network, tmp_path, safe_serialization=True)
    keys = encoder_keys(str(tmp_path), coloured())
    model = Model(replace(BRANCHING, size=32, convs=tuple(Node(**node) for node in keys["convs"])))
    model.load_state_dict(weights_of_network(model.config, str(tmp_path)), strict=False)
    assert keys["mean"] == [0.5] * 3
    torch.testing.assert_close(model.encoder.convs.state_dict(), model_of(network, "").encoder.convs.state_dict())


def test_tensors_alone_give_a_plain_resnet_of_their_depth_and_width(tmp_path):
    safetensors.torch.save_file(resnet_weights((1, 1)), whole := tmp_path / "whole.safetensors")
    assert [node["channels"] for node in encoder_keys(str(whole), coloured())["convs"]] == [
        64,
        0,
        64,
        64,
        128,
        128,
        128,
        0,
    ]
    safetensors.torch.save_file(resnet_weights((1, 1), width=8), narrow := tmp_path / "narrow.safetensors")
    assert [node["channels"] for node in encoder_keys(str(narrow), coloured())["convs"]] == [8, 0, 8, 8, 16, 16, 16, 0]


def test_int8_keeps_the_features_in_a_quarter_of_the_bytes_and_turns_back(tmp_path):
    model, glimpses = (
        model_of(with_trained_norms("resnet18"), ""),
        torch.from_numpy(noise(4, 2, 3, 32, 32, seed=1)) / 255,
    )
    rounded = in_int8(model)
    config, weights = dequantize(rounded.config, rounded.weights())
    exact, *near = (
        one.encoder.features((glimpses - 0.4) / 0.5) for one in (model, rounded, Model.from_weights(config, weights))
    )
    assert config == model.config and all((features - exact).norm() < 0.1 * exact.norm() for features in near)
    sizes = [save_model(tmp_path / "model.safetensors", one).stat().st_size for one in (model, rounded)]
    assert sizes[1] < 0.26 * sizes[0]


def test_onnxruntime_fuses_every_int8_convolution_of_a_residual_network(tmp_path):
    onnxruntime = runtime()
    model, options = in_int8(model_of(with_trained_norms("resnet18"), "")), onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    onnxruntime.InferenceSession(to_onnx(save_model(tmp_path / "model.safetensors", model), tmp_path)[1], options)
    kinds = [node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node]
    assert [kind for kind in kinds if "Conv" in kind] == ["QLinearConv"] * 15


@pytest.mark.parametrize(
    ("part", "value", "cause"),
    [
        ("weight", 65, "within ±64"),
        ("bias", -(2**31), "within"),
        ("input_scale", 0, "positive"),
        ("output_scale", 0, "positive"),
    ],
)
def test_int8_tensors_out_of_their_range_are_refused(tmp_path, part, value, cause):
    model = in_int8(random_model(BRANCHING))
    getattr(model.encoder.convs[0], part).fill_(value)
    with pytest.raises(FixcoreError, match=cause):
        modelfile.load(save_model(tmp_path / "model.safetensors", model))


@pytest.mark.parametrize("rows", [1, 9])
def test_a_strided_convolution_of_one_column_has_the_right_gradient_under_autocast(rows):
    torch.manual_seed(0)
    layer = conv(Layer("one", "conv", (32, 16, 3, 3), stride=2, padding=1)).to(memory_format=torch.channels_last)
    x = torch.randn(64, 16, rows, 1).contiguous(memory_format=torch.channels_last)
    (expected,) = torch.autograd.grad(layer(x).sum(), layer.weight)
    with torch.autocast("cpu", torch.bfloat16):
        y = layer(x)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), layer.weight)[0], expected)
