"""From a benchmark's JSON to its tables in docs/benchmarks.md."""

import json
import re
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from fixcore._utils.files import write_files

DOCS = Path(__file__).parent.parent / "docs"
PAGE, PUBLISHED = DOCS / "benchmarks.md", DOCS / "benchmarks"
SLOT = re.compile(r"(<!-- (\w+)\.(\w+) -->\n).*?(<!-- end -->)", re.DOTALL)  # For a benchmark's table, by their names.

Results = dict[str, Any]

docs = click.option("--docs", is_flag=True, help="Put the results in docs/benchmarks.md.")


def save(path: Path, results: Results) -> None:
    write_files({path: json.dumps(results, indent=1).encode() + b"\n"})


def published(benchmark: str) -> Results:
    return json.loads((PUBLISHED / f"{benchmark}.json").read_text(encoding="utf-8"))


def publish(
    benchmark: str,
    results_file: Path,
    tables: Callable[[Results], dict[str, str]],
    docs: bool,
    draw: Callable[[Results, Path], list[Path]] | None = None,
) -> None:
    """Print all the tables, and draw the figures beside the file. With `docs`, the page gets those that it shows."""
    results = json.loads(results_file.read_text(encoding="utf-8"))
    made, figures = tables(results), draw(results, results_file.parent) if draw else []
    click.echo("\n\n".join(f"{name}\n\n{table}" for name, table in made.items()))
    if docs:
        text = PAGE.read_text(encoding="utf-8")
        save(PUBLISHED / f"{benchmark}.json", results)
        for figure in figures:
            if f"({PUBLISHED.name}/{figure.name})" in text:
                shutil.copy(figure, PUBLISHED)
        write_files({PAGE: fill(text, benchmark, made).encode()})


def fill(text: str, benchmark: str, tables: dict[str, str]) -> str:
    return SLOT.sub(
        lambda slot: f"{slot[1]}\n{tables[slot[3]]}\n\n{slot[4]}" if slot[2] == benchmark else slot[0], text
    )


def markdown(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])
