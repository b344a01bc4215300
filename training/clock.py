"""A run's clock."""

import math
import time


class Clock:
    def __init__(self, minutes: float | None = None, spent: float = 0.0) -> None:
        """`minutes` is the limit, if there is one, and a resumed run has `spent` some seconds already."""
        self.minutes, self._origin = minutes, time.monotonic() - spent
        self.limit = 60 * (minutes or math.inf)  # In seconds.

    def elapsed(self) -> float:
        return time.monotonic() - self._origin
