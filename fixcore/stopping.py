"""When an episode ends. The rule is a value, which every engine is handed and applies after each fixation."""

from dataclasses import dataclass
from typing import Self

from fixcore.config import Config

FOLLOWING_BUDGET = 4


@dataclass(frozen=True)
class StopRule:
    """After a fixation, the first of these that holds ends the episode, and is its reason.

    1. CONFIDENT: the confidence has reached this step's threshold. It is the top probability or, with several
       labels, the least over the classes of max(p, 1 - p).
    2. POLICY: the rule is `learned`, the stop head prefers to stop, and this is not the budget's last fixation.
    3. BUDGET: the budget is spent. A step that ends nothing reports this too: only the budget can end it there.
    """

    budget: int | None  # The most fixations. A stream has no budget.
    thresholds: tuple[float | None, ...] = (None,)  # By step, or None for no such stop. The last holds from then on.
    learned: bool = False

    @classmethod
    def of(cls, config: Config, budget: int | None) -> Self:
        """The model's own rule. Its file marks a step without a threshold by one that no probability reaches."""
        thresholds = tuple(threshold if threshold <= 1 else None for threshold in config.thresholds)
        return cls(budget, thresholds or (None,), config.stop_head)

    @property
    def stops_early(self) -> bool:
        return self.learned or any(threshold is not None for threshold in self.thresholds)

    def threshold(self, step: int) -> float | None:
        """Steps count from 0."""
        return self.thresholds[min(step, len(self.thresholds) - 1)]

    def asks_head(self, step: int) -> bool:
        return self.learned and step + 1 != self.budget

    @property
    def may_follow(self) -> bool:
        """Whether the budget has room to look at an earlier frame's finding, and for new things too."""
        return self.budget is not None and self.budget > 2

    def following(self) -> Self:
        """The rule after such a look, which does not count.

        Two other places are always seen, in case of a newcomer. A long search is left to frames that follow nothing.
        """
        budget = min(self.budget or 0, FOLLOWING_BUDGET) if self.stops_early else self.budget or 0
        return type(self)(budget, (None, None, *(self.threshold(step - 1) for step in range(2, budget))), self.learned)
