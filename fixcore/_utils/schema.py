"""Strict conversion of parsed JSON or TOML into dataclasses.

A validation library would cost more at import than a whole cold prediction does.
"""

import math
import reprlib
import sys
from dataclasses import MISSING, fields, is_dataclass
from difflib import get_close_matches
from numbers import Integral
from types import UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin

from fixcore.errors import UsageError

T = TypeVar("T")

_NAMES = {bool: "true or false", int: "a whole number", float: "a finite number", str: "a string"}
_WIDEST = 64  # The bits in a whole number.


class _Brief(reprlib.Repr):
    def repr_int(self, x: int, level: int) -> str:  # Python refuses to print some thousands of digits.
        return repr(x) if x.bit_length() <= _WIDEST else f"a number of about {int(math.log10(abs(x))) + 1} digits"


def brief(value: object) -> str:
    """`repr` for a message: short, however long or deeply nested the value."""
    printer = _Brief()
    printer.maxlevel, printer.maxstring = 2, 60
    return printer.repr(value)


def parse(kind: type[T], data: object, key: str = "") -> T:
    """Build the dataclass `kind`. An unknown key, a missing one or a wrong type is an error that names it."""
    prefix = f"{key}." if key else ""
    table = _table(data, key)
    known = {field.name: field for field in fields(kind)}  # type: ignore[arg-type]
    if unknown := table.keys() - known.keys():
        name = min(map(str, unknown))
        close = get_close_matches(name, known, n=1)
        hint = f"did you mean {prefix + close[0]!r}?" if close else f"the keys are {', '.join(known)}"
        raise UsageError(f"unknown key {brief(prefix + name)}; {hint}")
    for name, field in known.items():
        if name not in table and field.default is MISSING and field.default_factory is MISSING:
            raise UsageError(f"missing key {prefix + name!r}")
    return kind(**{name: _convert(known[name].type, value, prefix + name) for name, value in table.items()})


def check_range(key: str, value: float, low: float, high: float = math.inf) -> None:
    if not low <= value <= high:
        bounds = f"at least {low}" if high == math.inf else f"from {low} to {high}"
        raise UsageError(f"{key} must be {bounds}, not {brief(value)}")


def whole_number(key: str, value: object, low: int, high: int) -> int:
    """Check an argument that comes from Python, and so may be of any type."""
    if not (isinstance(value, Integral) and low <= int(value) <= high):
        raise UsageError(f"{key} must be a whole number from {low} to {high}, not {brief(value)}")
    return int(value)


def _table(data: object, key: str) -> dict[str, Any]:
    if not isinstance(data, dict):
        raise UsageError(f"{key or 'the top level'} must be a table, not {brief(data)}")
    return data


def _convert(kind: Any, value: Any, key: str) -> Any:
    origin, args = get_origin(kind), get_args(kind)
    if isinstance(kind, type) and is_dataclass(kind):
        return parse(kind, value, key)
    if origin is UnionType:  # A plain value, or else a table.
        plain, table = args
        return _convert(table if isinstance(value, dict) else plain, value, key)
    if origin is dict:
        return {name: _convert(args[1], item, f"{key}.{name}") for name, item in _table(value, key).items()}
    if origin is Literal:
        if value not in args:
            raise UsageError(f"{key} must be one of {', '.join(map(repr, args))}, not {brief(value)}")
        return value
    if origin is tuple:
        any_length = args[-1] is Ellipsis
        if not isinstance(value, list | tuple) or not (any_length or len(value) == len(args)):
            raise UsageError(f"{key} must be a list{'' if any_length else f' of {len(args)}'}, not {brief(value)}")
        return tuple(_convert(args[0], item, f"{key}[{i}]") for i, item in enumerate(value))
    if kind is float and type(value) is int and abs(value) <= sys.float_info.max:
        value = float(value)
    if type(value) is not kind or (kind is float and not math.isfinite(value)):
        raise UsageError(f"{key} must be {_NAMES[kind]}, not {brief(value)}")
    if kind is int and value.bit_length() > _WIDEST:
        raise UsageError(f"{key} must be below 2**{_WIDEST}, not {brief(value)}")
    return value
