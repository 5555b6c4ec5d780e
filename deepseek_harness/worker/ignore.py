"""The rules of .gitignore files."""

from __future__ import annotations

import re
from itertools import groupby

from .faults import Fault
from .fence import has_git
from .files import open_regular
from .text import plain_text
from .wildcards import Wildcards

_MAX_FILE_BYTES = 1 << 20


class Rules:
    """Neighbouring lines of one file that all ignore, or all take back (`!`)."""

    def __init__(self, base: str, ignores: bool, patterns: list[str]) -> None:
        self.cut = len(base) - 1
        self.ignores = ignores
        self.files = Wildcards(pattern for pattern in patterns if not pattern.endswith("/"))
        self.folders = Wildcards(filter(None, (pattern.rstrip("/") for pattern in patterns)))


def rules_in(folder: str, inherited: list[Rules]) -> list[Rules]:
    """The rules that hold in `folder` (absolute, with a final slash), the strongest first."""
    if has_git(folder):  # another repository starts afresh
        inherited = _read(folder, ".git/info/exclude")
    return _read(folder, ".gitignore") + inherited


def is_ignored(rules: list[Rules], folder: str, name: str, is_folder: bool) -> bool:
    for each in rules:
        if (each.folders if is_folder else each.files).match(folder[each.cut :], name):
            return each.ignores
    return False


def _read(folder: str, name: str) -> list[Rules]:
    try:
        with open_regular(folder + name) as file:
            text = plain_text(file.read(_MAX_FILE_BYTES))
    except (OSError, Fault):
        return []
    lines = [re.sub(r"(?<!\\) +$", "", line) for line in text.split("\n")]
    patterns = [line for line in reversed(lines) if line.strip("!") and not line.startswith("#")]
    return [
        Rules(folder, not negated, [pattern[negated:] for pattern in group])
        for negated, group in groupby(patterns, lambda pattern: pattern.startswith("!"))
    ]
