"""The GPU paths. Each test also runs on the CPU, through the same code but for the capture and the Triton launch.

benchmarks/gpu_check.py runs this file without conftest.py, on a host that may lack fixcore's decoders. So it uses no
fixture from there, and has fixcore open no image file.
"""

import gc
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from PIL import Image

from fixcore import FixcoreError, Predictor, export, modelfile, training
from fixcore._utils import onnx_sessions
from fixcore.backends import cuda
from fixcore.backends.torch import EagerRunner
from fixcore.kernels import crop, reference
from fixcore.modelfile import DEFAULT_MODEL
from fixcore.nn.actions import ACTIONS
from fixcore.nn.step import begin
from fixcore.stopping import StopRule
from fixcore.training.papers.digits import reporting_scenes
from fixcore.training.recipe import TaskConfig

from helpers import KINDS, ODD, PHOTO, SMALL_MNIST, noise, random_model, save_model, tiny_teacher, write_folder

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
each_backend = pytest.mark.parametrize("backend", ["torch", "onnx"])
SCENES = reporting_scenes(TaskConfig(), SMALL_MNIST)


def on_gpu(model, backend, device):
    if device == "cuda":
        if backend == "onnx" and not onnx_sessions.has_cuda():
            pytest.skip("needs onnxruntime-gpu")
        return Predictor(model, backend, "cuda")
    predictor = Predictor(model, backend)
    predictor._gpu = "cpu"
    if backend == "torch":
        predictor._backend._runner = cuda.GraphRunner(predictor._backend._model)
    else:
        predictor._backend._bind = True
    return predictor


@cache
def gpu_predictor(backend, device):
    return on_gpu(DEFAULT_MODEL, backend, device)


@needs_gpu
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32])
@pytest.mark.parametrize(("size", "scales"), [(1, 1), (10, 1), (7, 4), (64, 1), (97, 2)])
def test_the_triton_crop_equals_the_reference(dtype, size, scales):
    images = torch.from_numpy(noise(5, 83, 131, 3)).cuda().movedim(3, 1)
    images = images if dtype == torch.uint8 else (images / 255).to(dtype)
    centers = torch.from_numpy(np.random.default_rng(0).uniform(-40, 170, (5, 30, 2))).float().cuda()
    centers[0, :3, 0] = torch.tensor([math.nan, math.inf, -1e30])
    expected = reference.crop(images, centers, size, scales)
    torch.testing.assert_close(crop(images, centers, size, scales), expected, rtol=0, atol=1e-6)


@needs_gpu
def test_training_crops_with_triton(tmp_path, monkeypatch):
    from fixcore.kernels import triton_crop

    launches, constants = [], triton_crop.constants
    monkeypatch.setattr(triton_crop, "constants", lambda *arguments: launches.append(1) or constants(*arguments))
    overrides = {"steps": 20, "batch_size": 8, "stop.scenes": 40, "init": ""}
    for recipe in ("mnist-cued-50", "thesis-pretrain", "thesis-search/surface", "thesis-stop", "thesis-actions/grid"):
        out = tmp_path / recipe
        assert training.train(recipe, out=out, data=SMALL_MNIST, overrides=overrides, device="cuda").exists()
    assert len(launches) > 60


@needs_gpu
def test_training_learns_from_a_teacher(tmp_path):
    paths = write_folder(tmp_path / "photos", {"ant": 12, "bee": 12}, size=(170, 64))
    images, labels = [np.array(Image.open(path)) for path in paths], [path.parent.name for path in paths]
    options = {"teacher": tiny_teacher(tmp_path), "overrides": {"steps": 80, "batch_size": 16}, "device": "cuda"}
    file = training.train((images, labels), out=tmp_path / "run", **options)
    assert modelfile.read_metadata(file).recipe["teacher"]["weights"]
    for predictor in (Predictor(file), Predictor(file, device="cuda")):
        assert np.mean([p.label == label for p, label in zip(predictor(images), labels, strict=True)]) > 0.8


MODELS = {"polar": ODD, "random": replace(ODD, action="random"), "photo": replace(PHOTO, detection_head=True), **KINDS}


@each_device
@pytest.mark.parametrize("kind", MODELS)
@torch.inference_mode()
def test_graphs_play_as_the_rollout_does(device, kind, monkeypatch):
    """The same buckets serve each call in turn, whatever the image, the budget and the stop."""
    monkeypatch.setattr(cuda, "LARGEST_BUCKET", 8)
    config = MODELS[kind]
    graphs, eager = cuda.GraphRunner(random_model(config).to(device)), EagerRunner(random_model(config))
    own, longest = StopRule.of(config, 4), StopRule.of(config, config.cache_length)
    calls = [(0, 3, own), (1, 3, StopRule(5)), (21, 3, own), (7, 1, StopRule(2, (0.6,))), (8, 3, longest)]
    for count, channels, rule in calls:
        images = torch.from_numpy(noise(count, channels, 31 + count // 4, 58))
        start = torch.from_numpy(np.random.default_rng(count).uniform(0, 40, (count, 2))).float()
        start[:1] = math.nan
        got = graphs.play(images.to(device), start.to(device), rule)
        torch.testing.assert_close(got, eager.play(images, start, rule), rtol=0, atol=1e-3, equal_nan=True)
    # The photo model meets maps of 32 cells and of 40.
    assert sorted(size for size, *_ in graphs._buckets) == ([1, 8, 8] if kind == "photo" else [1, 8])


@pytest.mark.parametrize("action", ACTIONS)
def test_a_step_never_asks_the_device_for_a_value(action):
    """A meta tensor has none to give, so whatever would make the host wait raises here."""
    model = random_model(replace(ODD, action=action, familiarity=True)).to("meta")
    _, state = begin(model, torch.empty(3, 3, 40, 50, device="meta"), torch.empty(3, 2, device="meta"))
    bucket = cuda.Bucket(model, 4, state)
    before = [id(value) for value in (*vars(bucket).values(), *bucket.state.tensors())]
    bucket.advance()
    assert [id(value) for value in (*vars(bucket).values(), *bucket.state.tensors())] == before  # A graph holds them.


@each_device
@each_backend
def test_the_predictor_agrees_with_the_native_engine(backend, device, monkeypatch):
    predictor, expected = gpu_predictor(backend, device), Predictor().batch(SCENES.images, start=SCENES.starts)
    from_host = predictor.batch(SCENES.images[:, 0].numpy()[::-1], start=SCENES.starts.flip(0))
    monkeypatch.setattr("fixcore.predictor.load_batch", None)  # Tensors on the device must stay there.
    images, starts = SCENES.images.to(device), SCENES.starts.to(device, copy=True).requires_grad_()
    for got in (predictor.batch(images, start=SCENES.starts), predictor.batch(images / 255, start=starts)):
        np.testing.assert_allclose(got.beliefs[:, 0], expected.beliefs[:, 0], rtol=0, atol=1e-4)
        assert (got.index == expected.index).mean() >= 0.995 and got[0].plot().height == expected[0].plot().height
    assert (from_host.index[::-1] == expected.index).mean() >= 0.995


@each_device
@each_backend
@pytest.mark.parametrize("kind", ["polar", "photo", "lstm"])
def test_any_model_and_its_streams_agree_with_eager_torch(backend, device, kind, tmp_path, monkeypatch):
    """With early stopping, from a worker thread, under the caller's autocast, and with frames that stay put."""
    file, frames = save_model(tmp_path / "m.safetensors", random_model(MODELS[kind])), noise(9, 33, 58, 3)
    count = len(frames) if kind == "lstm" else 4  # A recurrent stream outlasts the cache.

    def answers(predictor, frames):
        streams = predictor.stream(), predictor.stream(start=(3, 4))  # They take turns in one graph.
        steps = [stream.step(frame) for frame in frames[:count] for stream in streams]
        return [*predictor.batch(frames), predictor(frames[0]), *steps]

    def on_a_worker():
        with torch.autocast(device, torch.bfloat16):
            return answers(predictor, torch.from_numpy(frames).to(device).movedim(3, 1))

    expected, predictor = answers(Predictor(file, "torch"), frames), on_gpu(file, backend, device)
    monkeypatch.setattr("fixcore.inputs.frames.open_source", None)
    with ThreadPoolExecutor(1) as pool:
        got = pool.submit(on_a_worker).result()
    for ours, theirs in zip(got, expected, strict=True):
        np.testing.assert_allclose(ours.beliefs, theirs.beliefs, rtol=0, atol=1e-4)
        assert (ours.stop_reason, ours.familiar) == (theirs.stop_reason, theirs.familiar)
        assert len(ours.findings) == len(theirs.findings)
    assert got[-1].plot().size == expected[-1].plot().size


@each_device
def test_frames_on_the_device_are_judged_as_arrays_are(device):
    frames = np.stack([np.full((50, 50), 150, np.uint8), noise(50, 50) // 8, SCENES.images[0, 0].numpy()])
    with pytest.warns(UserWarning, match="brightness"):
        got = on_gpu(DEFAULT_MODEL, "torch", device).batch(torch.from_numpy(frames).to(device))
    assert got.familiar.tolist() == [False, False, True]


@needs_gpu
def test_a_graph_outlives_other_graphs_and_their_workspaces():
    predictor, images = gpu_predictor("torch", "cuda"), SCENES.images[:64].cuda()
    expected = predictor.batch(images).beliefs
    with ThreadPoolExecutor(4) as pool:  # Each captures at about the same time, and is then dropped.
        list(pool.map(lambda _: Predictor(device="cuda").batch(images), range(4)))
    gc.collect()
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    np.testing.assert_array_equal(predictor.batch(images).beliefs, expected)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_predictor_keeps_to_the_gpu_that_was_current_when_it_was_made():
    with torch.cuda.device(1):
        predictor = Predictor(device="cuda")
    with ThreadPoolExecutor(1) as pool:
        got = pool.submit(predictor.batch, SCENES.images[:64].to("cuda:1")).result()
    np.testing.assert_allclose(got.beliefs[:, 0], Predictor().batch(SCENES.images[:64]).beliefs[:, 0], atol=1e-4)


@each_device
@each_backend
def test_threads_share_a_predictor(backend, device):
    predictor, images = gpu_predictor(backend, device), list(SCENES.images[:12].to(device))
    expected = [p.beliefs.tolist() for p in predictor(images)]
    with ThreadPoolExecutor(4) as pool:
        assert [p.beliefs.tolist() for p in pool.map(predictor, images)] == expected


@each_device
@each_backend
def test_a_bad_tensor_on_the_device_is_refused(backend, device):
    spot = torch.zeros(1, 90, 90)
    spot[0, 44, 44] = 7  # Under the first fixation, and off the sparse grid.
    for tensor, cause in [(spot, "from 0 to 1"), (torch.zeros(5, 9, 9), "CHW"), (spot.long(), "int64")]:
        with pytest.raises(FixcoreError, match=cause):
            gpu_predictor(backend, device)(tensor.to(device))


def test_a_session_that_fell_back_to_the_cpu_is_an_error(tmp_path, monkeypatch):
    graph, _ = export.to_onnx(DEFAULT_MODEL, tmp_path)
    runtime = onnx_sessions.runtime()
    session, cpu = runtime.InferenceSession, ["CPUExecutionProvider"]
    monkeypatch.setattr(runtime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(runtime, "preload_dlls", lambda: None)
    monkeypatch.setattr(runtime, "InferenceSession", lambda *given, providers: session(*given, cpu))
    with pytest.raises(FixcoreError, match="onnxruntime-gpu"):
        Predictor(graph, device="cuda")
