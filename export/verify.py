"""Checking the graphs against torch's `decode_step`, on whole episodes.

One rounding can move a crop by a pixel and send two engines down different paths. So torch does not play
episodes of its own: it follows the graph's fixations, and each belief, move and stop on the way must agree.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray

from fixcore.config import BUDGET, Config
from fixcore.errors import FixcoreError
from fixcore.nn import Model
from fixcore.nn.glimpse import image_sizes, look, shrink
from fixcore.nn.step import Step, begin, decode_step, stop_limits
from fixcore.sessions import open_session
from fixcore.stopping import StopRule

TOLERANCE = 1e-4
INT8_TOLERANCE = 0.05  # Engines that differ in a last bit may round an input to different bytes, and that spreads.
LOGIT_SPAN = 4  # A probability changes by at most a quarter as much as its logit.

Arrays = dict[str, NDArray[Any]]


class Graph:
    def __init__(self, name: str, data: bytes, tolerance: float = TOLERANCE) -> None:
        self.name, self.session, self.tolerance = name, open_session(data), tolerance

    def __call__(self, feeds: Arrays) -> Arrays:
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(names, feeds), strict=True))

    def compare(self, what: str, got: Any, expected: Any, unit: float = 1) -> None:
        got, expected = np.asarray(got, np.float64), np.asarray(expected, np.float64)
        if got.shape != expected.shape or not np.allclose(got, expected, 0, self.tolerance * unit, equal_nan=True):
            raise FixcoreError(f"{self.name} differs from the torch model in its {what}, so nothing was written")


def verify(model: Model, files: dict[str, bytes], input_type: DTypeLike = np.uint8) -> None:
    """Raise if any of the graphs, which are by file name, differs from `model`."""
    # The overview is float32 in any model.
    rounded = any(node.dtype == "int8" for node in model.config.encoder_convs)
    loose = INT8_TOLERANCE if rounded else TOLERANCE
    graphs = {name: Graph(name, data, TOLERANCE if name == "overview.onnx" else loose) for name, data in files.items()}
    for feeds, rule in _cases(model.config, np.dtype(input_type)):
        _check_episodes(model, graphs["model.onnx"], feeds, rule)
        if "threshold" not in feeds:
            _check_steps(model, graphs["step.onnx"], feeds, rule.budget)
        if "overview.onnx" in graphs:
            _check_overview(model, graphs["overview.onnx"], feeds["image"])


def _cases(config: Config, dtype: np.dtype[Any]) -> Iterator[tuple[Arrays, StopRule]]:
    """Batches of 1 and 3, wide and tall, grey and colour, with each optional input given and left out."""
    rng, window = np.random.default_rng(0), min(config.window, 128)
    short, long = 4 * window + 1, 6 * window + 4

    def images(count: int, height: int, width: int, channels: int) -> NDArray[Any]:
        """Noise on patches, since noise alone is flat once it is pooled."""
        patch = window // 4 + 1
        patches = rng.random((count, height // patch + 1, width // patch + 1, channels), np.float32)
        pixels = patches.repeat(patch, axis=1).repeat(patch, axis=2)[:, :height, :width]
        pixels = (pixels + rng.random(pixels.shape, np.float32)) / 2
        return (pixels if dtype.kind == "f" else pixels * np.iinfo(dtype).max).astype(dtype)

    starts = np.array([[1.3, long - 0.6], [np.nan, np.nan], [-40.0, short / 3]], np.float32)
    own = StopRule.of(config, config.fixations)
    everything: Arrays = {"max_fixations": np.array(config.cache_length, np.int64), "early_stop": np.array(False)}
    yield {"image": images(1, short, long, config.channels)}, own
    yield {"image": images(3, short, long, config.channels), "start": starts}, own
    tall = images(3, long, short, config.channels)
    yield {"image": tall, "start": starts, **everything}, StopRule(config.cache_length)
    for threshold in (0.3, 0.6):
        feeds = {"image": images(3, short, long, 4 - config.channels), "start": starts[:, ::-1].copy()}
        yield feeds | {"threshold": np.array(threshold, np.float32)}, StopRule(config.fixations, (threshold,))


def _check_episodes(model: Model, graph: Graph, feeds: Arrays, rule: StopRule) -> None:
    got, (images, start) = graph(feeds), _tensors(feeds)
    size, limits, steps = image_sizes(images), stop_limits(model, rule), got["steps"]
    graph.compare("budget", budget := got["fixations"].shape[1], rule.budget)
    graph.compare("steps", steps, np.where(got["stop_reason"] == BUDGET, budget, steps.clip(1, budget)))
    graph.compare("probs", got["probs"], got["beliefs"][np.arange(len(steps)), steps - 1])
    center, state = begin(model, images, start)
    for t, fixation in enumerate(got["fixations"].swapaxes(0, 1)):
        live = t < steps
        graph.compare("fixations", fixation, np.where(live[:, None], center, np.nan), float(size.max()))
        center = torch.from_numpy(np.where(live[:, None], fixation, center))
        step = decode_step(model, look(model, images, center), center, torch.tensor(t), size, state, limits)
        graph.compare("beliefs", got["beliefs"][:, t], np.where(live[:, None], step.belief, np.nan))
        reason, judged = (
            np.where(t + 1 == steps, got["stop_reason"], BUDGET),
            live & _clear(model, step, rule, t, graph.tolerance),
        )
        graph.compare("stop_reason", reason[judged], step.reason.numpy()[judged])
        if t == 0 and model.config.familiarity:
            _check_familiar(model, graph, got["familiar"], step.features)
        center, state = model.clamp_centers(step.outputs.next_centers, size), step.state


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
            _check_familiar(model, graph, got["familiar"], state.policy["features"])


def _check_familiar(model: Model, graph: Graph, got: NDArray[np.bool_], features: torch.Tensor) -> None:
    judged = (model.familiarity(features).square().sum(dim=1) - 1).abs().numpy() > min(100 * graph.tolerance, 0.5)
    graph.compare("familiar", got[judged], model.is_familiar(features).numpy()[judged])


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
