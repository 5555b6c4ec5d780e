"""Reads a function's parameters and docstring as a description for a model or a client."""

import inspect
import re
import typing
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .fields import Field, Fields
from .shapes import described, shape_of


class Signature(NamedTuple):
    description: str
    fields: Fields
    supplied: str | None
    """The parameter that the caller fills in, and that the schema leaves out."""


def signature_of(
    function: Callable[..., Any],
    *,
    supplied: type | None = None,
    aliases: Mapping[str, str] | None = None,
) -> Signature:
    """Raises TypeError, naming the parameter, for a function that JSON cannot call."""
    description, notes = _read_docstring(inspect.getdoc(function) or "")
    hints = typing.get_type_hints(function, include_extras=True)
    fields: dict[str, Field] = {}
    supplied_name = None
    for name, parameter in inspect.signature(function).parameters.items():
        place = f"parameter {name} of {function.__name__}"
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"{place} cannot be passed by name")
        if name not in hints:
            raise TypeError(f"{place} needs a type hint")
        if hints[name] is supplied:
            supplied_name = name
            continue
        try:
            shape = described(shape_of(hints[name]), notes.get(name, ""))
        except TypeError as fault:
            raise TypeError(f"{place}: {fault}") from None
        fields[name] = Field(shape, required=parameter.default is parameter.empty)
    return Signature(description, Fields(fields, aliases), supplied_name)


def _read_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """The prose, and what a Google-style `Args:` section says about each parameter."""
    prose, _, rest = docstring.partition("\nArgs:\n")
    section, *after = re.split(r"\n(?=\S)", rest, maxsplit=1)
    indent = " " * (len(section) - len(section.lstrip(" ")))
    _, *parts = re.split(rf"(?m)^{indent}(\w+)(?: \(.*?\))?:", section)
    notes = {n: " ".join(note.split()) for n, note in zip(parts[::2], parts[1::2], strict=True)}
    return "\n\n".join(part.strip() for part in (prose, *after)), notes
