"""Finds plain text that every match of a regular expression must hold.

Looking for that is many times faster than matching, and rules out most files.
"""

from __future__ import annotations

import re
import sys
from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_MAX_ALTERNATIVES = 32


def required_literals(regex: re.Pattern[str]) -> list[str]:
    """Each match holds at least one of these. Empty if nothing is certain."""
    parser = import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")
    return _best(parser.parse(regex.pattern, regex.flags), bool(regex.flags & re.I))


def _best(items: Any, folded: bool) -> list[str]:
    choices = (each for each in _choices(items, folded) if 0 < len(each) <= _MAX_ALTERNATIVES)
    best = max(choices, key=lambda each: (min(map(len, each)), -len(each)), default=[""])
    return best if all(best) else []


def _choices(items: Any, folded: bool) -> Iterator[list[str]]:
    run = ""
    for operation, value in items:
        kind = str(operation)
        if kind == "LITERAL" and not (folded and _has_odd_case(chr(value))):
            run += chr(value).lower() if folded else chr(value)
            continue
        yield [run]
        run = ""
        if kind == "SUBPATTERN" and not value[1] & re.I:
            yield _best(value[3], folded)
        elif kind.endswith("_REPEAT") and value[0] > 0:
            yield _best(value[2], folded)
        elif kind == "BRANCH":
            branches = [_best(branch, folded) for branch in value[1]]
            yield [literal for branch in branches for literal in branch] if all(branches) else []
    yield [run]


def _has_odd_case(character: str) -> bool:
    """Bytes fold their case in ASCII only."""
    return not character.isascii() and character.lower() != character.upper()
