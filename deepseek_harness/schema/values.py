"""JSON values, and the checks of single ones.

Checks accept a value written as another type where only one reading exists, such as "5" for 5.
People do that in settings, and small models do it in tool calls.
"""

import json
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeGuard

Json = dict[str, Any]


class Shape(NamedTuple):
    """What a type hint means for JSON. `check(value, path)` converts, or raises SchemaError."""

    schema: Json
    check: Callable[[Any, str], Any]


class SchemaError(ValueError):
    """A value does not fit. The message names its place, but never repeats it: it may be a key."""


def is_object(value: object) -> TypeGuard[Json]:
    return isinstance(value, dict)


def is_array(value: object) -> TypeGuard[list[Any]]:
    return isinstance(value, list | tuple)


_KINDS: dict[type, str] = {
    str: "a string",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    list: "an array",
    dict: "an object",
    type(None): "null",
}


def mismatch(value: object, path: str, expected: str) -> SchemaError:
    found = _KINDS.get(type(value), type(value).__name__)
    return SchemaError(f"{path or 'the value'} must be {expected}, not {found}")


def unquoted(value: object) -> Any:
    """The JSON value that a string spells, if it spells one."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def check_nothing(value: object, path: str) -> object:
    return value


def check_string(value: object, path: str) -> str:
    if type(value) not in (str, int):  # 1.10 or true would come back spelled differently
        raise mismatch(value, path, "a string")
    return str(value)


def check_integer(value: object, path: str) -> int:
    number = unquoted(value)
    if type(number) is int or (type(number) is float and number.is_integer()):
        return int(number)
    raise mismatch(value, path, "a whole number")


def check_number(value: object, path: str) -> float:
    number = unquoted(value)
    if type(number) is int or (type(number) is float and math.isfinite(number)):
        return number
    raise mismatch(value, path, "a finite number")


def check_boolean(value: object, path: str) -> bool:
    truth = unquoted(value.lower() if isinstance(value, str) else value)
    if type(truth) is not bool:
        raise mismatch(value, path, "true or false")
    return truth
