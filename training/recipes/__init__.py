"""Recipe files: finding them, choosing a variant and overriding keys. Nothing here loads torch."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fixcore._utils.files import StrPath
from fixcore._utils.text import read_text
from fixcore.errors import FixcoreError, UsageError, describe

RECIPES = Path(__file__).parent

_STRING_OR_HARD_SPACE = re.compile(r"""("[^"\n]*"|'[^'\n]*')|\xa0""")  # Text copied from a web page has the latter.

Table = dict[str, Any]


def bundled_recipes() -> list[str]:
    """The name of each file, and of each variant in it as FILE/VARIANT."""
    names = []
    for path in sorted(RECIPES.glob("*.toml")):
        names += [path.stem, *(f"{path.stem}/{variant}" for variant in _read(path).get("variants", {}))]
    return names


def read_tables(recipe: StrPath) -> Table:
    """The TOML that NAME, NAME/VARIANT, FILE or FILE/VARIANT stands for."""
    whole, bundled = Path(recipe), {Path(path.stem): path for path in sorted(RECIPES.glob("*.toml"))}
    for name, variant in ((whole, ""), (whole.parent, whole.name)):
        if os.path.isfile(path := bundled.get(name, name)):  # noqa: PTH113 (Path.is_file raises on some bad names)
            tables = _read(path)
            variants = tables.pop("variants", {})
            if not (isinstance(variants, dict) and all(isinstance(table, dict) for table in variants.values())):
                raise UsageError(f"recipe {name}: each variant must be a table, as in [variants.NAME]")
            if variant and variant not in variants:
                raise UsageError(f"recipe {name} has no variant {variant!r}, but has {', '.join(variants) or 'none'}")
            return merge(tables, variants[variant]) if variant else tables
    files = ", ".join(map(str, bundled))
    raise FixcoreError(f"recipe {whole} is neither a file nor a folder, and the bundled recipes are {files}")


def override(tables: Table, overrides: Mapping[str, Any]) -> None:
    """Set dotted keys, such as `optimizer.rate`."""
    for key, value in overrides.items():
        *parents, last = key.split(".")
        table = tables
        for name in parents:
            table = table.setdefault(name, {})
            if not isinstance(table, dict):
                raise UsageError(f"cannot set {key}, because {name} is not a table")
        table[last] = value


def _read(path: Path) -> Table:
    try:
        text = path.read_text(encoding="utf-8") if path.parent == RECIPES else "\n".join(read_text(path).splitlines())
        return tomllib.loads(_STRING_OR_HARD_SPACE.sub(lambda found: found[1] or " ", text))
    except RecursionError:
        raise FixcoreError(f"cannot read recipe {path}: it is nested too deeply") from None
    except (OSError, ValueError) as error:
        raise FixcoreError(f"cannot read recipe {path}: {describe(error)}") from error


def merge(base: Table, changes: Table) -> Table:
    both = [key for key in changes if isinstance(changes[key], dict) and isinstance(base.get(key), dict)]
    return base | changes | {key: merge(base[key], changes[key]) for key in both}


def flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The dotted keys, with their values."""
    for key, value in table.items():
        yield from flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else [(f"{prefix}{key}", value)]
