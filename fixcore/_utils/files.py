"""Writing files so that a crash leaves either the old one or the new one."""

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
    """Write a hidden file beside `path`. Its lock, which ends with the process, tells it from one that a crash left."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):  # With no locks on the file system, no draft is taken for stale.
            stack.enter_context(_locked(draft))
        try:
            with draft.open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            yield draft
        finally:
            draft.unlink(missing_ok=True)


def _remove_stale_drafts(path: Path) -> None:
    for draft in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.tmp"):
        with suppress(OSError, NotImplementedError), _locked(draft):
            draft.unlink()


@contextmanager
def _locked(draft: Path) -> Iterator[None]:
    """Lock a draft, or raise an OSError. No draft's name is used twice, so its lock file can be removed afterwards."""
    from filelock import FileLock  # It takes longer to import than a prediction does, which writes nothing.

    lock_file = draft.with_suffix(".lock")
    lock = FileLock(lock_file, timeout=0)
    lock.acquire()
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):
            lock_file.unlink()
