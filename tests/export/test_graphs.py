"""Every kind of model passes the export's verification, and the graphs have the shape that makes them portable."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from fixcore import modelfile
from fixcore._utils.onnx_sessions import open_session, runtime
from fixcore.config import Config
from fixcore.export import build_graphs
from fixcore.export.builder import Builder
from fixcore.export.crop import Image, retina
from fixcore.export.pooling import pool
from fixcore.export.verify import verify
from fixcore.graph import Node
from fixcore.kernels import _native
from fixcore.nn import rollout
from fixcore.stopping import StopRule

from helpers import BRANCHING, KINDS, ODD, PHOTO, noise, random_model

SMALL = replace(KINDS["lstm"], core="transformer", layers=1, scales=1)
VARIANTS = {
    **KINDS,
    "odd": ODD,
    "photo": PHOTO,
    "barest": Config(("a", "b"), size=1, convs=(), layers=1, heads=1, clamp=False, fixations=1, cache_length=1),
    "branching": BRANCHING,
    "xy": replace(SMALL, action="xy", position_code="sum_all", stop_head=True, head_width=0),
    "xy_discrete": replace(SMALL, action="xy_discrete", position_code="concat_all", bins=4),
    "grid": replace(SMALL, action="grid", bins=3, multilabel=True, thresholds=(0.55,) * 5),
    "random": replace(SMALL, action="random", familiarity=True, convs=(Node(4, 3, padding=1),)),
    "recurrent overview": replace(PHOTO, core="lstm", channels=1, overview_convs=(), familiarity=False),
}


def graphs_of(model, input_type="uint8"):
    return build_graphs(modelfile.Metadata(model.config), model.weights(), input_type)


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


def pixels_of(dtype, *shape):
    values = np.random.default_rng(0).random(shape)
    return (values if dtype == "float32" else values * np.iinfo(dtype).max).astype(dtype)


@pytest.mark.parametrize("name", VARIANTS)
def test_each_kind_of_model_is_verified(name):
    model = random_model(VARIANTS[name])
    verify(model, graphs_of(model))


@pytest.mark.parametrize("input_type", ["uint16", "float32"])
@pytest.mark.parametrize("config", [ODD, PHOTO], ids=["odd", "photo"])
def test_each_input_type_is_verified(config, input_type):
    model = random_model(config)
    verify(model, graphs_of(model, input_type), input_type)


@pytest.mark.parametrize("name", ["photo", "random"])
def test_familiar_is_the_sixth_output_and_is_torchs(name):
    model, images = (
        random_model(VARIANTS[name]),
        noise(40, 30, 41, 3) // np.uint8(1 + np.arange(40) // 2)[:, None, None, None],
    )
    features = rollout(
        model, torch.from_numpy(images).movedim(3, 1), torch.full((40, 2), torch.nan), StopRule(1)
    ).features
    radius = model.familiarity(features).norm(dim=1).quantile(0.5)  # So that half are familiar.
    for parameter in model.familiarity.parameters():
        parameter /= radius
    familiar = open_session(graphs_of(model)["model.onnx"]).run(None, {"image": images})[5]
    assert familiar.sum() == 20 and familiar.tolist() == model.is_familiar(features).tolist()


@pytest.mark.parametrize("mode", ["zeros", "edge"])
@pytest.mark.parametrize(
    ("size", "scales", "block", "dtype"), [(5, 4, 1, "uint8"), (6, 2, 3, "uint16"), (1, 1, 1, "float32")]
)
def test_the_crop_is_the_kernels_in_and_out_of_the_image(size, scales, block, dtype, mode):
    config = Config(("a", "b"), size=size, scales=scales, glimpse_pool=block, padding_mode=mode, channels=3, convs=())
    op = Builder("crop")
    glimpse = retina(Image(op, config, dtype), config)(op.input("center", np.float32, ["N", 2]), None)
    op.output("glimpse", glimpse, np.float32, [None] * 4)
    session = open_session(op.serialize({}))
    # Half pixels, where the window's corner is a tie, and places that are far away.
    centers = np.vstack([np.random.default_rng(0).integers(-60, 120, (200, 2)) / 2, [[2**31, 5], [5, -(2**31)]]])
    for height, width in [(23, 37), (1, 2)]:
        images, at = pixels_of(dtype, len(centers), height, width, 3), centers.astype(np.float32)
        expected = _native.crop(images, at[:, None], size, scales, block, mode).reshape(-1, 3 * scales, size, size)
        np.testing.assert_allclose(session.run(None, {"image": images, "center": at})[0], expected, atol=1e-6)


@pytest.mark.parametrize("mode", ["zeros", "edge"])
@pytest.mark.parametrize("shape", [(2, 23, 37, 3), (2, 601, 1001, 3), (1, 8, 12, 3), (3, 1, 2, 3)])
def test_the_pooling_is_the_kernels(shape, mode):
    config, op, images = replace(PHOTO, padding_mode=mode), Builder("pool"), noise(*shape)
    op.output("pooled", pool(Image(op, config, np.uint8), config, 4), np.float32, [None] * 4)
    (got,) = open_session(op.serialize({})).run(None, {"image": images})
    np.testing.assert_allclose(got.transpose(0, 2, 3, 1), _native.pool(images, 4, mode), atol=1e-6)


@pytest.mark.parametrize("name", ["odd", "lstm", "photo"])
def test_a_batch_may_be_empty(name):
    session = open_session(graphs_of(random_model(VARIANTS[name]))["model.onnx"])
    probs, steps, fixations, *_ = session.run(None, {"image": noise(0, 20, 30, 3)})
    assert (probs.shape, steps.shape, fixations.shape) == ((0, 3), (0,), (0, 4, 2))


@pytest.mark.parametrize("name", ["odd", "lstm", "photo"])
def test_the_image_is_cut_before_it_is_converted_and_products_are_of_floats(name):
    """That keeps memory from growing with the image, and the work on a GPU. Only the thumbnail sums bytes."""
    model = onnx.shape_inference.infer_shapes(
        onnx.load_from_string(graphs_of(random_model(VARIANTS[name]))["model.onnx"])
    )
    nodes, whole, parts = list(all_nodes(model.graph)), {"image"}, set()
    for node in nodes:
        if whole & set(node.input):
            assert node.op_type in ("Shape", "Flatten", "Reshape", "Gather", "Slice")
            {"Flatten": whole, "Reshape": whole, "Shape": set()}.get(node.op_type, parts).update(node.output)
    assert parts and {node.op_type for node in nodes if parts & set(node.input)} <= {"Cast", "MatMulInteger"}

    graphs = [model.graph, *(attribute.g for node in nodes for attribute in node.attribute)]
    types = {
        value.name: value.type.tensor_type.elem_type for graph in graphs for value in (*graph.value_info, *graph.output)
    }
    assert {types[node.output[0]] for node in nodes if node.op_type in ("MatMul", "Gemm", "Pad")} == {
        onnx.TensorProto.FLOAT
    }


def test_a_batch_of_photos_encodes_only_those_that_have_not_stopped(tmp_path):
    options = runtime().SessionOptions()
    options.enable_profiling, options.profile_file_prefix, options.log_severity_level = True, str(tmp_path / "run"), 3
    session = runtime().InferenceSession(graphs_of(random_model(KINDS["overview"]))["model.onnx"], options)
    images = noise(20, 30, 41, 3) // np.arange(1, 21, dtype=np.uint8)[:, None, None, None]
    beliefs = session.run(["beliefs"], {"image": images, "early_stop": np.array(False)})[0]
    (steps,) = session.run(["steps"], {"image": images, "threshold": np.array(np.median(beliefs.max(axis=2)))})
    events = [event.get("args", {}) for event in json.loads(Path(session.end_profiling()).read_text())]
    kernels = [event for event in events if "input_type_shape" in event]  # Older runtimes also record fences.
    shapes = [event["input_type_shape"][0]["float"] for event in kernels if "Conv" in event["op_name"]]
    glimpses = [shape[0] for shape in shapes if shape[2:] == [6, 6]]
    assert len(set(steps)) > 1 and sum(glimpses) == 20 * 4 + steps.sum()


def test_no_convolution_meets_a_second_shape_as_episodes_stop(export_dir, scenes, tmp_path):
    """The CUDA provider plans a convolution anew for each shape, which costs more than a digit's glimpse does."""
    options = runtime().SessionOptions()
    options.enable_profiling, options.profile_file_prefix, options.log_severity_level = True, str(tmp_path / "run"), 3
    session = runtime().InferenceSession(export_dir / "model.onnx", options)
    (steps,) = session.run(["steps"], {"image": scenes.images[:20].movedim(1, 3).numpy()})
    events = [event["args"] for event in json.loads(Path(session.end_profiling()).read_text())]
    events = [event for event in events if "input_type_shape" in event]
    batches = [event["input_type_shape"][0]["float"][0] for event in events if "Conv" in event.get("op_name", "")]
    assert len(set(steps)) > 2 and batches == [20] * 2 * steps.max()
