"""The throughput of each crop kernel that can run on a device, once it is shown to be right."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fixcore.devices import torch_device, torch_threads
from fixcore.errors import FixcoreError
from fixcore.kernels import cpu_crop, reference
from fixcore.timing import machine, time_in_turns


class Case(NamedTuple):
    batch: int
    channels: int
    side: int
    size: int
    scales: int


CASES = [
    Case(batch=1, channels=1, side=50, size=10, scales=1),
    Case(batch=2048, channels=1, side=50, size=10, scales=1),
    Case(batch=256, channels=1, side=100, size=12, scales=4),
    Case(batch=16, channels=3, side=2048, size=64, scales=1),
]


def profile(device: str = "cpu", threads: int = 1, seconds: float = 0.5) -> dict[str, Any]:
    """Time uint8 crops. GB/s counts the bytes under the windows and the bytes written."""
    place = torch_device(device)
    kernels = {"reference": reference.crop} | _fast_kernel(device)
    generator = torch.Generator(place).manual_seed(0)
    results = []
    with torch_threads(threads):
        for case in CASES:
            shape = (case.batch, case.channels, case.side, case.side)
            images = torch.randint(256, shape, generator=generator, dtype=torch.uint8, device=place)
            centers = torch.rand(case.batch, 1, 2, generator=generator, device=place) * case.side
            calls = {
                name: partial(_finish, kernel, images, centers, case.size, case.scales)
                for name, kernel in kernels.items()
            }
            expected = calls["reference"]()
            for name, call in calls.items():
                if not torch.allclose(call(), expected, rtol=0, atol=1e-6):
                    raise FixcoreError(f"the {name} kernel differs from the reference on {case}")
            read = case.batch * case.channels * sum((case.size << scale) ** 2 for scale in range(case.scales))
            for name, timing in time_in_turns(calls, seconds).items():
                speeds = {
                    "p50_us": timing.p50 * 1e6,
                    "glimpses_per_second": case.batch / timing.p50,
                    "gb_per_second": (read + expected.nbytes) / timing.p50 / 1e9,
                }
                results.append({"kernel": name} | case._asdict() | speeds)
    name = torch.cuda.get_device_name(place) if device == "cuda" else device
    return {"machine": machine(), "device": name, "threads": threads, "results": results}


def _fast_kernel(device: str) -> dict[str, Callable[..., Tensor]]:
    if device == "cpu":
        return {"cpp": cpu_crop.crop}
    import triton

    from fixcore.kernels import triton_crop

    if triton.knobs.runtime.interpret:
        raise FixcoreError("TRITON_INTERPRET is set, and the interpreter's time is not throughput: unset it")
    return {"triton": triton_crop.crop}


def _finish(kernel: Callable[..., Tensor], *arguments: Any) -> Tensor:
    glimpses = kernel(*arguments)
    if glimpses.is_cuda:
        torch.cuda.synchronize()
    return glimpses
