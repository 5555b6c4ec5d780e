"""Finds the plugins whose part of a request changed, which costs the server its cache."""

from collections.abc import Mapping
from zlib import crc32

from ...core.llm import LIMIT_FIELDS, Header
from ...schema import Json, is_array, is_object


def prefix_of(header: Header) -> Header:
    """Without the output limit, which no cache minds."""
    return header._replace(
        options={k: v for k, v in header.options.items() if k not in LIMIT_FIELDS}
    )


def fingerprints(parts: Mapping[str, tuple[str, object]]) -> Json:
    """For each part, given as its plugin and its value: the plugin and a checksum."""
    return {name: [plugin, crc32(ascii(value).encode())] for name, (plugin, value) in parts.items()}


def blame(before: object, now: Json) -> list[str]:
    """A listener's fingerprint is of the whole request, so it counts only if nothing else does."""
    known = before if is_object(before) else {}
    changed = {
        name: str(part[0])
        for name in {*known, *now}
        if known.get(name) != now.get(name)
        and is_array(part := now.get(name) or known[name])
        and part
    }
    own = [plugin for name, plugin in changed.items() if not name.startswith("change by ")]
    arrivals = [changed[name] for name in changed if (name in known) != (name in now)]
    return own + arrivals or list(changed.values())
