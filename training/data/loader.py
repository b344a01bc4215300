"""Loading batches by seed, so that a resumed run draws what the unbroken one would have."""

import multiprocessing
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Generator, Tensor
from torch.utils.data import DataLoader, Dataset

from fixcore.errors import FixcoreError
from fixcore.training import distributed

CPU = torch.device("cpu")


@dataclass(eq=False)
class RandomBatches(Dataset[tuple[Any, Tensor]]):
    """An endless dataset of whole batches, indexed by their seeds."""

    draw: Callable[[int, Generator], Any]  # So many examples, which depend on nothing but the generator.
    batch_size: int  # Over all processes.
    device: torch.device = CPU  # The generator's.
    parallel: bool = False  # Whether drawing is slow enough for workers, and safe in them.

    def __getitem__(self, seed: int) -> tuple[Any, Tensor]:
        """The batch, and the state in which it left the generator."""
        generator = Generator(self.device).manual_seed(seed)
        try:
            batch = self.draw(max(2, self.batch_size // distributed.world_size()), generator)
        except FixcoreError as error:  # Raised in a worker, it would have a traceback added to its message.
            batch = error
        return batch, generator.get_state()

    def workers(self, threads: int) -> int:
        """They are forked, since a spawned one runs the user's script again. Only Linux forks safely."""
        can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
        return min(threads // 2, 8) if self.parallel and can_fork else 0

    def load(self, seeds: Iterable[int], workers: int = 0) -> Iterator[tuple[Any, Tensor]]:
        for batch, state in DataLoader(
            self,
            batch_size=None,
            sampler=seeds,
            num_workers=workers,
            collate_fn=lambda item: item,
            multiprocessing_context="fork" if workers else None,
            generator=Generator(),  # The loader would otherwise draw from the caller's.
        ):
            if isinstance(batch, FixcoreError):
                raise batch
            yield batch, state
