"""Writing files so that a crash leaves either the old one or the new one."""

import fcntl
import glob
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from fixcore.errors import FixcoreError, describe

StrPath = str | os.PathLike[str]


def cache_dir() -> Path:
    """Where downloads and exports are kept. Everything in it can be made again."""
    try:
        chosen = os.environ.get("FIXCORE_CACHE")
        folder = Path(chosen or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fixcore"))
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError) as error:  # A container's user may have no home, or one that is read-only.
        cause = describe(error).rstrip(".")
        raise FixcoreError(
            f"cannot make a cache ({cause}): set FIXCORE_CACHE to a folder that you can write"
        ) from error
    return folder


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Make the folder for `path`, and report a failure to write by its name."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise FixcoreError(f"cannot write {path}: {describe(error)}") from error


def write_files(contents: Mapping[Path, bytes | None]) -> None:
    """Write by rename, or remove where the content is None. Nothing changes until every new file is on the disk."""
    with ExitStack() as stack:
        drafts: dict[Path, Path] = {}
        for path, data in contents.items():
            with writing(path):
                _remove_stale_drafts(path)
                if data is not None:
                    drafts[path] = stack.enter_context(_draft(path, data))
        for path in contents:
            with writing(path):
                if path in drafts:
                    drafts[path].replace(path)
                else:
                    path.unlink(missing_ok=True)


@contextmanager
def _draft(path: Path, data: bytes) -> Iterator[Path]:
    """A hidden file beside `path`. Its lock, which ends with the process, tells it from one that a crash left."""
    while True:
        draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
        with draft.open("xb") as file:
            try:
                with suppress(OSError):  # Where a file system has no locks, no draft is ever taken for stale.
                    fcntl.flock(file, fcntl.LOCK_EX)
                if draft.exists():  # Or another writer cleared it away before it was locked.
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                    yield draft
                    return
            finally:
                draft.unlink(missing_ok=True)


def _remove_stale_drafts(path: Path) -> None:
    for draft in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.tmp"):
        with suppress(OSError), draft.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            draft.unlink()
