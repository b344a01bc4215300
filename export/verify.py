"""Checking an export against torch's `decode_step`, on whole episodes.

One rounding can move a crop by a pixel and send two engines down different paths. So torch does not play
episodes of its own: it follows the graph's fixations, and each belief, move and stop on the way must agree.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray

from fixcore._utils.onnx_sessions import open_session
from fixcore.config import BUDGET, Config
from fixcore.errors import FixcoreError
from fixcore.export.cases import Arrays, cases
from fixcore.kernels import _native
from fixcore.nn import Model
from fixcore.nn.glimpse import image_sizes, look, shrink
from fixcore.nn.step import Step, begin, decode_step, stop_limits
from fixcore.plan import compile_checks
from fixcore.stopping import StopRule

TOLERANCE = 1e-4
INT8_TOLERANCE = 0.05  # Engines that differ in a last bit may round an input to different bytes, and that spreads.
LOGIT_SPAN = 4  # A probability changes by at most a quarter as much as its logit.
DETECTION_SPAN = 10  # Evidence is a logit that no decoder has tempered.


class Engine:
    """What is checked. Like `model.onnx`, it takes arrays by name, and gives arrays by name."""

    def __init__(self, name: str, run: Callable[[Arrays], Arrays], tolerance: float) -> None:
        self.name, self._run, self.tolerance = name, run, tolerance

    def __call__(self, feeds: Arrays) -> Arrays:
        return self._run(feeds)

    def compare(self, what: str, got: Any, expected: Any, unit: float = 1) -> None:
        got, expected = np.asarray(got, np.float64), np.asarray(expected, np.float64)
        if got.shape != expected.shape or not np.allclose(got, expected, 0, self.tolerance * unit, equal_nan=True):
            raise FixcoreError(f"{self.name} differs from the torch model in its {what}, so nothing was written")


class Graph(Engine):
    def __init__(self, name: str, data: bytes, tolerance: float = TOLERANCE) -> None:
        self.session = session = open_session(data)
        names = [output.name for output in session.get_outputs()]
        super().__init__(name, lambda feeds: dict(zip(names, session.run(names, feeds), strict=True)), tolerance)


def verify(model: Model, files: dict[str, bytes], input_type: DTypeLike = np.uint8) -> None:
    """Raise if any of the graphs, which are by file name, differs from `model`."""
    loose = _tolerance(model)  # The overview is float32 in any model.
    graphs = {name: Graph(name, data, TOLERANCE if name == "overview.onnx" else loose) for name, data in files.items()}
    for feeds, rule in cases(model.config, np.dtype(input_type)):
        _check_episodes(model, graphs["model.onnx"], feeds, rule)
        if "threshold" not in feeds:
            _check_steps(model, graphs["step.onnx"], feeds, rule.budget)
        if "overview.onnx" in graphs:
            _check_overview(model, graphs["overview.onnx"], feeds["image"])


def verify_episodes(model: Model, name: str, run: Callable[[Arrays], Arrays]) -> None:
    """Raise if a function that stands for `model.onnx` differs from `model`."""
    engine = Engine(name, run, _tolerance(model))
    for feeds, rule in cases(model.config, np.dtype(np.uint8)):
        _check_episodes(model, engine, feeds, rule)


def _tolerance(model: Model) -> float:
    return INT8_TOLERANCE if any(node.dtype == "int8" for node in model.config.encoder_convs) else TOLERANCE


def _check_episodes(model: Model, graph: Engine, feeds: Arrays, rule: StopRule) -> None:
    got, (images, start) = graph(feeds), _tensors(feeds)
    size, limits, steps = image_sizes(images), stop_limits(model, rule), got["steps"]
    graph.compare("budget", budget := got["fixations"].shape[1], rule.budget)
    graph.compare("steps", steps, np.where(got["stop_reason"] == BUDGET, budget, steps.clip(1, budget)))
    graph.compare("probs", got["probs"], got["beliefs"][np.arange(len(steps)), steps - 1])
    if "findings" in got:
        _check_findings(model.config, graph, got, size.tolist())
    center, state = begin(model, images, start)
    for t, fixation in enumerate(got["fixations"].swapaxes(0, 1)):
        live = t < steps
        graph.compare("fixations", fixation, np.where(live[:, None], center, np.nan), float(size.max()))
        center = torch.from_numpy(np.where(live[:, None], fixation, center))
        step = decode_step(model, look(model, images, center), center, torch.tensor(t), size, state, limits)
        graph.compare("beliefs", got["beliefs"][:, t], np.where(live[:, None], step.belief, np.nan))
        if "detections" in got:
            graph.compare("detections", got["detections"][live, t], step.detection.numpy()[live], DETECTION_SPAN)
        reason, judged = (
            np.where(t + 1 == steps, got["stop_reason"], BUDGET),
            live & _clear(model, step, rule, t, graph.tolerance),
        )
        graph.compare("stop_reason", reason[judged], step.reason.numpy()[judged])
        if t == 0:
            _check_familiar(model, graph, got["familiar"], step.features, feeds["image"])
        center, state = model.clamp_centers(step.outputs.next_centers, size), step.state


def _check_findings(config: Config, graph: Engine, got: Arrays, size: Any) -> None:
    """Against the core's, from the graph's own detections."""
    labels, expected = (
        (len(config.classes), config.multilabel, config.background_index),
        np.full_like(got["findings"], np.nan),
    )
    for i, steps in enumerate(got["steps"]):
        beliefs, fixations, detections = (got[name][i, :steps] for name in ("beliefs", "fixations", "detections"))
        path = _native.Path(beliefs, fixations, detections, size, (config.window, config.window))
        for rank, (index, score, x, y, box) in enumerate(_native.findings(path, *labels)):
            expected[i, rank] = index, score, x, y, *box
    graph.compare("findings", got["findings"][..., :2], expected[..., :2])
    graph.compare("findings' places", got["findings"][..., 2:], expected[..., 2:], max(size))


def _check_steps(model: Model, graph: Graph, feeds: Arrays, count: int | None) -> None:
    """The graph carries its own state."""
    (images, start), rule = _tensors(feeds), StopRule.of(model.config, None)
    size, limits = image_sizes(images), stop_limits(model, rule)
    center, state = begin(model, images, start)
    tensors = [*state.core, *(tensor for name, tensor in state.policy.items() if name != "features")]
    carried = {f"state_{i}": tensor.numpy() for i, tensor in enumerate(tensors)}
    for t in range(count or 0):
        glimpse = look(model, images, center)
        step = decode_step(model, glimpse, center, torch.tensor(t), size, state, limits)
        inputs = {"glimpse": glimpse.numpy(), "center": center.numpy(), "step": np.array(t), "image_size": size.numpy()}
        got, judged = graph(inputs | carried), _clear(model, step, rule, t, graph.tolerance)
        center, state = model.clamp_centers(step.outputs.next_centers, size), step.state
        graph.compare("logits", got["logits"], step.outputs.logits, 1 if graph.tolerance == TOLERANCE else LOGIT_SPAN)
        if model.config.detection_head:
            graph.compare("detection", got["detection"], step.detection, DETECTION_SPAN)
        graph.compare("next_center", got["next_center"], center, float(size.max()))
        graph.compare("stop", got["stop"][judged], step.reason.numpy()[judged] != BUDGET)
        if t == 0 and model.config.familiarity and "features" not in state.policy:
            _check_familiar(model, graph, got["familiar"], step.features)
        carried = {name: got[f"next_{name}"] for name in carried}


def _check_overview(model: Model, graph: Graph, pixels: NDArray[Any]) -> None:
    images, start = _tensors({"image": pixels})
    (center, state), longest = begin(model, images, start), max(pixels.shape)
    pooled = shrink(model, images, model.config.overview_pool)[0].contiguous().numpy()
    for got in (graph({"image": pixels}), graph({"image": pixels[:0], "pooled": pooled})):
        graph.compare("places", got[f"state_{len(state.core)}"], state.policy["places"], longest)
        graph.compare("center", got["center"], center, longest)
        if model.config.familiarity:
            _check_familiar(
                model, graph, got["familiar"], state.policy["features"], pixels if model.config.camera_tests else None
            )


def _check_familiar(
    model: Model, graph: Engine, got: NDArray[np.bool_], features: torch.Tensor, pixels: NDArray[Any] | None = None
) -> None:
    """By the features and, if they are given, by the core's checks of the pixels."""
    expected, judged = model.is_familiar(features).numpy(), np.ones(len(got), bool)
    if model.config.familiarity:
        judged = (model.familiarity(features).square().sum(dim=1) - 1).abs().numpy() > min(100 * graph.tolerance, 0.5)
    if pixels is not None:
        expected = expected & [not fault for fault in _native.Checks(compile_checks(model.config)).judge_batch(pixels)]
    graph.compare("familiar", got[judged], expected[judged])


def _tensors(feeds: Arrays) -> tuple[torch.Tensor, torch.Tensor]:
    """The images and their first centres."""
    start = feeds.get("start", np.full((len(feeds["image"]), 2), np.nan, np.float32))
    return torch.from_numpy(feeds["image"]).permute(0, 3, 1, 2), torch.from_numpy(start)


def _clear(model: Model, step: Step, rule: StopRule, t: int, tolerance: float) -> NDArray[np.bool_]:
    """Where the choice to stop is not so close that rounding may make it."""
    clear = step.outputs.stops.abs() > tolerance
    if (threshold := rule.threshold(t)) is not None:
        clear &= (model.confidence(step.belief) - threshold).abs() > tolerance
    return clear.numpy()
