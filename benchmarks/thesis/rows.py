"""What the thesis ran and what it found, with the recipe for each row."""

from typing import NamedTuple


class Row(NamedTuple):
    label: str
    recipe: str
    accuracy: float | None = None  # The thesis's, in percent, where it gives one.
    fixations: float | None = None


BEST, RANDOM, UNGUIDED = "thesis-search/surface", "thesis-search/random", "thesis-search"
SEEDS = (0, 1, 2)  # For BEST, pretraining included. Every other row has the first.
STOP_BUDGET = 10
CANVASES = (50, 75, 100)

TABLES = {
    "pretraining": [
        Row("0.25", "thesis-pretrain/entropy-0.25", 96.61),
        Row("0.5", "thesis-pretrain/entropy-0.5", 96.51),
        Row("0.75", "thesis-pretrain/entropy-0.75", 96.49),
        Row("1", "thesis-pretrain", 96.68),
    ],
    "ablation": [
        Row("Cued, surface and overlap, no pretraining", "thesis-search/surface-scratch", 90.20),
        Row("Cued, surface and overlap", BEST, 95.73),
        Row("Cued, surface and overlap, PPO", "thesis-search/surface-ppo", 94.34),
        Row("Cued, confidence", "thesis-search/confidence", 90.82),
        Row("Cued", UNGUIDED, 92.49),
        Row("Plain", "thesis-search/plain", 92.37),
        Row("Plain, confidence", "thesis-search/plain-confidence", 91.44),
        Row("Plain, variance", "thesis-search/plain-variance", 90.02),
    ],
    "baseline": [Row("Random", RANDOM, 64.25), Row("Learned", BEST, 95.73)],
    "stop": [
        Row("Joint, 0", "thesis-stop/joint-0.0", 22.03, 1.00),
        Row("Joint, 1.5", "thesis-stop/joint-1.5", 64.96, 2.14),
        Row("Joint, 3", "thesis-stop/joint-3.0", 74.35, 2.80),
        Row("Joint, 4.5", "thesis-stop/joint-4.5", 78.20, 2.93),
        Row("Joint, 6", "thesis-stop/joint-6.0", 21.47, 5.89),
        Row("Frozen, 0", "thesis-stop/frozen-0.0", 21.32, 1.00),
        Row("Frozen, 1.5", "thesis-stop/frozen-1.5", 67.61, 2.75),
        Row("Frozen, 3", "thesis-stop/frozen-3.0", 80.99, 3.54),
        Row("Frozen, 4.5", "thesis-stop/frozen-4.5", 85.74, 4.00),
        Row("Frozen, 6", "thesis-stop/frozen-6.0", 91.69, 8.76),
    ],
    "actions": [
        Row("x and y, continuous", "thesis-actions/xy"),
        Row("x and y, discrete", "thesis-actions/xy-discrete"),
        Row("One cell of a grid", "thesis-actions/grid"),
        Row("Polar move", "thesis-actions"),
    ],
    "positions": [
        Row("x and y concatenated, step added", BEST),
        Row("All three concatenated", "thesis-search/surface-concat-all"),
        Row("All three added", "thesis-search/surface-sum-all"),
    ],
    "sizes": [Row("Polar move", BEST), Row("x and y, continuous", "thesis-search/surface-xy")],
}
