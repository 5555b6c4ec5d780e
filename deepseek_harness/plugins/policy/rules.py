"""Rules such as `bash(git commit *)`, `read(.env)` or `bash(npm install *) with network`."""

import glob
import os
import re
import shlex
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, NamedTuple

from ...core.permissions import FULL_ACCESS, NAMED_RIGHTS, Rights
from ...worker.fence import ancestors
from ...worker.wildcards import Wildcards, expand_braces

if TYPE_CHECKING:
    from .shell import Part, Word

_RULE = re.compile(r"([\w*-]+)(?:\((.+)\))?(?:\s+with\s+([^()]+))?")
_FILE_TOOLS = {"read": "read", "grep": "read", "glob": "read", "write": "write", "edit": "write"}
EXAMPLE = "bash(git commit *), write(docs/**) or bash(npm install *) with network"


class Rule(NamedTuple):
    text: str
    tool: str
    pattern: str | None
    words: tuple[str, ...]
    """Of a pattern for commands."""
    rights: Rights

    @staticmethod
    def parse(text: str) -> "Rule":
        """Raises ValueError."""
        if not (found := _RULE.fullmatch(text := text.strip())):
            raise ValueError(f"{text!r} is not a rule. Rules look like {EXAMPLE}")
        tool, pattern = found[1].lower(), found[2] and found[2].strip()
        rights = [os.path.expanduser(r.strip()) for r in found[3].split(",")] if found[3] else []
        if unknown := [right for right in rights if right not in NAMED_RIGHTS and right[:1] != "/"]:
            known = f"{', '.join(NAMED_RIGHTS)} or an absolute path"
            raise ValueError(f"in {text!r}, {unknown[0]!r} is not a right. A right is {known}")
        if pattern is not None and (not pattern or tool not in ("bash", *_FILE_TOOLS)):
            raise ValueError(f"in {text!r}: only bash and the file tools take a pattern")
        try:
            words = (
                shlex.split(re.sub(r":\*$", " *", pattern)) if pattern and tool == "bash" else ()
            )
        except ValueError:
            raise ValueError(f"in {text!r}, a quote is not closed") from None
        return Rule(text, tool, pattern, tuple(words), frozenset(rights))

    def is_about(self, tool: str, kind: str) -> bool:
        """A rule with a pattern is about an action, whichever tool does it."""
        if kind == "command" and self.tool == "bash":
            return True
        if self.pattern:
            return _FILE_TOOLS.get(self.tool) == kind
        return fnmatchcase(tool.lower(), self.tool)

    def grants(self, right: str) -> bool:
        within = set(ancestors(right)) if right.startswith("/") else {right}
        return bool(self.rights & {FULL_ACCESS, *within})

    def allows(self, part: "Part") -> bool:
        """Strictly: these words and no others. A last `*` stands for any further arguments."""
        if not self.words or self.words == ("*",):
            return True
        open_ended = self.words[-1] == "*"
        patterns = self.words[:-1] if open_ended else self.words
        words = part.words[: len(patterns)] if open_ended else part.words
        if part.decorated or len(words) != len(patterns):
            return False
        pairs = zip(words, patterns, strict=True)
        return all(not word.dynamic and fnmatchcase(word.text, pattern) for word, pattern in pairs)

    def catches(self, words: Sequence["Word"], *, possibly: bool) -> bool:
        """Loosely, for deny and ask: the pattern's words in order, with others in between.

        With `possibly`, a word that only the shell knows may be any of them, or several.
        """
        patterns = [pattern for pattern in self.words if pattern != "*"]
        for place, word in enumerate(words):
            is_value = place > 1 and words[place - 1].text.startswith("-")
            if not patterns or (
                word.dynamic and possibly and not (is_value and self._is_subcommand(patterns))
            ):
                return True
            if fnmatchcase(word.text, patterns[0] if place else os.path.basename(patterns[0])):
                del patterns[0]
            elif not place or (self._is_subcommand(patterns) and _is_operand(words, place)):
                return False
        return not patterns

    def _is_subcommand(self, left: list[str]) -> bool:
        """So that a rule on `git push` passes over `git stash push`."""
        return len(left) == sum(w != "*" for w in self.words) - 1 and self.words[1].isalpha()

    def path_patterns(self, workspace: str) -> list[str]:
        """A name at any depth, or an absolute pattern."""
        pattern = os.path.expanduser(self.pattern or "*")
        if "/" in pattern.rstrip("/"):
            pattern = os.path.normpath(os.path.join(glob.escape(workspace), pattern))
        return expand_braces(pattern.rstrip("/") or "/**")

    def covers(self, path: str, workspace: str, *, anywhere: bool) -> bool:
        """The path or a folder above it. A bare name counts outside the workspace if `anywhere`."""
        patterns = self.path_patterns(workspace)
        paths = list(ancestors(path))[:-1]
        if self.pattern and "/" not in patterns[0]:
            inside = [each for each in paths if each.startswith(f"{workspace}/")]
            paths = inside or (paths if anywhere else [])
        wildcards = Wildcards(patterns)
        return any(
            wildcards.match(f"{f}/", name) for f, _, name in (p.rpartition("/") for p in paths)
        )


def _is_operand(words: Sequence["Word"], place: int) -> bool:
    """Neither an option nor what may be an option's value."""
    return not any(word.text.startswith("-") for word in words[max(place - 1, 1) : place + 1])
