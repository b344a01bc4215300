"""The torch backend on a GPU: a step is one Triton crop and one replay of a CUDA graph of `decode_step`.

A graph holds fixed addresses and shapes. So the crop and the overview stay outside it, and one graph serves images of
many sizes. Finished episodes keep their rows and are masked, where the rollout would drop them.
"""

import math
import threading
from collections.abc import Callable
from functools import lru_cache, partial

import torch
from torch import Tensor

from fixcore._utils.torch_settings import full_precision
from fixcore.config import BUDGET
from fixcore.nn import Model
from fixcore.nn.glimpse import Thumbnail, image_sizes, look
from fixcore.nn.policies import policy_of
from fixcore.nn.step import State, begin, decode_step, stop_limits
from fixcore.stopping import StopRule

LARGEST_BUCKET = 4096

_capturing = threading.Lock()  # torch allows one capture at a time in a process.


def capture(work: Callable[[], None]) -> Callable[[], None]:
    """Record `work` on the current device, and return the replay."""
    with _capturing, full_precision():  # A graph keeps the kernels that were chosen at its capture.
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):  # The libraries set themselves up on first use, which a capture does not allow.
                work()
        torch.cuda.current_stream().wait_stream(stream)
        # Anyone may free the cuBLAS workspace of the warm-up. As torch.compile does, drop it, so that the capture
        # takes one from the graph's own pool, and then drop that too, so that nothing else is handed it.
        torch._C._cuda_clearCublasWorkspaces()
        try:
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                work()
        finally:
            torch._C._cuda_clearCublasWorkspaces()
    return graph.replay


def _record_sizes(model: Model) -> list[int]:
    """Of what is kept of each step: its centre, its belief and its detection."""
    return [2, len(model.config.classes), model.config.detection_size]


class Bucket:
    """The buffers of up to `size` episodes with a state like `state`, and a step that never waits for the host."""

    def __init__(self, model: Model, size: int, state: State) -> None:
        config, zeros = model.config, partial(torch.zeros, device=model.device, dtype=torch.float32)
        self.model, self.state = model, state.map(lambda x: x.new_zeros(size, *x.shape[1:]))
        self.image_size, self.center = zeros(2) + 1, zeros(size, 2)
        self.glimpse = zeros(size, config.scales, config.channels, config.size, config.size)
        self.limits, self.step = stop_limits(model, StopRule(None)), zeros((), dtype=torch.int64)
        self.history = zeros(size, config.cache_length, sum(_record_sizes(model)))
        self.running = zeros(size, dtype=torch.bool)
        self.outcome = zeros(3, size, dtype=torch.int64)  # The steps made, the stop reason, and whether familiar.
        self.replay = capture(self.advance) if self.step.is_cuda else self.advance

    def load(self, center: Tensor, step: int, image_size: Tensor, state: State, limits: Tensor) -> None:
        """Put episodes in the first rows, as they stand before `step`."""
        count = len(center)
        self.center[:count], self.running[:count], self.running[count:] = center, True, False
        for buffer, tensor in zip(self.state.tensors(), state.tensors(), strict=True):
            buffer[:count] = tensor
        self.image_size.copy_(image_size)
        self.limits.copy_(limits)
        self.step.fill_(step)
        self.history.fill_(math.nan)
        self.outcome.zero_()

    def advance(self) -> None:
        model, (steps, reasons, familiar) = self.model, self.outcome.unbind()
        # Only a recurrent core goes beyond the cache, and it takes no notice of the step.
        step = self.step.clamp(max=model.config.cache_length - 1)
        result = decode_step(model, self.glimpse, self.center, step, self.image_size, self.state, self.limits)
        record = torch.cat([self.center, result.belief, result.detection], dim=1)
        record = record.masked_fill(~self.running[:, None], math.nan)
        self.history.index_copy_(1, step.view(1), record[:, None])
        familiar.copy_(torch.where(steps == 0, model.is_familiar(result.features), familiar))
        reasons.copy_(torch.where(self.running, result.reason, reasons))
        steps += self.running
        self.running &= result.reason == BUDGET
        self.center.copy_(model.clamp_centers(result.outputs.next_centers, self.image_size))
        for buffer, tensor in zip(self.state.tensors(), result.state.tensors(), strict=True):
            buffer.copy_(tensor)
        self.step += 1


class GraphRunner:
    """As `EagerRunner`. A batch takes the bucket of the next power of two, which is captured on first use."""

    def __init__(self, model: Model) -> None:
        self._model, self._limits = model, lru_cache(16)(partial(stop_limits, model))
        self._buckets: dict[tuple[object, ...], Bucket] = {}
        self._lock = threading.Lock()  # Callers share the buffers.

    def play(self, images: Tensor, start: Tensor, rule: StopRule) -> tuple[Tensor, ...]:
        parts = zip(images.split(LARGEST_BUCKET), start.split(LARGEST_BUCKET), strict=True)
        histories, outcomes = zip(*(self._play(*part, rule) for part in parts), strict=True)
        history, (steps, reasons, familiar) = torch.cat(histories), torch.cat(outcomes, dim=1)
        centers, beliefs, detections = (part.contiguous() for part in history.split(_record_sizes(self._model), dim=2))
        probs = beliefs[torch.arange(len(steps)), steps - 1]
        return probs, steps, centers, beliefs, reasons, familiar.bool(), detections

    def begin(self, images: Tensor | Thumbnail, start: Tensor) -> tuple[Tensor, State]:
        with full_precision():
            center, state = begin(self._model, images, start)
        return center, state._replace(policy=policy_of(self._model.config).pad(state.policy))

    def step(
        self, glimpse: Tensor, center: Tensor, step: int, image_size: Tensor, state: State, rule: StopRule
    ) -> tuple[Tensor, Tensor, int, bool, Tensor, State]:
        """A stream keeps its own state, and borrows the bucket for one step."""
        with self._lock:
            bucket = self._bucket(1, state)
            bucket.load(center, step, image_size, state, self._limits(rule))
            bucket.glimpse.copy_(glimpse)
            bucket.replay()
            record = bucket.history[0, min(step, bucket.history.shape[1] - 1), 2:]
            state, answer = bucket.state.map(torch.clone), torch.cat([bucket.center[0], record]).cpu()
            _, reason, familiar = bucket.outcome[:, 0].tolist()
        following, belief, detection = answer.split(_record_sizes(self._model))
        return belief, following, reason, bool(familiar), detection, state

    def _play(self, images: Tensor, start: Tensor, rule: StopRule) -> tuple[Tensor, Tensor]:
        assert rule.budget
        count, (center, state) = len(images), self.begin(images, start)
        with self._lock:
            bucket = self._bucket(count, state)
            bucket.load(center, 0, image_sizes(images), state, self._limits(rule))
            for t in range(rule.budget):
                if t and rule.stops_early and not bucket.running.any():  # The one wait, and it is between steps.
                    break
                bucket.glimpse[:count] = look(self._model, images, bucket.center[:count])
                bucket.replay()
            history, outcome = bucket.history[:count, : rule.budget], bucket.outcome[:, :count]
            return history.to("cpu", copy=True), outcome.to("cpu", copy=True)

    def _bucket(self, count: int, state: State) -> Bucket:
        size = 1 << max(count - 1, 0).bit_length()
        if (key := (size, *(tensor.shape[1:] for tensor in state.tensors()))) not in self._buckets:
            self._buckets[key] = Bucket(self._model, size, state)
        return self._buckets[key]
