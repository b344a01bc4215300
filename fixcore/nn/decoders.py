"""The cores, which turn an episode's tokens into what the heads read: whole episodes at once, or step by step."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fixcore.config import Config
from fixcore.nn.modules import MLP, Layers, linear, norm, under

# What a core carries from step to step. A transformer has a cache for each layer,
# (B, 2 * heads, cache_length, width / heads): the heads' keys, then their values.
CoreState = list[Tensor]


class Block(nn.Module):
    """Tokens travel as the rows of one (B * T, width) matrix, so each linear layer is a single matrix product."""

    def __init__(self, config: Config, layers: Layers) -> None:
        super().__init__()
        self.heads, self.head_size = config.heads, config.width // config.heads
        self.attention_norm = norm(layers["attention_norm"])
        self.qkv = linear(layers["qkv"])
        self.attention_out = linear(layers["attention_out"])
        self.feedforward_norm = norm(layers["feedforward_norm"])
        self.feedforward = MLP(under(layers, "feedforward"))

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """Whole episodes, under a (T, T) mask."""
        qkv = self.qkv(self.attention_norm(x)).view(-1, len(mask), 3 * self.heads, self.head_size)
        q, k, v = qkv.transpose(1, 2).split(self.heads, dim=1)  # each (B, heads, T, head_size)
        return self._mix(x, self._attend(q, k, v, mask).transpose(1, 2))

    def step(self, x: Tensor, mask: Tensor, cache: Tensor, slot: Tensor) -> tuple[Tensor, Tensor]:
        """One step. Its keys and values go to `slot` in a copy of `cache`."""
        qkv = self.qkv(self.attention_norm(x)).view(-1, 3 * self.heads, 1, self.head_size)
        q, new = qkv.split([self.heads, 2 * self.heads], dim=1)
        cache = cache.scatter(2, slot, new.float())
        k, v = cache.split(self.heads, dim=1)
        return self._mix(x, self._attend(q, k, v, mask)), cache

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
        return (q @ k.mT * self.head_size**-0.5 + mask).softmax(dim=-1) @ v

    def _mix(self, x: Tensor, attended: Tensor) -> Tensor:
        x = x + self.attention_out(attended.reshape(-1, x.shape[1]))
        return x + self.feedforward(self.feedforward_norm(x))


class Transformer(nn.Module):
    """Causal and pre-norm, with a cache of a fixed size."""

    step_codes: Tensor
    mask: Tensor

    def __init__(self, config: Config, layers: Layers) -> None:
        super().__init__()
        self.cache_shape = (2 * config.heads, config.cache_length, config.width // config.heads)
        self.blocks = nn.ModuleList(Block(config, under(layers, f"blocks.{i}")) for i in range(config.layers))
        self.norm = norm(layers["norm"])
        future = torch.full((config.cache_length, config.cache_length), -torch.inf).triu(1)
        self.register_buffer("mask", future, persistent=False)
        self.register_buffer("step_codes", torch.from_numpy(config.step_codes()), persistent=False)

    def initial_state(self, batch: int) -> CoreState:
        return [self.mask.new_zeros(batch, *self.cache_shape) for _ in self.blocks]

    def forward(self, tokens: Tensor) -> Tensor:
        """Whole episodes: (B, T, width) to (B, T, width)."""
        steps = tokens.shape[1]
        x = (tokens + self.step_codes[:steps]).flatten(0, 1)
        for block in self.blocks:
            x = block(x, self.mask[:steps, :steps])
        return self.norm(x).view_as(tokens)

    def step(self, token: Tensor, step: Tensor, state: CoreState) -> tuple[Tensor, CoreState]:
        """One step, counted from 0 by an int64 scalar: (B, width) to (B, width) and the next state."""
        rows, _, head_size = self.cache_shape
        x, mask = token + F.embedding(step, self.step_codes), F.embedding(step, self.mask)  # Indexing would sync a GPU.
        slot = step.expand(token.shape[0], rows, 1, head_size)
        next_state: CoreState = []
        for block, cache in zip(self.blocks, state, strict=True):
            x, cache = cast(Block, block).step(x, mask, cache, slot)
            next_state.append(cache)
        return self.norm(x), next_state


class Recurrent(nn.Module):
    """RAM's cores: rectified recurrent units, or LSTM cells. They know no step number, so a stream has no end.

    The state is the (B, width) output, and for an LSTM the cells as well.
    """

    def __init__(self, config: Config, layers: Layers) -> None:
        super().__init__()
        self.lstm, self.width = config.core == "lstm", config.width
        self.from_token = linear(layers["from_token"])
        self.from_state = linear(layers["from_state"])

    def initial_state(self, batch: int) -> CoreState:
        return [self.from_state.weight.new_zeros(batch, self.width) for _ in range(1 + self.lstm)]

    def forward(self, tokens: Tensor) -> Tensor:
        """Whole episodes: (B, T, width) to (B, T, width)."""
        state, outputs = self.initial_state(len(tokens)), []
        for drive in self.from_token(tokens).unbind(dim=1):
            state = self._advance(drive, state)
            outputs.append(state[0])
        return torch.stack(outputs, dim=1)

    def step(self, token: Tensor, step: Tensor, state: CoreState) -> tuple[Tensor, CoreState]:
        state = self._advance(self.from_token(token), state)
        return state[0], state

    def _advance(self, drive: Tensor, state: CoreState) -> CoreState:
        x = drive + self.from_state(state[0])
        if not self.lstm:
            return [x.relu()]
        input_gate, forget_gate, candidate, output_gate = x.chunk(4, dim=1)  # In torch.nn.LSTM's order.
        cells = forget_gate.sigmoid() * state[1] + input_gate.sigmoid() * candidate.tanh()
        return [output_gate.sigmoid() * cells.tanh(), cells]
