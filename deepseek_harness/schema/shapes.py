"""Turns a type hint into its JSON Schema and its check."""

import dataclasses
import enum
import functools
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, Union

from . import values
from .fields import Field, Fields
from .values import Json, SchemaError, Shape, is_array, is_object, mismatch, unquoted

_SIMPLE: dict[object, Shape] = {
    str: Shape({"type": "string"}, values.check_string),
    int: Shape({"type": "integer"}, values.check_integer),
    float: Shape({"type": "number"}, values.check_number),
    bool: Shape({"type": "boolean"}, values.check_boolean),
    Any: Shape({}, values.check_nothing),
    object: Shape({}, values.check_nothing),
}


def shape_of(hint: Any) -> Shape:
    """Raises TypeError for a hint that JSON cannot express."""
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in _SIMPLE:
        return _SIMPLE[origin]
    if origin is Annotated:
        return described(shape_of(arguments[0]), *(a for a in arguments if isinstance(a, str)))
    if origin in (typing.Required, typing.NotRequired):
        return shape_of(arguments[0])
    if origin is Literal:
        return _choice({choice: choice for choice in arguments})
    if origin in (Union, types.UnionType):
        return _union(arguments)
    if origin in (list, Sequence) or (origin is tuple and arguments[1:] == (...,)):
        return _array(shape_of(arguments[0] if arguments else Any), origin is tuple)
    if origin in (dict, Mapping):
        return _mapping(shape_of(arguments[1] if arguments else Any))
    if isinstance(origin, enum.EnumType):
        return _choice({member.value: member for member in hint})
    return _record(hint)


def described(shape: Shape, description: str = "", *_: str) -> Shape:
    if not description:
        return shape
    return Shape({**shape.schema, "description": description}, shape.check)


def _choice(choices: Mapping[object, object]) -> Shape:
    def check(value: object, path: str) -> Any:
        for spelling in (value, unquoted(value)):
            for choice, meaning in choices.items():
                if type(choice) is type(spelling) and choice == spelling:
                    return meaning
        raise SchemaError(f"{path} must be one of: {', '.join(map(str, choices))}")

    kinds = {type(choice) for choice in choices}
    common = _SIMPLE.get(kinds.pop()) if len(kinds) == 1 else None
    return Shape({**(common.schema if common else {}), "enum": list(choices)}, check)


def _union(hints: Sequence[Any]) -> Shape:
    # Null stays out of the schema: leaving a field out says the same in fewer tokens.
    options = {hint: shape_of(hint) for hint in hints if hint is not types.NoneType}

    def check(value: object, path: str) -> Any:
        if value is None and len(options) < len(hints):
            return None
        if exact := options.get(type(value)):
            return exact.check(value, path)
        faults: list[str] = []
        for option in options.values():
            try:
                return option.check(value, path)
            except SchemaError as fault:
                faults.append(str(fault))
        raise SchemaError("; or ".join(faults))

    schemas = [option.schema for option in options.values()]
    return Shape(schemas[0] if len(schemas) == 1 else {"anyOf": schemas}, check)


def _array(item: Shape, frozen: bool) -> Shape:
    def check(value: object, path: str) -> Sequence[Any]:
        given = unquoted(value)
        if not is_array(given):
            raise mismatch(value, path, "an array")
        items = [item.check(each, f"{path}[{index}]") for index, each in enumerate(given)]
        return tuple(items) if frozen else items

    return Shape({"type": "array", "items": item.schema}, check)


def _mapping(item: Shape) -> Shape:
    def check(value: object, path: str) -> Json:
        given = unquoted(value)
        if not is_object(given):
            raise mismatch(value, path, "an object")
        return {key: item.check(each, f"{path}.{key}") for key, each in given.items()}

    return Shape({"type": "object", "additionalProperties": item.schema or True}, check)


@functools.lru_cache(256)
def _record(kind: Any) -> Shape:
    """A dataclass, NamedTuple or TypedDict. A ValueError from its constructor is a misfit too."""
    required = _requirements(kind)
    hints = typing.get_type_hints(kind, include_extras=True)
    fields = Fields({name: Field(shape_of(hints[name]), required[name]) for name in required})
    build: Callable[..., Any] = kind

    def check(value: object, path: str) -> Any:
        checked = fields.check(value, path)
        try:
            return build(**checked)
        except ValueError as fault:
            raise SchemaError(f"{path}: {fault}" if path else str(fault)) from None

    return Shape(fields.schema, check)


def _requirements(kind: Any) -> dict[str, bool]:
    """The fields of a record, and whether each must be given."""
    if typing.is_typeddict(kind):
        return {name: name in kind.__required_keys__ for name in kind.__annotations__}
    if hasattr(kind, "_field_defaults"):
        return {name: name not in kind._field_defaults for name in kind._fields}
    if dataclasses.is_dataclass(kind):
        unset = dataclasses.MISSING
        fields = [field for field in dataclasses.fields(kind) if field.init]
        return {f.name: f.default is unset and f.default_factory is unset for f in fields}
    raise TypeError(f"the type {kind!r} has no JSON form")
