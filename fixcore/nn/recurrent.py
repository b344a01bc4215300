"""RAM's cores: rectified recurrent units, or LSTM cells. They know no step number, so a stream can go on for ever."""

import torch
from torch import Tensor, nn

from fixcore.config import Config
from fixcore.nn.decoders import State


class Recurrent(nn.Module):
    """Its state is the (B, width) output, and for an LSTM the cells as well."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.lstm, self.width = config.core == "lstm", config.width
        self.from_token = nn.Linear(config.width, (4 if self.lstm else 1) * config.width)
        self.from_state = nn.Linear(config.width, (4 if self.lstm else 1) * config.width)

    def initial_state(self, batch: int) -> State:
        return [self.from_state.weight.new_zeros(batch, self.width) for _ in range(1 + self.lstm)]

    def forward(self, tokens: Tensor) -> Tensor:
        """Whole episodes: (B, T, width) to (B, T, width)."""
        state, outputs = self.initial_state(len(tokens)), []
        for drive in self.from_token(tokens).unbind(dim=1):
            state = self._advance(drive, state)
            outputs.append(state[0])
        return torch.stack(outputs, dim=1)

    def step(self, token: Tensor, step: Tensor, state: State) -> tuple[Tensor, State]:
        state = self._advance(self.from_token(token), state)
        return state[0], state

    def _advance(self, drive: Tensor, state: State) -> State:
        x = drive + self.from_state(state[0])
        if not self.lstm:
            return [x.relu()]
        admit, keep, candidate, emit = x.chunk(4, dim=1)  # In torch.nn.LSTM's order.
        cells = keep.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
        return [emit.sigmoid() * cells.tanh(), cells]
