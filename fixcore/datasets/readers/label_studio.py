"""Label Studio's own JSON, and the results that it also writes into the cells of its CSV."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fixcore.datasets.boxes import around, turned
from fixcore.datasets.manifest import SHARES, Box
from fixcore.datasets.path_matching import spellings
from fixcore.datasets.records import Record


def is_label_studio(document: Any) -> bool:
    return isinstance(document, list) and any(isinstance(task, dict) and "data" in task for task in document[:1])


def read_label_studio(tasks: list[dict[str, Any]], file: Path) -> Iterator[Record]:
    """A record for each task that somebody has finished."""
    for task in tasks:
        if finished := [one for one in task.get("annotations", []) if not one.get("was_cancelled")]:
            image = task["data"].get("image") or next(iter(task["data"].values()), "")
            results = [result | result.get("value", {}) for one in finished for result in one["result"]]
            yield with_results(Record(f"{file}, task {task.get('id')}", spellings(image)), results)


def with_results(record: Record, results: Sequence[dict[str, Any]]) -> Record:
    """Add results to a record. Shapes are in percent of the upright sides, and turned about their first corner."""
    labels, boxes = list(record.labels), list(record.boxes)
    for result in results:
        names = [name for key, value in result.items() if key.endswith(("labels", "choices")) for name in value]
        names += [path[-1] for path in result.get("taxonomy", [])]
        labels += names
        width, height = result.get("original_width", 1), result.get("original_height", 1)
        if "points" in result:
            corners = around([value / 100 for point in result["points"] for value in point])
        elif "height" in result and "choices" not in result:
            x, y = result["x"] * width, result["y"] * height
            upright = x, y, x + result["width"] * width, y + result["height"] * height
            x0, y0, x1, y1 = turned(upright, result.get("rotation"), pivot=(x, y))
            corners = x0 / width / 100, y0 / height / 100, x1 / width / 100, y1 / height / 100
        else:  # A choice, a point or a brush's stroke.
            continue
        boxes += [Box(*corners, name, SHARES, record.where) for name in names or [""]]
    return record._replace(labels=labels, boxes=boxes)
