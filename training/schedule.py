"""Fitting a run's steps into its time, and saying truly how that goes."""

import math
from collections import deque
from collections.abc import Callable
from statistics import median

from fixcore.training import distributed
from fixcore.training.checkpoint import Progress
from fixcore.training.clock import ESTIMATE_AFTER, Clock, duration

PACE_STEPS = 200  # The pace is that of the usual step among so many.
WARMING_STEPS = 3  # The first ones are slow,
SETTLING_STEPS = 25  # and so are those that fill the caches of images.
LONGEST_WAIT = 40.0  # Seconds, for an estimate.


class Schedule:
    def __init__(
        self, progress: Progress, steps: int, validations: int, clock: Clock, other_work: Callable[[float], float]
    ) -> None:
        """`other_work` is the task's."""
        self.progress, self.steps, self.validations, self.clock = progress, steps, validations, clock
        self._other_work, self._estimated = other_work, False
        self._recent: deque[float] = deque(maxlen=PACE_STEPS)
        progress.minutes, progress.seconds = clock.minutes, clock.elapsed()

    def advance(self) -> None:
        """A step takes its share of the schedule, or more if the time that is left demands it."""
        progress, before, now = self.progress, self.progress.seconds, self.clock.elapsed()
        self._recent.append(now - before)
        progress.step, progress.seconds, progress.pace = progress.step + 1, now, median(self._recent)
        by_time = 0.0
        if len(self._recent) >= WARMING_STEPS:
            steps_that_fit = (self.clock.limit - now) / max(progress.pace, 1e-9) - self._other_work(progress.share)
            by_time = progress.share + (1 - progress.share) / max(steps_that_fit, 1)
        progress.share = distributed.broadcast(min(1, max(progress.step / self.steps, by_time)))

    def validation_due(self, previous_share: float) -> bool:
        return int(self.progress.share * self.validations) > int(previous_share * self.validations)

    def estimate(self) -> str:
        """Once, as soon as the pace is known, and otherwise ""."""
        progress = self.progress
        steps, seconds = len(self._recent), sum(self._recent)
        known = steps == PACE_STEPS or seconds > (ESTIMATE_AFTER if steps >= SETTLING_STEPS else LONGEST_WAIT)
        if self._estimated or not known or progress.share >= 1:
            return ""
        self._estimated = True
        seconds = self._seconds_missing() + progress.pace * self._other_work(progress.share)
        if progress.seconds + seconds <= self.clock.limit:
            return f"Training will take about {duration(seconds)} more."
        return f"All {self.steps:,} steps would take about {duration(seconds)} more: it will run fewer, to end in time."

    def shortfall(self) -> str:
        """At the end: what the clock cut off, or ""."""
        if self.progress.step >= self.steps:
            return ""
        minutes = math.ceil(1.1 * (self.clock.elapsed() + self._seconds_missing()) / 60)
        cut = f"only {self.progress.step:,} of {self.steps:,} steps fitted in the time, so the schedule was cut short"
        return f"{cut}. To run it whole, train again with --minutes {minutes}"

    def _seconds_missing(self) -> float:
        return self.progress.pace * (self.steps - self.progress.step)
