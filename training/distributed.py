"""The processes that train one model under torchrun. Without torchrun, there is just this one."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar, cast

import torch
import torch.distributed as dist

from fixcore.errors import FixcoreError

T = TypeVar("T")


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if world_size() > 1 else 0


def is_main() -> bool:
    """The main process alone keeps the time, measures the model and writes files."""
    return rank() == 0


def broadcast(value: T) -> T:
    """The main process's value."""
    box = [value]
    if world_size() > 1:
        dist.broadcast_object_list(box)
    return box[0]


def on_main(work: Callable[[], T]) -> T:
    """Do the work in the main process. Every process gets its result, or raises its error."""
    if not is_main():
        outcome: T | FixcoreError | None = broadcast(None)
        if isinstance(outcome, FixcoreError):
            raise outcome
        return cast(T, outcome)
    try:
        result = work()
    except FixcoreError as error:
        broadcast(error)
        raise
    return broadcast(result)


def barrier() -> None:
    if world_size() > 1:
        dist.barrier()


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    ours = "TORCHELASTIC_RUN_ID" in os.environ or {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys()
    ours = ours and int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized()
    if ours:
        if device.type == "cuda":
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
        # The others wait while the main process prepares and reports, which on many photos takes long.
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=12))
    try:
        yield
    finally:
        if ours:
            dist.destroy_process_group()
