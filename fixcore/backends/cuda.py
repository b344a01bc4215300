"""The torch backend on a GPU: a step is one Triton crop and one replay of a CUDA graph.

A graph holds fixed addresses and shapes. So the crop stays outside it, and one graph serves images of every size.
Finished episodes keep their rows and are masked, where the rollout would drop them.
"""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fixcore.config import BUDGET, CONFIDENT, POLICY
from fixcore.nn import Model
from fixcore.nn.glimpse import look
from fixcore.nn.rollout import begin

LARGEST_BUCKET = 4096


class Bucket:
    """The buffers of up to `size` episodes, and a step over them that never waits for the host."""

    def __init__(self, model: Model, size: int) -> None:
        config, zeros = model.config, model.encoder.mean.new_zeros
        self.model, self.state = model, model.decoder.initial_state(size)
        self.image_size, self.center = zeros(2) + 1, zeros(size, 2)
        self.glimpse = zeros(size, config.scales, config.channels, config.size, config.size)
        self.limits = zeros(config.cache_length, 2)  # At each step, the confidence and the stop odds that end it.
        self.history = zeros(size, config.cache_length, 2 + len(config.classes))  # Centres and beliefs.
        self.running, self.step = zeros(size, dtype=torch.bool), zeros((), dtype=torch.int64)
        self.reasons = zeros(size, dtype=torch.int64)
        self.replay: Callable[[], None] = self._capture() if self.step.is_cuda else self.advance

    def play(self, images: Tensor, start: Tensor, fixations: int, threshold: float) -> tuple[Tensor, Tensor]:
        """The history and the stop reasons, on the host."""
        config, count = self.model.config, len(images)
        limits = torch.full((config.cache_length, 2), math.inf)
        limits[:, 0] = torch.from_numpy(config.stop_thresholds(threshold))
        if math.isnan(threshold):
            limits[: fixations - 1, 1] = 0
        image_size = torch.tensor(images.shape[:1:-1], dtype=torch.float32)
        self.limits.copy_(limits)
        self.image_size.copy_(image_size)
        self.center[:count] = begin(self.model, images, start.to(images.device))[0]
        self.running[:count], self.running[count:] = True, False
        self.history.fill_(math.nan)
        self.reasons.fill_(BUDGET)
        for tensor in (self.step, *self.state):  # A NaN left in the cache would get through the mask.
            tensor.zero_()

        for t in range(fixations):
            if t and threshold != math.inf and not self.running.any():  # The one wait, and it is between steps.
                break
            self.glimpse[:count] = look(self.model, images, self.center[:count])
            self.replay()
        return self.history[:count, :fixations].to("cpu", copy=True), self.reasons[:count].to("cpu", copy=True)

    def advance(self) -> None:
        outputs, state = self.model.step(self.glimpse, self.center, self.step, self.image_size, self.state)
        belief, limits = outputs.logits.softmax(dim=1), F.embedding(self.step, self.limits)
        record = torch.cat([self.center, belief], dim=1).masked_fill(~self.running[:, None], math.nan)
        self.history.index_copy_(1, self.step.view(1), record[:, None])
        confident = self.running & (belief.amax(dim=1) >= limits[0])
        done = confident | (self.running & (outputs.stops > limits[1]))
        self.reasons.masked_fill_(done, POLICY).masked_fill_(confident, CONFIDENT)
        self.running &= ~done
        self.center.copy_(self.model.land(outputs.aims, self.image_size))
        for cache, new in zip(self.state, state, strict=True):
            cache.copy_(new)
        self.step += 1

    def _capture(self) -> Callable[[], None]:
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with _full_precision():
            with torch.cuda.stream(stream):
                for _ in range(3):  # The libraries set themselves up on first use, which a capture does not allow.
                    self.advance()
                    self.step.zero_()
            torch.cuda.current_stream().wait_stream(stream)
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                self.advance()
        return graph.replay


class Buckets:
    """A batch takes the bucket of the next power of two, which is captured on first use."""

    def __init__(self, model: Model) -> None:
        self._model, self._lock = model, threading.Lock()
        self._buckets: dict[int, Bucket] = {}

    def play(self, images: Tensor, start: Tensor, fixations: int, threshold: float) -> tuple[Tensor, ...]:
        """As `rollout(...).outputs()`, but `start` and the results are on the host."""
        parts = []
        with self._lock:  # Callers share the buffers.
            for some, first in zip(images.split(LARGEST_BUCKET), start.split(LARGEST_BUCKET), strict=True):
                size = 1 << max(len(some) - 1, 0).bit_length()
                if size not in self._buckets:
                    self._buckets[size] = Bucket(self._model, size)
                parts.append(self._buckets[size].play(some, first, fixations, threshold))
        history, reasons = (torch.cat(column) for column in zip(*parts, strict=True))
        centers, beliefs = history[..., :2].contiguous(), history[..., 2:].contiguous()
        steps = (~centers[..., 0].isnan()).sum(dim=1)
        return beliefs[torch.arange(len(steps)), steps - 1], steps, centers, beliefs, reasons


@contextmanager
def _full_precision() -> Iterator[None]:
    """TF32 keeps only three decimal digits. A graph keeps the kernels that were chosen at its capture."""
    backends: Any = torch.backends
    before = backends.cudnn.conv.fp32_precision, backends.cuda.matmul.fp32_precision
    backends.cudnn.conv.fp32_precision = backends.cuda.matmul.fp32_precision = "ieee"
    try:
        yield
    finally:
        backends.cudnn.conv.fp32_precision, backends.cuda.matmul.fp32_precision = before
