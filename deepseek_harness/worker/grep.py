"""Matches a regular expression against the lines of one file."""

from __future__ import annotations

import os
import re

from .faults import Fault
from .literals import required_literals
from .text import SNIFF_BYTES, Encoding, shown
from .wildcards import without_posix_classes

TYPE_CHECKING = False
if TYPE_CHECKING:
    import io
    from collections.abc import Iterator

_BLOCK = 1 << 18
_MAX_LINE = 1 << 24  # a longer line is searched in pieces
_SHOWN_CHARACTERS = 400


class Matcher:
    def __init__(self, pattern: str, ignore_case: bool, context: int, encoding: str) -> None:
        try:
            self._regex = re.compile(without_posix_classes(pattern), re.I if ignore_case else 0)
        except re.error as error:
            advice = "Use Python's syntax, and put a backslash before ( [ { + * ? to find them."
            raise Fault(f"The pattern is not a regular expression: {error}. {advice}") from None
        self._context = context
        self._encoding = encoding
        self._folded = bool(self._regex.flags & re.I)
        self._literals = required_literals(self._regex)
        try:
            self._needles = [literal.encode(encoding) for literal in self._literals]
        except UnicodeEncodeError:
            self._needles = []
        if "\ufffd" in pattern or (self._folded and encoding != "utf-8"):
            self._needles = []  # the text can then hold what the bytes do not
        self._overlap = max(map(len, self._needles), default=0)

    def search(self, path: str) -> Iterator[tuple[int, bool, str]]:
        """Number, whether it matches, and text, for each match and the context around it."""
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            if self._may_match(descriptor):
                with open(descriptor, "rb", closefd=False) as file:
                    form = Encoding(os.pread(descriptor, SNIFF_BYTES, 0), self._encoding)
                    with form.reader(file) as reader:
                        yield from self._lines(reader)
        finally:
            os.close(descriptor)

    def _may_match(self, descriptor: int) -> bool:
        block = os.read(descriptor, _BLOCK)
        form = Encoding(block, self._encoding)
        if form.binary or form.wide or not self._needles:
            return not form.binary
        while True:
            haystack = block.lower() if self._folded else block
            for needle in self._needles:
                if needle in haystack:
                    return True
            if len(block) < _BLOCK or not (more := os.read(descriptor, _BLOCK)):
                return False
            block = block[-self._overlap :] + more

    def _lines(self, reader: io.TextIOWrapper) -> Iterator[tuple[int, bool, str]]:
        reach = self._context
        before: list[str] = []  # the end of the block before, for context
        first, given, hits = 1, 0, list[int]()
        while block := shown(reader.read(_BLOCK) + reader.readline(_MAX_LINE)):
            lines = block.removesuffix("\n").split("\n")
            hits = hits[-1:] + [first + index for index in self._matching(block, lines)]
            window, base, matching = before + lines, first - len(before), set(hits)
            for hit in hits:
                end = min(hit + reach + 1, base + len(window))
                for given in range(max(hit - reach, given + 1, base), end):  # noqa: B020
                    yield given, given in matching, self._excerpt(window[given - base])
            before = window[-reach:] if reach else []
            first += len(lines) - (not block.endswith("\n"))

    def _matching(self, block: str, lines: list[str]) -> list[int]:
        search = self._regex.search
        if not self._literals:
            return [index for index, line in enumerate(lines) if search(line)]
        plain = block.lower().split("\n") if self._folded else lines
        likely = {n for text in self._literals for n, line in enumerate(plain) if text in line}
        return [index for index in sorted(likely) if search(lines[index])]

    def _excerpt(self, line: str) -> str:
        if len(line) <= _SHOWN_CHARACTERS:
            return line
        match = self._regex.search(line)
        start = max(0, match.start() - _SHOWN_CHARACTERS // 4) if match else 0
        end = start + _SHOWN_CHARACTERS
        return "…" * (start > 0) + line[start:end] + "…" * (end < len(line))
