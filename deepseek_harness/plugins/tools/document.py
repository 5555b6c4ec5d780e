"""Changes part of a file's text, and leaves every other byte as it was."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from functools import cache, cached_property
from heapq import nlargest

from ...core.errors import ToolError
from ...worker.text import Encoding, shown, with_lf

_UNKNOWN = "\ufffd"
_LINE = re.compile(r"([^\r\n]*)(\r\n?|\n|\Z)")
_UNDECODED = re.compile("[\udc80-\udcff\ufffd]")
_BEYOND_ASCII = "[\udc80-\udcff]", "[^\0-\x7f\udc80-\udcff]"  # undecoded, and decoded
_NEAREST_LINES = 15
_COMPARED_LINES = 100


class Document:
    def __init__(self, data: bytes, encoding: str) -> None:
        self._data = data
        self._form = Encoding(data, encoding)
        self._raw = self._form.decode(data)
        self.text = with_lf(shown(self._raw))
        """As `read` shows it. Positions count in this."""

    def find(self, old: str) -> list[int]:
        """Where `old` begins, without overlaps."""
        starts: list[int] = []
        at = self.text.find(old)
        while at >= 0:
            starts.append(at)
            at = self.text.find(old, at + len(old))
        return starts

    def line_of(self, position: int) -> int:
        return self.text.count("\n", 0, position) + 1

    def replace(self, starts: Sequence[int], length: int, new: str) -> bytes:
        """The file's bytes, with `new` for the `length` characters at each start."""
        self._refuse_mixing(new)
        raw = self._raw
        crlfs = [end.start() - n for n, end in enumerate(re.finditer("\r\n", raw))]

        @cache
        def respell(old: str, line_end: str) -> bytes:
            return self._encode(_respell(old, new, line_end))

        pieces: list[bytes] = []
        character = copied = 0
        byte = len(self._form.mark)
        for position in starts:
            start = position + bisect_left(crlfs, position)
            end = position + length + bisect_left(crlfs, position + length)
            byte += len(self._encode(raw[character:start]))
            line_end = self._line_end_at(start) if "\n" in new else ""
            pieces += self._data[copied:byte], respell(raw[start:end], line_end)
            copied = byte = byte + len(self._encode(raw[start:end]))
            character = end
        return b"".join([*pieces, self._data[copied:]])

    def rewrite(self, content: str) -> bytes:
        """New content in the file's encoding, and with its line ends unless it brings its own."""
        content = content.removeprefix("\ufeff") if self._form.mark else content
        if "\r" in content:
            self._refuse_mixing(content)
            return self._form.mark + self._encode(content)
        return self.replace([0], len(self.text), content)

    def diff(self, data: bytes) -> str:
        """From this document to the one that `data` holds, as a unified diff without file names."""
        from difflib import unified_diff

        before, after = self.text.split("\n"), Document(data, self._form.codec).text.split("\n")
        return "\n".join(list(unified_diff(before, after, lineterm=""))[2:])

    def nearest(self, old: str) -> tuple[int, list[str]]:
        """The lines that are most like `old`, and the number of the first. None may be."""
        lines = self.text.split("\n")
        bare = [line.strip()[:200] for line in lines]
        wanted = [line.strip()[:200] for line in old.strip("\n").split("\n")]
        places = {line: n for n, line in reversed(list(enumerate(wanted))) if line}
        votes = Counter[int]()
        for number, line in enumerate(bare):
            if line in places:
                votes[number - places[line]] += len(line)
        if places and not votes:
            from difflib import get_close_matches

            anchor = max(places, key=len)
            pieces = [anchor[at : at + 3] for at in range(0, len(anchor), len(anchor) // 8 + 1)]
            likely = nlargest(
                _COMPARED_LINES, bare, lambda line: sum(map(line.__contains__, pieces))
            )
            close = get_close_matches(anchor, likely, 1, 0.4)  # too slow for every line
            votes.update(bare.index(line) - places[anchor] for line in close)
        if not votes:
            return 0, []
        start = max(votes.most_common(1)[0][0], 0)
        pairs = enumerate(zip(lines[start:], old.strip("\n").split("\n"), strict=False))
        agreeing = next((n for n, (ours, theirs) in pairs if ours != theirs), 0)
        first = max(start + max(agreeing - _NEAREST_LINES // 2, -1), 0)  # show where they part
        count = min(len(wanted) + 2, _NEAREST_LINES)
        return first + 1, [line[:500] for line in lines[first : first + count]]

    def _refuse_mixing(self, new: str) -> None:
        """A file that mostly fails to decode is in another encoding than new text would be."""
        if shown(self._raw) != self._raw and not "".join(set(new) - set(self.text)).isascii():
            undecoded, decoded = (len(re.findall(kind, self._raw)) for kind in _BEYOND_ASCII)
            if undecoded > decoded:
                problem = f"This file is not {self._form.codec}, so that text would corrupt it"
                raise ToolError(f"{problem}. Keep to ASCII, or have the user set world.encoding.")

    def _line_end_at(self, position: int) -> str:
        """That of this line, or else the file's usual one. A stray CR sets no style."""
        end = self._raw.find("\n", position, position + 1000)
        if end < 0:
            return self._usual_line_end
        return "\r\n" if self._raw[end - 1 : end] == "\r" else "\n"

    @cached_property
    def _usual_line_end(self) -> str:
        if not (count := self._raw.count("\n")):
            return "\r" if "\r" in self._raw else "\n"
        return "\r\n" if 2 * self._raw.count("\r\n") > count else "\n"

    def _encode(self, text: str) -> bytes:
        try:
            return text.encode(self._form.codec, self._form.errors)
        except UnicodeEncodeError as error:
            problem = f"{text[error.start]!r} does not exist in the encoding {self._form.codec}"
            raise ToolError(f"{problem}. Nothing was changed.") from None


def _respell(before: str, after: str, line_end: str) -> str:
    """`after`, with the line ends and undecodable bytes of `before`, which the model never saw."""
    unused = defaultdict[str, deque[tuple[str, str]]](deque)
    for text, end in _LINE.findall(before):
        unused[shown(text)].append((text, end))
    lines = after.split("\n")
    kept = {n: unused[line].popleft() for n, line in enumerate(lines) if unused.get(line)}
    changed = [n for n, line in enumerate(lines) if n not in kept and _UNKNOWN in line]
    if changed and shown(before) != before:
        hidden = _UNDECODED.findall("".join(text for each in unused.values() for text, _ in each))
        if len(hidden) != sum(lines[n].count(_UNKNOWN) for n in changed):
            problem = f"Each {_UNKNOWN} stands for a byte that is not text, and would be lost"
            raise ToolError(f"{problem}. Make smaller edits that leave them out.")
        for n in changed:
            lines[n] = re.sub(_UNKNOWN, lambda _: hidden.pop(0), lines[n])
    *whole, last = (kept.get(n, (line, "")) for n, line in enumerate(lines))
    return "".join(text + (end or line_end) for text, end in whole) + last[0]
