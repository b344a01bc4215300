"""The study's tables and figures, from its JSON alone."""

import json
import re
import shutil
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from benchmarks.thesis import figures
from benchmarks.thesis.rows import BEST, CANVASES, TABLES, Row
from fixcore.files import write_files
from fixcore.modelfile import DEFAULT_MODEL

DOCS = Path(__file__).parents[2] / "docs"


def publish(results_file: Path, docs: Path | None) -> str:
    """Draw the figures beside the file, and return the tables. With `docs`, put all three there too."""
    results = json.loads(results_file.read_text(encoding="utf-8"))
    files = [results_file, *figures.draw(results, results_file.parent)]
    if docs:
        (docs / "thesis").mkdir(exist_ok=True)
        for file in files:
            shutil.copy(file, docs / "thesis")
        page = docs / "thesis.md"
        write_files({page: fill(page.read_text(encoding="utf-8"), results).encode()})
    return "\n\n".join(f"{name}\n\n{table}" for name, table in tables(results).items())


def fill(page: str, results: dict[str, Any]) -> str:
    """Put each table between its `<!-- table NAME -->` and the next `<!-- end -->`."""
    made = tables(results)
    return re.sub(
        r"(<!-- table (\w+) -->\n).*?(<!-- end -->)", lambda m: f"{m[1]}{made[m[2]]}\n{m[3]}", page, flags=re.S
    )


def tables(results: dict[str, Any]) -> dict[str, str]:
    def table(name: str, heading: str, columns: dict[str, Any]) -> str:
        rows = [
            [row.label, f"`{row.recipe}`", *(cell(row, results["rows"][row.recipe]) for cell in columns.values())]
            for row in TABLES[name]
        ]
        return _markdown([heading, "Recipe", *columns], rows)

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
    seeds = [f"{x:.2%}" for x in results["seeds"]] + [f"{100 * statistics.stdev(results['seeds']):.2f} points"]
    return {
        "seeds": _markdown(["Recipe", "Seed 0", "Seed 1", "Seed 2", "Standard deviation"], [[f"`{BEST}`", *seeds]]),
        "pretraining": table("pretraining", "α", both | misses),
        "ablation": table("ablation", "Scene, further rewards", both),
        "baseline": table("baseline", "Fixations", both),
        "stop": table("stop", "Training, mistake penalty", stop),
        "actions": table("actions", "Action", {"Accuracy": accuracy} | spread),
        "positions": table("positions", "Codes of x, y and the step", {"Accuracy": accuracy}),
        "sizes": _markdown(
            ["Action", "Recipe", *(f"{side}×{side}" for side in CANVASES)],
            [[row.label, f"`{row.recipe}`", *(f"{x:.2%}" for x in results["sizes"][row.recipe])] for row in sized],
        ),
    }


def _markdown(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])
