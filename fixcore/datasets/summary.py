"""A manifest for people and for programs: as a summary, and as JSON."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from fixcore._utils.text import counted
from fixcore.datasets.manifest import SPLITS, Manifest

_MOST_CLASSES = 50  # In the summary. The JSON has them all.


def to_dict(manifest: Manifest) -> dict[str, Any]:
    return {
        "classes": list(manifest.classes),
        "background": manifest.background or None,
        "splits": _counts(manifest),
        "boxes": sum(len(row.boxes) for row in manifest.rows),
        "groups": len({row.group for row in manifest.rows} - {""}),
        "duplicates": manifest.copies,
        "notes": manifest.notes,
        "left_out": [{"path": path, "reason": reason} for path, reason in manifest.left_out.items()],
    }


def describe(manifest: Manifest) -> list[str]:
    counts, classes = _counts(manifest), manifest.classes
    several = ", with several labels an image" if any(len(row.labels) > 1 for row in manifest.rows) else ""
    size = f"{counted(len(manifest.rows), 'image')} in {counted(len(classes), 'class')}"
    lines = [f"{manifest.folder} has {size}{several}."]
    width = max(map(len, ["class", *classes[:_MOST_CLASSES]]))
    lines.append(f"  {'class':{width}}" + "".join(f"{split:>9}" for split in counts))
    for name in classes[:_MOST_CLASSES]:
        lines.append(f"  {name:{width}}" + "".join(f"{some.get(name, 0):9,}" for some in counts.values()))
    if len(classes) > _MOST_CLASSES:
        lines.append(f"  and {len(classes) - _MOST_CLASSES:,} more")

    boxed = [len(row.boxes) for row in manifest.rows if row.boxes]
    lines.append(f"Boxes: {sum(boxed):,}, in {counted(len(boxed), 'image')}." if boxed else "Boxes: none.")
    hint = "none. If a class means that there is nothing to find, name it as --background"
    lines.append(f"Background: {manifest.background or hint}.")
    lines += _describe_groups(manifest) + describe_copies(manifest)
    return lines + manifest.notes + describe_left_out(manifest.left_out)


def describe_left_out(left_out: Mapping[str, str]) -> list[str]:
    """A line for each kind of reason. What a reason has in brackets may differ from file to file."""
    kinds = defaultdict(list)
    for path, reason in left_out.items():
        kinds[reason.partition(" (")[0]].append(path)
    lines = []
    for first, *others in kinds.values():
        files = f"{len(others) + 1:,} files, such as {first}" if others else first
        lines.append(f"Left out: {files}: {left_out[first]}.")
    return lines


def describe_copies(manifest: Manifest) -> list[str]:
    if not manifest.copies:
        return []
    rows, first = {manifest.name(row): row for row in manifest.rows}, manifest.copies[0]
    count = counted(sum(len(same) - 1 for same in manifest.copies), "image")
    lines = [f"Duplicates: {count}, such as {first[1]} of {first[0]}. Copies are trained on or held out together."]
    problems = {"labels": "have different labels", "split": "are in different splits, which flatters the score"}
    for field, problem in problems.items():
        for same in manifest.copies:
            if len(kinds := {getattr(rows[name], field): name for name in same if name in rows}) > 1:
                lines.append(f"Warning: some duplicates {problem}, such as {' and '.join(kinds.values())}.")
                break
    return lines


def _counts(manifest: Manifest) -> dict[str, dict[str, int]]:
    """For each split that has any, the images of each class that it has."""
    counts, classes = Counter((row.split, label) for row in manifest.rows for label in row.labels), manifest.classes
    by_split = {split: {name: counts[split, name] for name in classes if counts[split, name]} for split in SPLITS}
    return {split: some for split, some in by_split.items() if some}


def _describe_groups(manifest: Manifest) -> list[str]:
    if not (groups := {row.group for row in manifest.split("train")} - {""}):
        return []
    lines = [f"Groups: {len(groups):,}, each of which is trained on or held out whole."]
    if alone := [row for row in manifest.split("train") if not row.group]:
        lines.append(f"In no group: {counted(len(alone), 'image')}, such as {manifest.name(alone[0])}.")
    if shared := [row for row in manifest.rows if row.split != "train" and row.group in groups]:
        lines.append(
            f"Warning: {counted(len(shared), 'image')} outside train, such as {manifest.name(shared[0])},"
            " share a group with training images, which flatters the score."
        )
    return lines
