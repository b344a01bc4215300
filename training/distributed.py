"""The processes that train one model under torchrun. Without torchrun, the team is this process alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """The leader alone keeps the time, measures the model and writes files."""
        return self.rank == 0

    def agree(self, value: T) -> T:
        """The leader's value, once the leader has come this far."""
        box = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box)
        return box[0]

    def assemble(self) -> None:
        """Wait for everyone."""
        if self.size > 1:
            distributed.barrier()

    def parallel(self, module: nn.Module) -> nn.Module:
        """`module`, with its gradients averaged over the team. Each stage leaves some heads unused."""
        return DistributedDataParallel(module, find_unused_parameters=True) if self.size > 1 else module


@contextmanager
def join_team(device: torch.device) -> Iterator[Team]:
    ours = "TORCHELASTIC_RUN_ID" in os.environ or {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys()
    ours = ours and int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized()
    if ours:
        if device.type == "cuda":
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
        # The others wait while the leader calibrates and reports, which on many photos takes long.
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=12))
    try:
        grouped = distributed.is_available() and distributed.is_initialized()
        yield Team(distributed.get_rank(), distributed.get_world_size()) if grouped else Team()
    finally:
        if ours:
            distributed.destroy_process_group()
