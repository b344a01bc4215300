import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from click.testing import CliRunner
from PIL import Image

from fixcore import FixcoreError, Predictor, export, modelfile
from fixcore._utils.onnx_sessions import open_session
from fixcore.cli import main
from fixcore.config import Config
from fixcore.export import to_onnx, verify
from fixcore.nn import Model

from helpers import ROOT, SAMPLES, noise, random_model, run_python, save_model

STATE = ["state_0", "state_1"]


@pytest.fixture
def default_model():
    metadata, weights = modelfile.load(modelfile.resolve(modelfile.DEFAULT_MODEL))
    return Model.from_weights(metadata.config, weights)


def test_the_graphs_have_the_documented_interface(export_dir):
    def names(values):
        return [value.name for value in values]

    episode, one_step = (onnx.load(export_dir / name).graph for name in ("model.onnx", "step.onnx"))
    assert names(episode.input) == ["image", "start", "max_fixations", "threshold", "early_stop"]
    assert names(episode.output) == ["probs", "steps", "fixations", "beliefs", "stop_reason", "familiar"]
    assert [node.op_type for node in episode.node].count("Loop") == 1
    assert names(one_step.input) == ["glimpse", "center", "step", "image_size", *STATE]
    assert names(one_step.output) == ["logits", "next_center", "stop", *(f"next_{name}" for name in STATE)]


@pytest.mark.parametrize("name", ["model.onnx", "step.onnx"])
def test_a_graph_stands_alone(export_dir, native, name):
    graph = onnx.load(export_dir / name)
    assert sorted(path.name for path in export_dir.iterdir()) == ["model.onnx", "step.onnx"]
    assert graph.ir_version == 8 and [(o.domain, o.version) for o in graph.opset_import] == [("", 18)]
    metadata = {entry.key: json.loads(entry.value) for entry in graph.metadata_props}
    assert metadata == json.loads(json.dumps(native._metadata.to_dict()))
    content = (export_dir / name).read_bytes()
    assert str(ROOT).encode() not in content and b".py" not in content


def test_the_image_is_the_only_input_needed(export_dir, native, scenes):
    session, images = open_session(export_dir / "model.onnx"), scenes.images[:9].permute(0, 2, 3, 1).numpy()
    probs, steps, fixations, _, reasons, _ = session.run(None, {"image": images})
    expected = native.batch(images)
    np.testing.assert_allclose(probs, expected.probs, rtol=0, atol=1e-4)
    np.testing.assert_allclose(fixations, expected.fixations, rtol=0, atol=1e-2)
    assert steps.tolist() == expected.steps.tolist()
    assert reasons.tolist() == [{"confident": 0, "budget": 2}[reason] for reason in expected.stop_reason]


@pytest.mark.parametrize(("example", "graph"), [("step_loop", "step.onnx"), ("whole_episodes", "model.onnx")])
def test_the_examples_read_the_samples(export_dir, example, graph):
    lines = run_python(f"examples/{example}.py", export_dir / graph, *sorted(SAMPLES.glob("*.png"))).splitlines()
    assert "".join(line[-1] for line in lines) == "0123456789"


def test_the_manuals_program_reads_a_digit(export_dir):
    program = (ROOT / "docs" / "export.md").read_text(encoding="utf-8").split("```python")[1].split("```")[0]
    assert run_python("-c", program.replace("runs/onnx", str(export_dir))) == "7\n"


def test_the_manuals_program_keeps_16_bits(tmp_path):
    faint = replace(Config(tuple("abcdefgh")), mean=(0.016,), std=(0.001,), layers=1)
    to_onnx(file := save_model(tmp_path / "m.safetensors", random_model(faint)), tmp_path)
    Image.fromarray(920 + noise(40, 50).astype(np.uint16)).save(image := tmp_path / "faint.png")
    program = (ROOT / "docs" / "export.md").read_text(encoding="utf-8").split("```python")[1].split("```")[0]
    program = program.replace("runs/onnx", str(tmp_path)).replace("examples/digits/7.png", str(image))
    probs = json.loads(run_python("-c", f"{program}print(probs[0].tolist())").splitlines()[-1])
    np.testing.assert_allclose(probs, Predictor(file)(image).probs, atol=1e-4)


def test_no_bundled_model_is_taken_for_one_of_dim_images():
    for name in modelfile.bundled_models():
        assert not export.needs_depth(modelfile.read_metadata(modelfile.resolve(name)).config), name


def test_the_graph_guards_its_cache_and_its_channels(export_dir):
    session = open_session(export_dir / "model.onnx")
    feeds = {"image": noise(1, 9, 9, 1), "early_stop": np.array(False)}
    assert [session.run(["steps"], feeds | {"max_fixations": np.array(n)})[0][0] for n in (-1, 99)] == [1, 10]
    with pytest.raises(Exception, match="MatMul"):
        session.run(None, {"image": noise(1, 9, 9, 4)})


@pytest.mark.parametrize(
    ("tensor", "output"), [("class_head.out.bias", "beliefs"), ("move_head.out.bias", "fixations")]
)
def test_verification_notices_a_small_difference(export_dir, default_model, tensor, output):
    bias = default_model.get_parameter(tensor)
    bias += torch.linspace(0, 0.05, len(bias))
    with pytest.raises(FixcoreError, match=rf"model\.onnx differs .* {output}"):
        verify.verify(default_model, {name: (export_dir / name).read_bytes() for name in ("model.onnx", "step.onnx")})


def test_verification_covers_the_step_graph(export_dir, default_model):
    broken = onnx.load(export_dir / "step.onnx")
    bias = next(tensor for tensor in broken.graph.initializer if tensor.name == "class_head.out.0.bias")
    bias.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(bias) + 0.001, bias.name))
    graphs = {"model.onnx": (export_dir / "model.onnx").read_bytes(), "step.onnx": broken.SerializeToString()}
    with pytest.raises(FixcoreError, match=r"step\.onnx differs .* logits"):
        verify.verify(default_model, graphs)


def test_a_wrong_export_leaves_no_file(tmp_path, monkeypatch):
    config = Config(classes=("a", "b"), layers=1)
    wrong = export.build_graphs(modelfile.Metadata(config), random_model(config, seed=1).weights(), "uint8")
    monkeypatch.setattr(export, "build_graphs", lambda *_: wrong)
    with pytest.raises(FixcoreError, match="nothing was written"):
        to_onnx(save_model(tmp_path / "m.safetensors", random_model(config)), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_barest_model_exports(tmp_path):
    """One fixation of one pixel, no convolution, no thresholds, and nothing that uses the image's size."""
    config = replace(Config(("a", "b")), size=1, convs=(), layers=1, heads=1, clamp=False, fixations=1, cache_length=1)
    graph, _ = to_onnx(save_model(tmp_path / "m.safetensors", random_model(config)), tmp_path)
    assert Predictor(graph)(noise(5, 6)).stop_reason == "budget"


def test_an_earlier_exports_overview_is_removed(kind_files, tmp_path):
    to_onnx(kind_files["overview"], tmp_path)
    (tmp_path / ".overview.onnx.0123abcd.tmp").touch()
    assert (tmp_path / "overview.onnx").exists()
    assert set(to_onnx(kind_files["rnn"], tmp_path)) == set(tmp_path.iterdir())


def test_the_command_takes_an_input_type(tmp_path):
    assert CliRunner().invoke(main, ["export", "catch", "--out", tmp_path, "--input-type", "uint16"]).exit_code == 0
    assert open_session(tmp_path / "model.onnx").get_inputs()[0].type == "tensor(uint16)"
    with pytest.raises(FixcoreError, match="input_type must be one of uint8, uint16, float32, not 'int8'"):
        to_onnx("catch", tmp_path, input_type="int8")


@pytest.mark.parametrize(
    ("change", "output"), [({"thresholds": (0.3,) * 10}, "stop_reason"), ({"start": (0.4, 0.5)}, "fixations")]
)
def test_verification_notices_another_rule_or_start(export_dir, default_model, change, output):
    other = Model.from_weights(replace(default_model.config, **change), default_model.weights())
    with pytest.raises(FixcoreError, match=rf"model\.onnx differs .* {output}"):
        verify.verify(other, {name: (export_dir / name).read_bytes() for name in ("model.onnx", "step.onnx")})
