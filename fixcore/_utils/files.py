"""Writing files so that a crash leaves either the old one or the new one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fixcore.errors import FixcoreError, describe

StrPath = str | os.PathLike[str]


def cache_dir() -> Path:
    """Where downloads and exports are kept. Everything in it can be made again."""
    if chosen := os.environ.get("FIXCORE_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fixcore"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Make the folder for `path`, and report a failure to write by its name."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise FixcoreError(f"cannot write {path}: {describe(error)}") from error


def write_files(contents: dict[Path, bytes]) -> None:
    """Write by rename. No file is replaced until all of them are on the disk."""
    drafts: dict[Path, Path] = {}
    try:
        for path, data in contents.items():
            draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
            with writing(path), draft.open("xb") as file:
                drafts[path] = draft
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            with writing(path):
                draft.replace(path)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
