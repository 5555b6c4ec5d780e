"""Writes to a terminal, or to whatever stands in for one. Other people's text stays text."""

import os
import re
import sys
import unicodedata
from contextlib import suppress
from typing import TextIO

# Control characters but tab and line feed, and the marks that reorder text.
_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
BOLD, DIM, RED, GREEN, YELLOW = "1", "2", "31", "32", "33"


def harmless(text: str) -> str:
    """Spell out whatever could move the cursor or command the terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def fit(text: str, columns: int, *, keep_end: bool = False) -> str:
    """The text as one harmless line of at most this width."""
    line = harmless(" ".join(text.split()))
    if line.isascii() and len(line) < columns:
        return line
    order = -1 if keep_end else 1
    characters, used = line[::order], 0
    for count, character in enumerate(characters):
        used += 2 if unicodedata.east_asian_width(character) in "WF" else 1
        if used >= columns:
            return f"{characters[:count]}…"[::order]
    return line


class Screen:
    """Lines that stay, and below them, on a terminal only, one status line that changes."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.live = stream.isatty() and os.environ.get("TERM") != "dumb"
        self._coloured = self.live and not os.environ.get("NO_COLOR")

    @property
    def columns(self) -> int:
        with suppress(OSError):
            if self.live:
                return os.get_terminal_size(self._stream.fileno()).columns or 80
        return 200

    def line(self, text: str, style: str = "") -> None:
        self._write(f"{self._styled(harmless(text), style)}\n")

    def prompt(self, text: str) -> None:
        self._write(self._styled(text, BOLD))

    def status(self, text: str) -> None:
        if self.live:
            self._write(self._styled(fit(text, self.columns - 1), DIM))

    def _styled(self, text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if style and text and self._coloured else text

    def _write(self, text: str) -> None:
        with suppress(OSError):  # progress that nobody can see is no reason to stop
            self._stream.write(f"\r\x1b[K{text}" if self.live else text)
            self._stream.flush()


def confirm(question: str) -> bool:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
