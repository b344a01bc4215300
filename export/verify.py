"""Checking the graphs against torch on whole episodes.

One rounding can move a crop by a pixel and send two engines down different paths. So torch does not play
episodes of its own: it follows the graph's fixations, and each belief, move and stop on the way must agree.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fixcore.config import BUDGET, CONFIDENT, POLICY, Config
from fixcore.errors import FixcoreError
from fixcore.nn import Model, Outputs, Trajectory, rollout
from fixcore.nn.glimpse import survey
from fixcore.nn.overview import best_place
from fixcore.nn.step import begin
from fixcore.sessions import open_session
from fixcore.stopping import StopRule

TOLERANCE = 1e-4

Feeds = dict[str, NDArray[Any]]


def verify(model: Model, graphs: dict[str, bytes]) -> None:
    """Raise if any of the graphs, which are by file name, differs from `model`."""
    episode, step = open_session(graphs["model.onnx"]), open_session(graphs["step.onnx"])
    for feeds in _cases(model.config):
        outputs = dict(zip((output.name for output in episode.get_outputs()), episode.run(None, feeds), strict=True))
        path, aims = _follow(model, feeds, outputs["fixations"])
        replay = model(path.glimpses, path.centers, path.image_size)._replace(next_centers=aims)
        _check_episodes(model, feeds, outputs, path, replay)
        state = [tensor.numpy() for tensor in model.decoder.initial_state(len(aims))]
        if model.config.has_overview:
            center, places = open_session(graphs["overview.onnx"]).run(None, {"image": feeds["image"]})
            expected, longest = survey(model, _images(feeds)), float(path.image_size.max())
            _compare("overview.onnx", "places", places, expected, longest)
            _compare("overview.onnx", "center", center, best_place(expected), longest)
            state.append(places)
        _check_steps(model, step, state, path, replay)


def _images(feeds: Feeds) -> torch.Tensor:
    return torch.from_numpy(feeds["image"]).permute(0, 3, 1, 2)


def _cases(config: Config) -> Iterator[Feeds]:
    """Batches of 1 and 3, wide and tall, grey and colour, with each optional input given and left out."""
    rng = np.random.default_rng(0)
    short, long = 4 * config.size + 1, 6 * config.size + 4

    def images(*shape: int) -> NDArray[np.uint8]:
        return rng.integers(0, 256, shape, np.uint8)

    starts = np.array([[1.3, long - 0.6], [np.nan, np.nan], [-40.0, short / 3]], np.float32)
    everything: Feeds = {"max_fixations": np.array(config.cache_length, np.int64), "early_stop": np.array(False)}
    yield {"image": images(1, short, long, config.channels)}
    yield {"image": images(3, short, long, config.channels), "start": starts}
    yield {"image": images(3, long, short, config.channels), "start": starts, **everything}
    for threshold in (0.3, 0.6):
        other_colours = images(3, short, long, 4 - config.channels)
        yield {"image": other_colours, "start": starts[:, ::-1], "threshold": np.array(threshold, np.float32)}


def _follow(model: Model, feeds: Feeds, fixations: NDArray[np.float32]) -> tuple[Trajectory, torch.Tensor]:
    """Run torch over the graph's fixations, and return its own aims too. Past a stop, it goes its own way."""
    images, aims = _images(feeds), []
    start = torch.from_numpy(feeds.get("start", np.full((len(images), 2), np.nan, np.float32)).copy())
    budget = int(feeds.get("max_fixations", model.config.fixations))
    _compare("model.onnx", "budget", fixations.shape[1], budget)
    upcoming = iter(torch.from_numpy(fixations).roll(-1, dims=1).unbind(1))

    def steer(step: Outputs) -> torch.Tensor:
        center = next(upcoming)
        aims.append(step.next_centers)
        return torch.where(center.isnan(), step.next_centers, center)

    first = begin(model, images, start)[0]
    _compare("model.onnx", "start", fixations[:, 0], first, max(images.shape))
    return rollout(model, images, torch.from_numpy(fixations[:, 0]), StopRule(budget), steer=steer), torch.stack(
        aims, dim=1
    )


def _check_episodes(model: Model, feeds: Feeds, outputs: Feeds, path: Trajectory, replay: Outputs) -> None:
    budget, rows = path.centers.shape[1], np.arange(len(path.centers))
    threshold = float(feeds.get("threshold", np.nan)) if feeds.get("early_stop", True) else np.inf
    confident = outputs["beliefs"].max(axis=2) >= model.config.stop_thresholds(threshold)[:budget]
    ends = confident | ((replay.stops.numpy() > 0) & np.isnan(threshold))
    ends[:, -1] = True
    last = ends.argmax(axis=1)
    unused = (np.arange(budget) > last[:, None])[..., None]

    moves = model.clamp_centers(replay.next_centers, path.image_size)
    expected = {
        "beliefs": np.where(unused, np.nan, path.beliefs),
        "fixations": np.where(unused, np.nan, torch.cat([path.centers[:, :1], moves[:, :-1]], dim=1)),
        "probs": path.beliefs.numpy()[rows, last],
        "steps": last + 1,
        "stop_reason": np.select([confident[rows, last], last + 1 < budget], [CONFIDENT, POLICY], BUDGET),
    }
    for name, value in expected.items():
        _compare("model.onnx", name, outputs[name], value, float(path.image_size.max()) if name == "fixations" else 1)


def _check_steps(model: Model, session: Any, state: list[Any], path: Trajectory, replay: Outputs) -> None:
    """The step graph with its own cache, against torch's pass over whole episodes, which has none."""
    logits, aims, stops, *_ = replay
    names, thresholds = [value.name for value in session.get_inputs()], model.config.stop_thresholds()
    for t in range(logits.shape[1]):
        inputs = [path.glimpses[:, t].numpy(), path.centers[:, t].numpy(), np.array(t), path.image_size.numpy()]
        got, next_center, stop, *state = session.run(None, dict(zip(names, inputs + state, strict=True)))
        _compare("step.onnx", "logits", got, logits[:, t])
        expected_center = model.clamp_centers(aims[:, t], path.image_size)
        _compare("step.onnx", "next_center", next_center, expected_center, float(path.image_size.max()))
        margin = np.maximum(path.beliefs[:, t].amax(dim=1).numpy() - thresholds[t], stops[:, t].numpy())
        _compare("step.onnx", "stop", stop, np.where(abs(margin) > TOLERANCE, margin > 0, stop))


def _compare(graph: str, name: str, got: Any, expected: Any, unit: float = 1) -> None:
    got, expected = np.asarray(got, np.float64), np.asarray(expected, np.float64)
    if got.shape != expected.shape or not np.allclose(got, expected, rtol=0, atol=TOLERANCE * unit, equal_nan=True):
        raise FixcoreError(f"{graph} differs from the torch model in its {name}, so nothing was written")
