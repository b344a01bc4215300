"""The study's two figures."""

from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.thesis.rows import BEST, RANDOM, TABLES, UNGUIDED
from fixcore.modelfile import DEFAULT_MODEL


def draw(results: dict[str, Any], folder: Path) -> list[Path]:
    files = []
    for name, plot in {"accuracy-by-step": _by_step, "stops": _stops}.items():
        figure = Figure(figsize=(6.4, 4), layout="constrained")
        axes = figure.add_subplot(ylabel="Test accuracy (%)", ylim=(0, 100))
        plot(axes, results)
        axes.grid(alpha=0.3)
        axes.legend(loc="best", fontsize="small")
        files.append(folder / f"{name}.png")
        figure.savefig(files[-1], dpi=120)
    return files


def _by_step(axes: Axes, results: dict[str, Any]) -> None:
    """The thesis's figure 8."""
    for label, recipe in {"Learned fixations": BEST, "Random fixations": RANDOM}.items():
        accuracies = results["rows"][recipe]["accuracy_by_fixation"]
        axes.plot(range(1, len(accuracies) + 1), [100 * x for x in accuracies], "o-", label=label)
    axes.set_xlabel("Fixation")


def _stops(axes: Axes, results: dict[str, Any]) -> None:
    def curve(points: list[dict[str, float]], style: str, label: str) -> None:
        axes.plot([p["mean_fixations"] for p in points], [100 * p["accuracy"] for p in points], style, label=label)

    curve(results["thresholds"][DEFAULT_MODEL], "k.-", "Thresholds, the bundled model")
    curve(results["thresholds"][UNGUIDED], "C2.-", "Thresholds, the frozen model")
    for colour, kind in {"C0": "frozen", "C1": "joint"}.items():
        rows = [row for row in TABLES["stop"] if kind in row.recipe]
        curve([results["rows"][row.recipe] for row in rows], f"{colour}o", f"Learned stop, {kind}")
        theirs = [{"mean_fixations": row.fixations or 0, "accuracy": (row.accuracy or 0) / 100} for row in rows]
        curve(theirs, f"{colour}x", f"Learned stop, {kind} (thesis)")
    axes.set_xlabel("Mean fixations, of 10 allowed")
