"""A causal pre-norm transformer that takes whole episodes, or one step and a fixed-size cache.

Tokens travel as the rows of one (B * T, width) matrix, so each linear layer is a single matrix product.
"""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fixcore.config import Config

# What a core carries from step to step. A transformer has a cache for each layer,
# (B, 2 * heads, cache_length, width / heads): the heads' keys, then their values.
State = list[Tensor]


class MLP(nn.Module):
    """One hidden layer, or none if its width is 0."""

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(inputs, hidden) if hidden else None
        self.out = nn.Linear(hidden or inputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.hidden(x).relu() if self.hidden else x)


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads, self.head_size = config.heads, config.width // config.heads
        self.attention_norm = nn.LayerNorm(config.width)
        self.qkv = nn.Linear(config.width, 3 * config.width)
        self.attention_out = nn.Linear(config.width, config.width)
        self.feedforward_norm = nn.LayerNorm(config.width)
        self.feedforward = MLP(config.width, config.feedforward, config.width)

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


class Decoder(nn.Module):
    step_codes: Tensor
    mask: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.cache_shape = (2 * config.heads, config.cache_length, config.width // config.heads)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.norm = nn.LayerNorm(config.width)
        future = torch.full((config.cache_length, config.cache_length), -torch.inf).triu(1)
        self.register_buffer("mask", future, persistent=False)
        self.register_buffer("step_codes", torch.from_numpy(config.step_codes()), persistent=False)

    def initial_state(self, batch: int) -> State:
        return [self.mask.new_zeros(batch, *self.cache_shape) for _ in self.blocks]

    def forward(self, tokens: Tensor) -> Tensor:
        """Whole episodes: (B, T, width) to (B, T, width)."""
        steps = tokens.shape[1]
        x = (tokens + self.step_codes[:steps]).flatten(0, 1)
        for block in self.blocks:
            x = block(x, self.mask[:steps, :steps])
        return self.norm(x).view_as(tokens)

    def step(self, token: Tensor, step: Tensor, state: State) -> tuple[Tensor, State]:
        """One step, counted from 0 by an int64 scalar: (B, width) to (B, width) and the next state."""
        rows, _, head_size = self.cache_shape
        x, mask = token + F.embedding(step, self.step_codes), F.embedding(step, self.mask)  # Indexing would sync a GPU.
        slot = step.expand(token.shape[0], rows, 1, head_size)
        next_state: State = []
        for block, cache in zip(self.blocks, state, strict=True):
            x, cache = cast(Block, block).step(x, mask, cache, slot)
            next_state.append(cache)
        return self.norm(x), next_state
