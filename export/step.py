"""`step.onnx`: one decoder step, traced from the torch model."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import onnx_ir as ir
import torch
from torch import Tensor, nn

from fixcore.config import BUDGET
from fixcore.export.fold import Folded
from fixcore.export.graphs import OPSET
from fixcore.nn import Model
from fixcore.nn.step import State, decode_step, stop_limits
from fixcore.stopping import StopRule


class Step(nn.Module):
    """`decode_step`, with flat outputs and the clamp."""

    limits: Tensor

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = Folded(model)
        self.register_buffer("limits", stop_limits(model, StopRule.of(model.config, None)))

    def forward(
        self, glimpse: Tensor, center: Tensor, step: Tensor, image_size: Tensor, state: list[Tensor]
    ) -> tuple[Tensor, ...]:
        before = State(state[:-1], {"places": state[-1]}) if self.model.config.has_overview else State(state, {})
        outputs, _, reason, _, after = decode_step(self.model, glimpse, center, step, image_size, before, self.limits)
        following = self.model.clamp_centers(outputs.next_centers, image_size)
        return outputs.logits, following, reason != BUDGET, *after.tensors()


def step_graph(model: Model) -> ir.Graph:
    config = model.config
    count = 2  # The tracer would take a batch of 1 for a constant.
    batched = {0: torch.export.Dim("N")}
    state = model.decoder.initial_state(count)
    state_shapes = [batched] * len(state)
    if config.has_overview:
        state.append(torch.zeros(count, 5, 3))
        state_shapes.append(batched | {1: torch.export.Dim("cells")})
    states = [f"state_{i}" for i in range(len(state))]
    glimpse = torch.zeros(count, config.scales, config.channels, config.size, config.size)
    example = (glimpse, torch.zeros(count, 2), torch.tensor(0), torch.ones(2), state)
    with _quiet():
        program = torch.onnx.export(
            Step(model).eval(),
            example,
            input_names=["glimpse", "center", "step", "image_size", *states],
            output_names=["logits", "next_center", "stop", *(f"next_{name}" for name in states)],
            dynamic_shapes=(batched, batched, None, None, state_shapes),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    program.model.graph.name = "step"
    return program.model.graph


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter reports on its own internals, and on packages that this model does not use."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
