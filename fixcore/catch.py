"""The game of Catch (Mnih et al., 2014), for any number of games at once. It needs no torch.

The paper omits the dynamics, so these are ours. The ball falls a row a frame from a uniform column, at a constant
sideways speed that is uniform in [-1, 1], and bounces off the walls. The paddle starts anywhere in the bottom row.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

ACTIONS = ("left", "right", "nothing")
_MOVES = np.array([-1, 1, 0])
PADDLE = 2


class Catch:
    """`frames` is (count, side, side) uint8, and is drawn again in place after each step."""

    def __init__(self, count: int, seed: int, side: int = 24, row: int = 0) -> None:
        """A game that begins at a later `row` is for practice: it is shorter, and the paddle starts near the ball."""
        rng = np.random.default_rng(seed)
        self.side, self.row = side, row
        self._start, self._speed = rng.integers(side, size=count), rng.uniform(-1, 1, count)
        self.paddle = rng.integers(side - PADDLE + 1, size=count)  # Its left pixel.
        if row:
            near = self.ball + rng.integers(row - side, side - row, size=count)
            self.paddle = np.where((near >= 0) & (near <= side - PADDLE), near, self.paddle)
        self.frames = np.zeros((count, side, side), np.uint8)
        self._draw()

    @property
    def ball(self) -> NDArray[np.int64]:
        """Its column."""
        last = self.side - 1
        return np.rint(last - abs((self._start + self.row * self._speed) % (2 * last) - last)).astype(np.int64)

    @property
    def over(self) -> bool:
        return self.row == self.side - 1

    @property
    def caught(self) -> NDArray[np.bool_]:
        return self.over & (self.paddle <= self.ball) & (self.ball < self.paddle + PADDLE)

    def step(self, actions: ArrayLike) -> None:
        """Play an index into `ACTIONS` in each game."""
        self.paddle = (self.paddle + _MOVES[np.asarray(actions)]).clip(0, self.side - PADDLE)
        self.row += 1
        self._draw()

    def _draw(self) -> None:
        games = np.arange(len(self.frames))
        self.frames[:] = 0
        self.frames[games, self.row, self.ball] = 255
        self.frames[games[:, None], -1, self.paddle[:, None] + np.arange(PADDLE)] = 255
