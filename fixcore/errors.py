"""The error types, and the check for optional dependencies."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, TypeVar

T = TypeVar("T")


class FixcoreError(Exception):
    """Something that the user can mend. The message is one line that names the cause."""


class UsageError(FixcoreError, ValueError):
    """An argument is out of range or malformed, whatever the files hold."""


def attempt(function: Callable[..., T], *arguments: Any, **keywords: Any) -> T | FixcoreError:
    """The result, or the error if an input was bad, so that others can go on. Wrong usage is still raised."""
    try:
        return function(*arguments, **keywords)
    except UsageError:
        raise
    except FixcoreError as error:
        return error


def describe(error: BaseException) -> str:
    """Another library's exception as a one-line cause."""
    text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return " ".join(text.split()) or type(error).__name__


def require(purpose: str, **extras: str) -> None:
    """Raise unless every module is installed. Each keyword maps a module to the extra that brings it."""
    missing = {module: extra for module, extra in extras.items() if find_spec(module) is None}
    if missing:
        names = ",".join(sorted(set(missing.values())))
        raise FixcoreError(
            f"{purpose} needs {', '.join(missing)}: install fixcore's [{names}] extra"
            f" (in a checkout, pip install '.[{names}]')"
        )
