"""Choosing a torch device, and borrowing torch's thread count."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from fixcore.errors import FixcoreError, UsageError, require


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
