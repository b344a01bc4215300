"""Choosing a torch device, and borrowing the settings that torch keeps for the whole process."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from fixcore.errors import FixcoreError, UsageError, require

_precision = threading.RLock()


def torch_device(name: str) -> torch.device:
    """The device that was asked for, or an error. Never another one."""
    if name not in ("cpu", "cuda"):
        raise UsageError(f"device must be 'cpu' or 'cuda', not {name!r}")
    if name == "cuda":
        if not torch.cuda.is_available():
            raise FixcoreError("device 'cuda' needs an NVIDIA GPU and a CUDA build of torch (the [gpu] extra)")
        require("device 'cuda'", triton="gpu")
    return torch.device(name)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """torch's thread count belongs to the whole process, so it is put back afterwards."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def full_precision() -> Iterator[None]:
    """Turn off TF32, which keeps only three decimal digits, and leave no trace in the caller's settings.

    Reading a setting that is inherited and writing it back would pin it. So these are taken from the top down: once
    its parents say "ieee", a setting that says otherwise has a value of its own.
    """
    backends: Any = torch.backends
    with _precision, ExitStack() as restore:
        for level in (backends, backends.cudnn, backends.cudnn.conv, backends.cuda.matmul):
            if (before := level.fp32_precision) != "ieee":
                restore.callback(setattr, level, "fp32_precision", before)
                level.fp32_precision = "ieee"
        yield
