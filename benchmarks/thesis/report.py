"""The study's tables, from its JSON alone."""

import statistics
from typing import Any

from benchmarks.pages import markdown
from benchmarks.thesis.rows import BEST, CANVASES, TABLES, Row
from fixcore.modelfile import DEFAULT_MODEL


def tables(results: dict[str, Any]) -> dict[str, str]:
    def table(name: str, heading: str, columns: dict[str, Any]) -> str:
        rows = [
            [row.label, f"`{row.recipe}`", *(cell(row, results["rows"][row.recipe]) for cell in columns.values())]
            for row in TABLES[name]
        ]
        return markdown([heading, "Recipe", *columns], rows)

    def accuracy(row: Row, ours: dict[str, Any]) -> str:
        return f"{ours['accuracy']:.2%}"

    both = {"Thesis": lambda row, ours: f"{row.accuracy:.2f}%", "Ours": accuracy}
    stop = {
        "Thesis": lambda row, ours: f"{row.accuracy:.2f}% at {row.fixations:.2f}",
        "Ours": lambda row, ours: f"{ours['accuracy']:.2%} at {ours['mean_fixations']:.2f}",
    }
    misses = {"Confidence after misses": lambda row, ours: f"{ours['confidence_on_misses']:.1%}"}
    spread = {"Spread of x, y (px)": lambda row, ours: "{:.1f}, {:.1f}".format(*ours["spread"])}
    sized = [*TABLES["sizes"], Row("Polar move, the bundled model", DEFAULT_MODEL)]
    sizes = [
        [row.label, f"`{row.recipe}`", name, *(f"{x:.2%}" for x in results["sizes"][row.recipe][unit])]
        for unit, name in {"pixel": "In pixels", "image": "Stretched"}.items()
        for row in sized
    ]
    seeds = [f"{x:.2%}" for x in results["seeds"]] + [f"{100 * statistics.stdev(results['seeds']):.2f} points"]
    return {
        "seeds": markdown(["Recipe", "Seed 0", "Seed 1", "Seed 2", "Standard deviation"], [[f"`{BEST}`", *seeds]]),
        "pretraining": table("pretraining", "α", both | misses),
        "ablation": table("ablation", "Image, further rewards", both),
        "baseline": table("baseline", "Fixations", both),
        "stop": table("stop", "Training, mistake penalty", stop),
        "actions": table("actions", "Action", {"Accuracy": accuracy} | spread),
        "positions": table("positions", "Codes of x, y and the step", {"Accuracy": accuracy}),
        "sizes": markdown(["Action", "Recipe", "Position code", *(f"{side}×{side}" for side in CANVASES)], sizes),
    }
