"""A causal pre-norm transformer that takes whole episodes, or one step and a fixed-size cache.

Tokens travel as the rows of one (B * T, width) matrix, so each linear layer is a single matrix product.
"""

import torch
from torch import Tensor, nn

from fixcore.config import Config

# The keys, then the values, of each layer in turn. Each is (B, heads, cache_length, width / heads).
State = list[Tensor]


class MLP(nn.Module):
    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(inputs, hidden)
        self.out = nn.Linear(hidden, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.hidden(x).relu())


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads, self.head_size = config.heads, config.width // config.heads
        self.attention_norm = nn.LayerNorm(config.width)
        self.qkv = nn.Linear(config.width, 3 * config.width)
        self.attention_out = nn.Linear(config.width, config.width)
        self.feedforward_norm = nn.LayerNorm(config.width)
        self.feedforward = MLP(config.width, config.feedforward, config.width)

    def forward(self, x: Tensor, mask: Tensor, cache: State, slot: Tensor | None) -> tuple[Tensor, State]:
        """`mask` is (queries, keys). With a `slot`, the new key and value go there in a copy of `cache`."""
        qkv = self.qkv(self.attention_norm(x)).view(-1, len(mask), 3 * self.heads, self.head_size)
        q, k, v = qkv.transpose(1, 2).split(self.heads, dim=1)  # each (B, heads, queries, head_size)
        if slot is not None:
            k, v = cache[0].scatter(2, slot, k), cache[1].scatter(2, slot, v)
        attention = (q @ k.mT * self.head_size**-0.5 + mask).softmax(dim=-1)
        x = x + self.attention_out((attention @ v).transpose(1, 2).reshape(-1, x.shape[1]))
        return x + self.feedforward(self.feedforward_norm(x)), [k, v]


class Decoder(nn.Module):
    step_codes: Tensor
    mask: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.cache_shape = (config.heads, config.cache_length, config.width // config.heads)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.norm = nn.LayerNorm(config.width)
        future = torch.full((config.cache_length, config.cache_length), -torch.inf).triu(1)
        self.register_buffer("mask", future, persistent=False)
        self.register_buffer("step_codes", torch.from_numpy(config.step_codes()), persistent=False)

    def initial_state(self, batch: int) -> State:
        return [self.mask.new_zeros(batch, *self.cache_shape) for _ in range(2 * len(self.blocks))]

    def forward(self, tokens: Tensor) -> Tensor:
        """Whole episodes: (B, T, width) to (B, T, width)."""
        steps = tokens.shape[1]
        x = (tokens + self.step_codes[:steps]).flatten(0, 1)
        for block in self.blocks:
            x, _ = block(x, self.mask[:steps, :steps], [], None)
        return self.norm(x).view_as(tokens)

    def step(self, token: Tensor, step: Tensor, state: State) -> tuple[Tensor, State]:
        """One step, counted from 0 by an int64 scalar: (B, width) to (B, width) and the next state."""
        heads, _, head_size = self.cache_shape
        index = step.view(1)
        x = token + self.step_codes.index_select(0, index)
        mask = self.mask.index_select(0, index)
        slot = index.expand(token.shape[0], heads, 1, head_size)
        next_state: State = []
        for i, block in enumerate(self.blocks):
            x, cache = block(x, mask, state[2 * i : 2 * i + 2], slot)
            next_state += cache
        return self.norm(x), next_state
