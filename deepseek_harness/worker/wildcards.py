"""Wildcard patterns for paths, as .gitignore files and the glob tool write them."""

from __future__ import annotations

import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

_TOKEN = re.compile(r"(?<=/)\*\*+/|\*+|\\.|\[[!^]?\]?(?:\[:\w+:\]|\\.|[^]\\])*\]|.", re.S)
_SPECIAL = re.compile(r"[*?[\\]")
_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "ascii": r"\x00-\x7f",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\s",
    "upper": "A-Z",
    "word": r"\w",
    "xdigit": "0-9A-Fa-f",
}


def without_posix_classes(pattern: str) -> str:
    """Python's `re` would read [[:digit:]] as something else, in silence."""
    return re.sub(r"\[:(\w+):\](?=.*\])", lambda found: _CLASSES.get(found[1], found[0]), pattern)


def expand_braces(pattern: str) -> list[str]:
    """`*.{c,h}` gives `*.c` and `*.h`."""
    if not (group := re.search(r"(?<!\\)\{([^{}]+)\}", pattern)):
        return [pattern]
    before, after = pattern[: group.start()], pattern[group.end() :]
    return [each for word in group[1].split(",") for each in expand_braces(before + word + after)]


def is_literal(pattern: str) -> bool:
    return not _SPECIAL.search(pattern)


def _translate(token: str) -> str:
    if token.startswith("**") and token.endswith("/"):
        return "(?:.*/)?"
    if token[0] == "*":
        return "[^/]*"
    if token == "?":
        return "[^/]"
    if token[0] == "[" and len(token) > 2:
        inside = without_posix_classes(token)[1:]
        source = "(?!/)[" + ("^" + inside[1:] if inside[0] == "!" else inside)
        try:
            return re.compile(source).pattern
        except re.error:
            return "(?!)"  # such as [z-a]: it matches nothing, and spoils no other pattern
    return re.escape(token[-1])


def _regex(patterns: list[str]) -> re.Pattern[str] | None:
    sources: list[str] = []
    for pattern in patterns:
        inside = pattern.endswith("/**")
        tokens: list[str] = _TOKEN.findall(pattern[:-2] if inside else pattern)
        sources.append("".join(map(_translate, tokens)) + ".+" * inside)
    return re.compile("|".join(sources), re.S) if sources else None


class Wildcards:
    """A pattern with a slash matches the whole relative path; any other, the name at any depth."""

    def __init__(self, patterns: Iterable[str]) -> None:
        # Most patterns are `name` or `*.ext`, which need no regular expression.
        self._names: set[str] = set()
        suffixes: list[str] = []
        for_names: list[str] = []
        for_paths: list[str] = []
        for pattern in patterns:
            if pattern.startswith("**/") and "/" not in pattern[3:]:
                pattern = pattern[3:]
            if "/" in pattern:
                for_paths.append(pattern)
            elif is_literal(pattern):
                self._names.add(pattern)
            elif pattern[0] == "*" and is_literal(pattern[1:]):
                suffixes.append(pattern[1:])
            else:
                for_names.append(pattern)
        self._suffixes = tuple(suffixes)
        self._for_names = _regex(for_names)
        self._for_paths = _regex([path if path[0] == "/" else f"/{path}" for path in for_paths])

    def match(self, folder: str, name: str) -> bool:
        """`folder` is relative, and begins and ends with a slash."""
        return bool(
            name in self._names
            or name.endswith(self._suffixes)
            or (self._for_names and self._for_names.fullmatch(name))
            or (self._for_paths and self._for_paths.fullmatch(folder + name))
        )
