"""Objects with named fields: a function's arguments, or a record's."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from .values import Json, SchemaError, Shape, is_object, mismatch, unquoted


class Field(NamedTuple):
    shape: Shape
    required: bool


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known name, or else all of them."""
    from difflib import get_close_matches

    names = sorted(known)
    if close := get_close_matches(name[:200], names, 1):
        return f"Did you mean {close[0]}?"
    return f"Known: {', '.join(names) or 'none'}."


def _plain(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


class Fields:
    """Checks an object. Keys may differ in case and separators, or be one of `aliases`.

    With aliases, an unknown key that is false is passed over too: it asks for nothing.
    """

    def __init__(self, fields: Mapping[str, Field], aliases: Mapping[str, str] | None = None):
        self._fields = fields
        self._lenient = aliases is not None
        self._spellings = {_plain(alias): name for alias, name in (aliases or {}).items()}
        self._spellings |= {_plain(name): name for name in fields}

    @property
    def schema(self) -> Json:
        properties = {name: field.shape.schema for name, field in self._fields.items()}
        required = [name for name, field in self._fields.items() if field.required]
        return {"type": "object", "properties": properties, "required": required}

    def check(self, value: object, path: str = "") -> Json:
        given = unquoted(value)
        if not is_object(given):
            raise mismatch(value, path, "an object")
        prefix = f"{path}." if path else ""
        checked: Json = {}
        for key, item in given.items():
            if (name := self._name(key, item, prefix)) is None:
                continue
            converted = self._fields[name].shape.check(item, prefix + name)
            if checked.setdefault(name, converted) != converted:
                raise SchemaError(f"{prefix}{name} is given twice, once as {key}")
        missing = [prefix + n for n, f in self._fields.items() if f.required and n not in checked]
        if missing:
            raise SchemaError(f"{' and '.join(missing)} must be given")
        return checked

    def _name(self, key: str, item: Any, prefix: str) -> str | None:
        """The field that `key` sets. None for a null that only says "not given"."""
        name = key if key in self._fields else self._spellings.get(_plain(key))
        if item is None and (name is None or not self._fields[name].required):
            return None
        if item is False and name is None and self._lenient:
            return None
        if name is None:
            raise SchemaError(f"{prefix}{key[:100]} is unknown. {nearest(key, self._fields)}")
        return name
