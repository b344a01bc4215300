"""Fitting a run's steps into its time, and saying truly how that goes."""

import math

from fixcore.training import distributed
from fixcore.training.checkpoint import Progress
from fixcore.training.clock import ESTIMATE_AFTER, Clock, duration

VALIDATION_SHARE = 0.15  # The most of a limited run's time that validations may take.


class Schedule:
    def __init__(self, progress: Progress, steps: int, validations: int, clock: Clock, reserve: float) -> None:
        """The steps must end `reserve` seconds before the clock's limit."""
        self.progress, self.steps, self.validations, self.clock = progress, steps, validations, clock
        self.validating_seconds = 0.0
        self._deadline, self._began, self._first_step = clock.limit - reserve, clock.elapsed(), progress.step
        self._estimated = False
        progress.minutes, progress.seconds = clock.minutes, self._began

    def advance(self) -> None:
        """A step takes its share of the schedule, or more if the time that is left demands it."""
        progress, before, now = self.progress, self.progress.seconds, self.clock.elapsed()
        by_time = progress.share + (1 - progress.share) * (now - before) / max(self._deadline - before, 1e-9)
        progress.step, progress.seconds = progress.step + 1, now
        progress.pace = (now - self._began) / (progress.step - self._first_step)
        progress.share = distributed.broadcast(min(1, max(progress.step / self.steps, by_time)))

    def validation_due(self, previous_share: float) -> bool:
        progress = self.progress
        overspent = self.validating_seconds > VALIDATION_SHARE * (progress.seconds - self._began)
        if self.clock.minutes and overspent and progress.share < 1:
            return False
        return int(progress.share * self.validations) > int(previous_share * self.validations)

    def estimate(self) -> str:
        """Once, as soon as the pace is known, and otherwise ""."""
        progress = self.progress
        if self._estimated or progress.seconds - self._began <= ESTIMATE_AFTER or progress.share >= 1:
            return ""
        self._estimated, seconds = True, self._seconds_missing()
        if progress.seconds + seconds <= self._deadline:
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
