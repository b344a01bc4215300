"""The one timing helper, and a description of the machine to go with its figures."""

import os
import platform
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_ROUNDS = 20


class Timing(NamedTuple):
    """Seconds for one call."""

    p50: float
    p99: float


def time_in_turns(calls: Mapping[str, Callable[[], object]], seconds: float) -> dict[str, Timing]:
    """Time each call for about `seconds`, in short turns, so that a noisy machine disturbs them all alike."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(_ROUNDS):
        for name, call in calls.items():
            if len(samples[name]) >= 3 and sum(samples[name]) > seconds:
                continue  # A slow call has used up its time.
            call()  # Untimed: it brings the caches back.
            end = time.perf_counter() + seconds / _ROUNDS
            while True:
                began = time.perf_counter()
                call()
                now = time.perf_counter()
                samples[name].append(now - began)
                if now >= end:
                    break
    return {name: Timing(*np.percentile(times, [50, 99]).tolist()) for name, times in samples.items()}


def machine() -> dict[str, Any]:
    processor = platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    versions = {"python": platform.python_version()}
    for package in ("numpy", "onnxruntime", "onnxruntime-gpu", "openvino", "torch", "triton"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {"processor": processor, "cores": os.cpu_count(), "versions": versions}
