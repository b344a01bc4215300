"""The default model in other runtimes, each in the fastest form that we found for it, on one thread."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from examples.step_loop import StepLoop
from fixcore import Predictor, modelfile
from fixcore._utils.onnx_sessions import open_session
from fixcore.export import to_onnx
from fixcore.kernels import crop, reference
from fixcore.nn import Model
from fixcore.nn.step import State, decode_step, stop_limits
from fixcore.stopping import StopRule

WEIGHTS = modelfile.resolve(modelfile.DEFAULT_MODEL)
NATIVE = "fixcore, native"


class Episode(nn.Module):
    """Every fixation of one image, with no stop, no checks and no record: all that a compiler could wish for."""

    def __init__(self, kernel: Callable[[Tensor, Tensor, int, int], Tensor], device: str = "cpu") -> None:
        super().__init__()
        metadata, weights = modelfile.load(WEIGHTS)
        self.kernel, self.model = kernel, Model.from_weights(metadata.config, weights).to(device)
        self.steps = torch.arange(metadata.config.fixations, device=device).unbind()
        self.image_size = torch.tensor([50.0, 50.0], device=device)
        self.limits = stop_limits(self.model, StopRule(metadata.config.fixations))

    def forward(self, image: Tensor) -> Tensor:
        config, state = self.model.config, State(self.model.decoder.initial_state(1), {})
        center = self.image_size[None] / 2
        for step in self.steps:
            glimpse = self.kernel(image, center[:, None], config.size, config.scales)[:, 0]
            outputs, belief, *_, state = decode_step(
                self.model, glimpse, center, step, self.image_size, state, self.limits
            )
            center = self.model.clamp_centers(outputs.next_centers, self.image_size)
        return belief


def same_model(image: NDArray[np.uint8]) -> dict[str, Callable[[], Any]]:
    """Calls that classify this 50×50 image with every fixation. Each is first checked against the native engine."""
    graph, _ = to_onnx(WEIGHTS, "runs/speed/onnx")
    native, onnx_backend = Predictor(), Predictor(graph)
    tensor, eager = torch.from_numpy(image)[None, None], Episode(crop)
    options: dict[str, Any] = {"freezing": True, "cpp_wrapper": True}
    compiled = torch.compile(Episode(reference.crop).eval(), fullgraph=True, dynamic=False, options=options)
    episode = _OpenVino(graph, {"image": [1, *image.shape, 1]})
    calls: dict[str, Callable[[], Any]] = {
        NATIVE: lambda: native(image, early_stop=False).probs,
        "fixcore, onnx (`model.onnx`)": lambda: onnx_backend(image, early_stop=False).probs,
        "OpenVINO, `model.onnx`": lambda: episode.run(None, {"image": image[None, ..., None]})[0],
        "`torch.compile`, the whole loop": torch.no_grad()(lambda: compiled(tensor)),
        "torch eager": torch.inference_mode()(lambda: eager(tensor)),
    }
    expected = native(image, early_stop=False)
    for name, call in calls.items():
        np.testing.assert_allclose(np.ravel(call()), expected.probs, atol=1e-4, err_msg=name)

    session = open_session(step := graph.with_name("step.onnx"))
    shapes = {x.name: [1 if isinstance(n, str) else n for n in x.shape] for x in session.get_inputs()}
    fixed = _OpenVino(step, shapes)
    for runtime, runner in {"onnxruntime": session, "OpenVINO": fixed}.items():
        loop = StepLoop(session)
        loop.session = runner
        np.testing.assert_equal(loop(image, early_stop=False), expected.label)
        calls[f"{runtime}, a Python loop over `step.onnx`"] = partial(loop, image, early_stop=False)
    return calls


class _OpenVino:
    """A graph in float32 with fixed shapes, which runs as an onnxruntime session does."""

    def __init__(self, graph: Path, shapes: dict[str, list[int]]) -> None:
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Or importing OpenVINO would report it.
        import openvino

        proto = onnx.load(graph)
        for tensor in proto.graph.initializer:  # OpenVINO takes an optional input's default for a constant.
            if tensor.name == "early_stop":
                tensor.CopyFrom(onnx.numpy_helper.from_array(np.array(False), tensor.name))
        model = openvino.Core().read_model(proto.SerializeToString())
        model.reshape({name: shape for name, shape in shapes.items() if shape})
        settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
        self._request = openvino.compile_model(model, "CPU", settings).create_infer_request()

    def run(self, outputs: object, inputs: dict[str, Any]) -> tuple[Any, ...]:
        return self._request.infer(inputs, share_inputs=True).to_tuple()
