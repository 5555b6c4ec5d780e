"""Splits a shell command into the simple commands that it would run.

It knows a subset of bash, and refuses the rest: a rule must never be matched against a guess.
"""

import re
from typing import NamedTuple

_MAX_DEPTH = 20
_KEYWORDS = frozenset(("if then elif else fi while until do done { } ! time").split())
_UNSUPPORTED = frozenset(("case esac function coproc select alias").split())
_BLANK = re.compile(r"(?:[ \t]|\\\n)*(?:#[^\n]*)?")
_SEPARATOR = re.compile(r"&&|\|\||\|&|[;|\n]|&(?!>)")
_REDIRECTION = re.compile(r"\d*(<<<|<<-?|&>>?|>>|>\||[<>]&|<>|[<>](?!\())")
_PLAIN = re.compile(r"""[^\s;&|<>()'"\\$`]+|[^\S \t\n]""")
_IN_QUOTES = re.compile(r"""[^"\\$`]+|\\([$`"\\\n])|\\""")
_EXPANDS = re.compile(r"[*?]|\[.*\]|\{.*(,|\.\.).*\}")
_PARAMETER = re.compile(r"\$(?:[A-Za-z_]\w*|[-\d@*#?$!]|\{#?\w+(?:[-:#%/^,+=?][^}$`'\"\\@]*)?\})")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=")


class Unparsable(ValueError):
    pass


class Word(NamedTuple):
    text: str
    """Without its quotes."""
    dynamic: bool = False
    """Only the shell knows what it becomes."""


class Part(NamedTuple):
    words: list[Word]
    decorated: bool
    """It sets variables or redirects into a file, so its words do not say all that it does."""


def split(command: str, depth: int = 0) -> list[Part]:
    """Raises Unparsable."""
    reader = _Reader(command, depth)
    reader.read_list(closed=False)
    return reader.parts


class _Reader:
    def __init__(self, text: str, depth: int) -> None:
        self.parts: list[Part] = []
        self._text, self._at, self._depth = text, 0, depth
        self._documents: list[tuple[str, bool, bool]] = []  # delimiter, expands, strips tabs

    def read_list(self, closed: bool) -> None:
        """Commands up to the end, or with `closed` up to a closing parenthesis."""
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise Unparsable("it is nested too deeply")
        while True:
            self._read_simple()
            if separator := self._take(_SEPARATOR):
                self._read_documents(separator[0] == "\n")
            elif self._skip("("):
                self._read_nested()
            elif self._skip(")") if closed else self._at == len(self._text):
                self._depth -= 1
                return
            else:
                raise Unparsable("its parentheses do not match")

    def _read_nested(self) -> None:
        if self._text.startswith(("(", ")"), self._at):
            raise Unparsable("it holds arithmetic or a function")
        self.read_list(closed=True)

    def _read_simple(self) -> None:
        words: list[Word] = []
        decorated = False
        while self._take(_BLANK):
            start = self._at
            if redirection := self._take(_REDIRECTION):
                decorated |= self._read_target(redirection[1])
            elif (word := self._read_word()) is None:
                break
            elif not words and _ASSIGNMENT.match(self._text, start):
                decorated = True
            elif words or self._text[start : self._at] not in _KEYWORDS:
                words.append(word)
        if words and (words[0].dynamic or words[0].text in _UNSUPPORTED):
            raise Unparsable("the name of a command is not plain")
        if words and words[0].text == "for":  # its head only sets a variable
            words, decorated = [], True
        if words or decorated:
            self.parts.append(Part(words, decorated))

    def _read_target(self, operator: str) -> bool:
        """Whether this redirection may change a file, or reach out."""
        self._take(_BLANK)
        start = self._at
        if (target := self._read_word()) is None:
            raise Unparsable("a redirection has no target")
        if operator in ("<<", "<<-"):
            quoted = self._text[start : self._at] != target.text
            self._documents.append((target.text, not quoted, operator == "<<-"))
        if operator.startswith("<<"):
            return False
        if operator == "<":
            return target.dynamic or (
                target.text.startswith("/dev/") and target.text != "/dev/null"
            )
        duplicates = operator.endswith("&") and (target.text.isdigit() or target.text == "-")
        return not duplicates and target.text != "/dev/null"

    def _read_documents(self, at_line_start: bool) -> None:
        while at_line_start and self._documents:
            delimiter, expands, strips = self._documents.pop(0)
            closing = re.compile(rf"(?m)^{chr(9) + '*' if strips else ''}{re.escape(delimiter)}$")
            end = closing.search(self._text, self._at)
            body = self._text[self._at : end.start() if end else None]
            if expands and re.search(r"\$[([{]|`|\\\n", body):
                raise Unparsable("a here-document holds an expansion")
            self._at = min(end.end() + 1, len(self._text)) if end else len(self._text)

    def _read_word(self) -> Word | None:
        start, pieces, bare = self._at, list[Word](), ""
        while piece := self._read_piece():
            pieces.append(piece[0])
            bare += piece[0].text if piece[1] else "x"
        if self._at == start:
            return None
        dynamic = any(piece.dynamic for piece in pieces) or bool(_EXPANDS.search(bare[:1000]))
        return Word("".join(piece.text for piece in pieces), dynamic or len(bare) > 1000)

    def _read_piece(self) -> tuple[Word, bool] | None:
        """A piece of a word, and whether it is unquoted."""
        if plain := self._take(_PLAIN):
            return Word(plain[0]), True
        if self._skip("'"):
            return Word(self._read_until("'")), False
        if self._skip('"'):
            return self._read_quoted(), False
        if self._skip("\\"):
            escaped = self._text[self._at : self._at + 1]
            self._at += len(escaped)
            return Word(escaped.strip("\n") if escaped else "\\"), False
        if self._text.startswith(("$'", '$"'), self._at):
            raise Unparsable("it holds $'...'")
        if self._skip("<(") or self._skip(">("):
            self._read_nested()
            return Word("", True), False
        return (expansion, False) if (expansion := self._read_expansion()) else None

    def _read_quoted(self) -> Word:
        pieces: list[Word] = []
        while not self._skip('"'):
            if plain := self._take(_IN_QUOTES):
                pieces.append(Word(plain[1].strip("\n") if plain[1] else plain[0]))
            elif expansion := self._read_expansion():
                pieces.append(expansion)
            else:
                raise Unparsable("a quote is not closed")
        return Word("".join(piece.text for piece in pieces), any(p.dynamic for p in pieces))

    def _read_expansion(self) -> Word | None:
        if self._skip("$("):
            self._read_nested()
        elif self._skip("`"):
            if "\\" in (inner := self._read_until("`")):
                raise Unparsable("it holds an escape inside backquotes")
            self.parts += split(inner, self._depth)
        elif self._text.startswith(("${", "$["), self._at) and not _PARAMETER.match(
            self._text, self._at
        ):
            raise Unparsable("it holds a complex expansion")
        elif not self._take(_PARAMETER):
            return Word("$") if self._skip("$") else None
        return Word("", True)

    def _read_until(self, closing: str) -> str:
        if (end := self._text.find(closing, self._at)) < 0:
            raise Unparsable("a quote is not closed")
        text, self._at = self._text[self._at : end], end + 1
        return text

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found

    def _skip(self, text: str) -> bool:
        if found := self._text.startswith(text, self._at):
            self._at += len(text)
        return found
