"""The torch model: on a CPU by the rollout that trained it, and on a GPU by CUDA graphs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fixcore import modelfile
from fixcore._utils.torch_settings import torch_device, torch_threads
from fixcore.backends.base import NO_PLACES, Backend, Episodes, Floats, Step, StepResult
from fixcore.backends.cuda import GraphRunner
from fixcore.inputs.frames import Frame, cut_glimpse, frame_size
from fixcore.io.pixels import usual_type, white_level
from fixcore.nn import Model, rollout
from fixcore.nn.glimpse import Images, Thumbnail, recolour
from fixcore.nn.step import State, begin, decode_step, stop_limits
from fixcore.stopping import StopRule


class EagerRunner:
    """Takes tensors on the model's device, and gives its answers on the host."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def play(self, images: Images, start: Tensor, rule: StopRule) -> tuple[Tensor, ...]:
        """The fields of `Episodes`."""
        path = rollout(self._model, images, start, rule)
        assert path.features is not None and path.detections is not None
        familiar = self._model.is_familiar(path.features)
        return path.probs, path.steps, path.centers, path.beliefs, path.reasons, familiar, path.detections

    def begin(self, images: Thumbnail, start: Tensor) -> tuple[Tensor, State]:
        return begin(self._model, images, start)

    def step(
        self, glimpse: Tensor, center: Tensor, step: int, image_size: Tensor, state: State, rule: StopRule
    ) -> tuple[Tensor, Tensor, int, bool, Tensor, State]:
        """Of one episode: the fields of a `StepResult`, and the next state."""
        model = self._model
        result = decode_step(model, glimpse, center, torch.tensor(step), image_size, state, stop_limits(model, rule))
        following = model.clamp_centers(result.outputs.next_centers, image_size)
        familiar = model.is_familiar(result.features)
        return result.belief[0], following[0], int(result.reason), bool(familiar), result.detection[0], result.state


class TorchBackend(Backend):
    name = "torch"

    def __init__(
        self, metadata: modelfile.Metadata, weights: modelfile.Weights, device: str = "cpu", threads: int = 1
    ) -> None:
        super().__init__(metadata)
        self._threads, self._process = threads, os.getpid()
        self._model = Model.from_weights(metadata.config, weights).to(torch_device(device), torch.float32)
        self._device = self._model.device  # With its index: "cuda" alone means whichever is current in each thread.
        self._runner: Any = GraphRunner(self._model) if device == "cuda" else EagerRunner(self._model)

    def __reduce__(self) -> tuple[Any, ...]:
        return TorchBackend, (self.metadata, self._model.weights(), self._device.type, self._threads)

    def _run(self, pixels: Any, starts: Floats, rule: StopRule) -> Episodes:
        with self._inferring():
            if isinstance(pixels, np.ndarray) and isinstance(self._runner, EagerRunner):
                images: Images = pixels.transpose(0, 3, 1, 2)  # torch has neither all its types nor all its strides.
            else:
                images = self._tensor(pixels).permute(0, 3, 1, 2)
            episodes = Episodes(*(tensor.numpy() for tensor in self._runner.play(images, self._tensor(starts), rule)))
        return episodes if self.metadata.config.detection_head else episodes._replace(detections=None)

    def _begin(self, frame: Frame, pooled: Any, rule: StopRule) -> tuple[Floats, Step, Floats]:
        config = self.metadata.config
        with self._inferring():
            if isinstance(pooled, np.ndarray):  # A large one may come as integers.
                pooled = np.divide(pooled, white_level(pooled), dtype=np.float32)
            size = self._tensor(np.array(frame_size(frame), np.float32))
            thumbnail = Thumbnail(size, None if pooled is None else self._tensor(pooled).permute(2, 0, 1)[None])
            start, state = self._runner.begin(thumbnail, size.new_full((1, 2), torch.nan))
        steps, familiar, places = 0, True, NO_PLACES
        if config.has_overview:
            places = state.policy["places"][0].cpu().numpy()
            places = places[places[:, 2] > -np.inf]  # A GPU's are padded.

        def step(frame: Frame, center: Floats) -> StepResult:
            nonlocal state, steps, familiar
            glimpse, image_size = cut_glimpse(frame, center, config), np.array(frame_size(frame), np.float32)
            with self._inferring():
                seen, at = recolour(self._model, self._tensor(glimpse)[None]), self._tensor(center)[None]
                belief, following, reason, known, detection, state = self._runner.step(
                    seen, at, steps, self._tensor(image_size), state, rule
                )
            steps, familiar = steps + 1, familiar if steps else known
            return belief.numpy(), following.numpy(), reason, familiar, detection.numpy() if len(detection) else None

        return start[0].cpu().numpy(), step, places

    def _tensor(self, values: Any) -> Tensor:
        if isinstance(values, np.ndarray):
            values = torch.from_numpy(np.require(usual_type(values), requirements=["C", "A", "W"]))
        return values.to(self._device)

    @contextmanager
    def _inferring(self) -> Iterator[None]:
        """Whatever the calling thread has set, the model runs on its own device and in float32."""
        # A forked process lacks the threads of OpenMP's pool, and would wait for them for ever.
        threads = torch_threads(self._threads if os.getpid() == self._process else 1)
        device = torch.cuda.device(self._device) if self._device.type == "cuda" else nullcontext()
        with threads, device, torch.inference_mode(), torch.autocast(self._device.type, enabled=False):
            yield


def open_model(path: Path, device: str, threads: int) -> TorchBackend:
    return TorchBackend(*modelfile.load(path), device, threads)
