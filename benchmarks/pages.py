"""From a benchmark's JSON to its page in the docs."""

import json
import re
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from fixcore._utils.files import write_files

DOCS = Path(__file__).parent.parent / "docs"

Results = dict[str, Any]


def save(path: Path, results: Results) -> None:
    write_files({path: json.dumps(results, indent=1).encode() + b"\n"})


def publish(
    results_file: Path,
    tables: Callable[[Results], dict[str, str]],
    draw: Callable[[Results, Path], list[Path]],
    page: str | None,
) -> str:
    """Draw the figures beside the file, and return the tables. Given a `page`, put all three in the docs too."""
    results = json.loads(results_file.read_text(encoding="utf-8"))
    made, files = tables(results), [results_file, *draw(results, results_file.parent)]
    if page:
        (DOCS / page).mkdir(exist_ok=True)
        for file in files:
            shutil.copy(file, DOCS / page)
        put_tables(page, made)
    return "\n\n".join(f"{name}\n\n{table}" for name, table in made.items())


def put_tables(page: str, tables: dict[str, str]) -> None:
    path = DOCS / f"{page}.md"
    write_files({path: fill(path.read_text(encoding="utf-8"), tables).encode()})


def fill(text: str, tables: dict[str, str]) -> str:
    """Put each table between its `<!-- table NAME -->` and the next `<!-- end -->`. Other benchmarks' tables stay."""
    slot = re.compile(r"(<!-- table (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
    return slot.sub(
        lambda found: f"{found[1]}\n{tables[found[2]]}\n\n{found[3]}" if found[2] in tables else found[0], text
    )


def markdown(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])
