"""The throughput of each crop kernel that can run on a device, once it is shown to be right."""

import io
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fixcore import modelfile
from fixcore._utils.files import write_files
from fixcore._utils.text import counted
from fixcore._utils.timing import machine, time_in_turns
from fixcore._utils.torch_settings import torch_device, torch_threads
from fixcore.errors import FixcoreError
from fixcore.kernels import baselines, cpu_crop, reference


class Case(NamedTuple):
    batch: int = 2048
    channels: int = 1
    side: int = 50
    size: int = 10
    scales: int = 1
    dtype: str = "uint8"
    layout: str = "NCHW"
    pool: int = 1
    padding_mode: str = "zeros"

    def __str__(self) -> str:
        images = f"{self.batch}×{self.channels}×{self.side}² {self.dtype} {self.layout}"
        parts = [images, f"{self.size}² at {counted(self.scales, 'scale')}"]
        if self.pool > 1:
            parts.append(f"pool {self.pool}")
        if self.padding_mode == "edge":
            parts.append("edge")
        return ", ".join(parts)


def _photo_cases() -> list[Case]:
    """The retinas of the bundled models that look at colour photos."""
    configs = (modelfile.read_metadata(modelfile.resolve(name)).config for name in modelfile.bundled_models())
    retinas = {
        (c.size, c.scales, c.glimpse_pool, c.padding_mode) for c in configs if c.channels == 3 and c.has_overview
    }
    return [Case(32, 3, 512, size, scales, "uint8", "NHWC", pool, mode) for size, scales, pool, mode in sorted(retinas)]


CASES = [
    Case(batch=1),
    Case(batch=64),
    Case(),
    Case(dtype="float32"),
    Case(channels=3),
    Case(channels=3, layout="NHWC"),
    Case(batch=256, side=100, size=12, scales=4),
    Case(batch=256, side=256, size=64),
    Case(batch=64, channels=3, side=512, size=64, layout="NHWC"),
    *_photo_cases(),
]
GPU_CASES = [Case(batch=16384, side=256, size=64), Case(batch=4096, channels=3, side=256, size=64, layout="NHWC")]

# A call on a GPU is timed this many times over before waiting for it, as a busy stream would run it.
_QUEUED = 20


def profile(
    device: str = "cpu", threads: int = 1, seconds: float = 0.5, compiled: bool = False, cases: Iterable[Case] = ()
) -> dict[str, Any]:
    """Time each case. With `compiled`, torch.compile's form of the gather is a rival too."""
    place = torch_device(device)
    with torch_threads(threads), torch.inference_mode():
        cases = cases or CASES + GPU_CASES * (device == "cuda")
        results = [row for case in cases for row in _measure(case, place, seconds, compiled)]
    name = torch.cuda.get_device_name(place) if device == "cuda" else device
    return {"machine": machine(), "device": name, "threads": threads, "results": results}


def plot(report: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    cases, kernels = (list(dict.fromkeys(row[key] for row in report["results"])) for key in ("case", "kernel"))
    figure = Figure(figsize=(8, 1.2 + 0.4 * len(cases)), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="GB/s, read and written")
    for kernel in kernels:
        speeds = [row["gb_per_second"] for row in report["results"] if row["kernel"] == kernel]
        axes.plot(
            speeds, cases, "k|" if kernel == "copy" else "o", markersize=12 if kernel == "copy" else 7, label=kernel
        )
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=len(kernels))
    figure.savefig(picture := io.BytesIO(), format="png", dpi=110)
    write_files({path: picture.getvalue()})


def _measure(case: Case, device: torch.device, seconds: float, compiled: bool) -> list[dict[str, Any]]:
    generator = torch.Generator(device).manual_seed(0)
    shape = (case.batch, case.channels, case.side, case.side)
    images = torch.randint(256, shape, generator=generator, dtype=torch.uint8, device=device)
    images = images if case.dtype == "uint8" else images / 255
    images = images.contiguous(memory_format=torch.channels_last) if case.layout == "NHWC" else images
    centers = torch.rand(case.batch, 1, 2, generator=generator, device=device) * case.side

    name, kernel = _fast_kernel(device.type)
    retina: dict[str, Any] = {key: getattr(case, key) for key in ("size", "scales", "pool", "padding_mode")}
    crops: dict[str, baselines.Prepared] = {
        name: partial(kernel, images, **retina),
        "reference": partial(reference.crop, images, **retina),
        "gather": baselines.gather(images, **retina),
        "grid_sample": baselines.grid_sample(images, **retina),
    }
    if compiled:
        torch.compiler.reset()  # Or the cases would use up its limit on recompiling, and fall back to eager.
        crops["compiled gather"] = torch.compile(crops["gather"], fullgraph=True, dynamic=False)
    expected = crops["reference"](centers)
    for name, crop in crops.items():
        got = crop(centers)
        if got.shape != expected.shape or not torch.allclose(got, expected, rtol=0, atol=1e-6):
            raise FixcoreError(f"the {name} kernel differs from the reference on {case}")

    # The bytes under the windows and the bytes written. A plain copy reads half as many and writes the other half.
    pixels = case.batch * case.channels * sum((case.size * case.pool << scale) ** 2 for scale in range(case.scales))
    traffic = pixels * images.itemsize + expected.nbytes
    source, target = torch.ones(2, traffic // 8, device=device)
    calls = {name: partial(crop, centers) for name, crop in crops.items()} | {"copy": partial(target.copy_, source)}
    queued = _QUEUED if device.type == "cuda" else 1
    timings = time_in_turns({name: partial(_finish, call, queued) for name, call in calls.items()}, seconds)
    return [
        {"case": str(case), "kernel": name}
        | case._asdict()
        | {
            "p50_us": timing.p50 / queued * 1e6,
            "glimpses_per_second": case.batch * queued / timing.p50,
            "gb_per_second": traffic * queued / timing.p50 / 1e9,
            "share_of_copy": timings["copy"].p50 / timing.p50,
        }
        for name, timing in timings.items()
    ]


def _fast_kernel(device: str) -> tuple[str, Callable[..., Tensor]]:
    if device == "cpu":
        return "cpp", cpu_crop.crop
    import triton

    if triton.knobs.runtime.interpret:
        raise FixcoreError("TRITON_INTERPRET is set, and the interpreter's time is not throughput: unset it")
    from fixcore.kernels import triton_crop

    return "triton", triton_crop.crop


def _finish(call: Callable[[], Tensor], times: int) -> None:
    for _ in range(times):
        result = call()
    if result.is_cuda:
        torch.cuda.synchronize()
