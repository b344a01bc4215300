"""A run's clock, which says how long its work will take."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from fixcore._utils.text import progress, say

T = TypeVar("T")

ESTIMATE_AFTER = 5.0  # Seconds of work from which its pace is judged.


class Clock:
    def __init__(self, minutes: float | None = None, spent: float = 0.0, report: Callable[[str], None] = say) -> None:
        """`minutes` is the limit, if there is one, and a resumed run has `spent` some seconds already."""
        self.minutes, self.report, self._origin = minutes, report, time.monotonic() - spent
        self.limit = 60 * (minutes or math.inf)  # In seconds.

    def elapsed(self) -> float:
        return time.monotonic() - self._origin

    def track(self, items: Iterable[T], title: str, total: int) -> Iterator[T]:
        """The items, which are images, with a bar and an estimate."""
        began, told = self.elapsed(), False
        for done, item in enumerate(progress(items, title, total, "images"), start=1):
            yield item
            spent = self.elapsed() - began
            if not told and ESTIMATE_AFTER < spent < 0.6 * (estimate := spent * total / done):
                self.report(f"{title} will take about {duration(estimate)}.")
                told = True


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 2):.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.1f} hours"
