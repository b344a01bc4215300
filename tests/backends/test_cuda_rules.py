"""What CUDA's libraries demand of the torch backend, as far as a CPU can show it. test_gpu.py runs the real thing."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

from fixcore import Predictor, kernels
from fixcore.backends import cuda
from fixcore.inputs.frames import cut_glimpse, pool_frame
from fixcore.kernels import reference
from fixcore.nn import Model, actions
from fixcore.nn.glimpse import image_sizes, look
from fixcore.nn.step import stop_limits
from fixcore.stopping import StopRule

from helpers import KINDS, ODD, PHOTO, noise, random_model, run_python, save_model

SECOND_GPU = torch.device("cuda:1")
# Without CUDA, torch cannot index even a fake CUDA tensor. Any device but the host shows the same mistakes.
FAKE_GPU = torch.device("cuda:0" if torch.cuda.is_available() else "lazy:0")


def precisions():
    return torch.backends.cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision


@pytest.mark.parametrize("config", [PHOTO, KINDS["lstm"], replace(KINDS["rnn"], action="random")])
def test_every_tensor_of_a_step_is_on_the_models_gpu(config, monkeypatch):
    """Fake tensors refuse to mix devices, as real ones do, and have no value to hand to the host."""
    monkeypatch.setattr(cuda, "capture", lambda work: work)
    monkeypatch.setattr(kernels, "_kernel_for", lambda *kind: reference.crop)
    monkeypatch.setattr(actions, "_PLACES", dict(actions._PLACES))
    model = Model(config).requires_grad_(False)
    with FakeTensorMode(allow_non_fake_inputs=True):
        for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
            module, _, attribute = name.rpartition(".")
            owner = model.get_submodule(module)
            delattr(owner, attribute)
            setattr(owner, attribute, torch.empty(tensor.shape, device=FAKE_GPU))
        images = torch.empty(3, 1, 40, 50, dtype=torch.uint8, device=FAKE_GPU)
        runner = cuda.GraphRunner(model)
        center, state = runner.begin(images, torch.empty(3, 2, device=FAKE_GPU))
        bucket = runner._bucket(3, state)
        bucket.load(center, 0, image_sizes(images), state, stop_limits(model, StopRule.of(config, 4)))
        bucket.glimpse[:3] = look(model, images, center)
        bucket.replay()
        frame = images[0].movedim(0, 2)
        cut = [cut_glimpse(frame, np.float32([4, 5]), config), pool_frame(frame, config)]
    assert {x.device for x in (bucket.history, *bucket.state.tensors(), *cut) if x is not None} == {FAKE_GPU}


def test_a_worker_thread_runs_on_the_models_gpu(monkeypatch):
    backend, entered = Predictor(backend="torch")._backend, []
    backend._device = SECOND_GPU
    monkeypatch.setattr(torch.cuda, "device", lambda device: entered.append(device) or nullcontext())

    def work():
        with backend._inferring():
            return list(entered)

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(work).result() == [SECOND_GPU]


@pytest.fixture
def events(monkeypatch):
    """Stands in for CUDA's streams and graphs, and notes what a capture does."""
    noted = []

    @contextmanager
    def graph(*arguments, **keywords):
        noted.append("begin")
        yield
        noted.append("end")

    for name in ("CUDAGraph", "Stream", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, Mock())
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.cuda, "graph", graph)
    monkeypatch.setattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: noted.append("clear"), raising=False)
    return noted


def test_a_capture_is_in_full_precision_and_takes_a_workspace_of_its_own(events):
    cuda.capture(lambda: events.append(precisions()))
    work = ("ieee", "ieee")
    assert events == [work, work, work, "clear", "begin", work, "end", "clear"]


def test_captures_take_turns(events):
    second = threading.Thread(target=cuda.capture, args=[lambda: events.append("second")])

    def first():
        if events[-1:] == ["begin"]:
            second.start()
            second.join(0.1)  # It has the time to break in, if it can.

    cuda.capture(first)
    second.join()
    assert events.index("end") < events.index("second")


def test_the_overview_runs_in_full_precision_too():
    model, seen = random_model(PHOTO), []
    model.overview.out.register_forward_hook(lambda *_: seen.append(precisions()))
    cuda.GraphRunner(model).play(torch.zeros(1, 3, 20, 20), torch.zeros(1, 2), StopRule(1))
    assert seen == [("ieee", "ieee")] != [precisions()]


def test_full_precision_leaves_the_callers_settings_free():
    """In another process, since torch cannot put back a setting that was never set."""
    code = """
import torch
from fixcore._utils.torch_settings import full_precision
conv, matmul = torch.backends.cudnn.conv, torch.backends.cuda.matmul
matmul.fp32_precision = "tf32"
before = conv.fp32_precision
with full_precision():
    print(conv.fp32_precision, matmul.fp32_precision)
print(conv.fp32_precision == before, matmul.fp32_precision)
torch.backends.fp32_precision = "ieee"
print(conv.fp32_precision)
"""
    assert run_python("-c", code).split() == ["ieee", "ieee", "True", "tf32", "ieee"]


@pytest.mark.parametrize("config", [ODD, PHOTO], ids=["odd", "photo"])
def test_the_callers_autocast_stays_outside(config, tmp_path):
    predictor, image = Predictor(save_model(tmp_path / "m.safetensors", random_model(config)), "torch"), noise(33, 58)
    expected = predictor(image).beliefs
    with torch.autocast("cpu", torch.bfloat16):
        np.testing.assert_array_equal(predictor(image).beliefs, expected)
        np.testing.assert_array_equal(predictor.stream().step(image).beliefs[0], expected[0])
