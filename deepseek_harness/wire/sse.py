"""Server-sent events, as the HTML standard parses them. The caller owns the socket."""

import codecs

from .http import ProtocolError

ServerEvent = tuple[str, str]
"""An event's name and data. A plain tuple, because a reply holds tens of thousands."""


class EventTooLarge(ProtocolError):
    pass


class SSEParser:
    """Bytes in, events out.

    Beyond the standard, a field named `error` is an event of that name, which is how older
    builds of llama.cpp report a failure.
    """

    def __init__(self, *, max_event_size: int = 32 << 20) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._max_size = max_event_size
        self._unfinished: list[str] = []
        self._unfinished_size = 0
        self._droppable = "\ufeff"  # a mark at the very start; later, the LF of a split CRLF

    def feed(self, chunk: bytes) -> list[ServerEvent]:
        """The events that this chunk completes. It may end anywhere, even inside a character."""
        if not (text := self._normalise(self._decoder.decode(chunk))):
            return []
        held = self._unfinished
        held.append(text)
        self._unfinished_size += len(text)
        blocks: list[str] = []
        if "\n\n" in text or (len(held) > 1 and held[-2][-1] == text[0] == "\n"):
            *blocks, rest = "".join(held).split("\n\n")
            self._unfinished, self._unfinished_size = [rest] if rest else [], len(rest)
        if self._unfinished_size > self._max_size:
            raise EventTooLarge(f"one event is longer than {self._max_size} characters")
        return _events(blocks)

    def close(self) -> list[ServerEvent]:
        """The last event, if it lacks its blank line. Only the caller can tell if it is whole."""
        rest, self._unfinished = "".join(self._unfinished), []
        return _events([rest])

    def _normalise(self, text: str) -> str:
        if not text:
            return text
        text, self._droppable = text.removeprefix(self._droppable), "\n" * text.endswith("\r")
        return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _events(blocks: list[str]) -> list[ServerEvent]:
    events: list[ServerEvent] = []
    for block in blocks:
        if block.startswith("data: ") and "\n" not in block:  # nearly every block
            events.append(("message", block[6:]))
            continue
        name, data = "", list[str]()
        for line in block.split("\n"):
            field, _, value = line.partition(":")
            if field in ("data", "error"):
                data.append(value.removeprefix(" "))
            if field in ("event", "error"):
                name = "error" if field == "error" else value.removeprefix(" ")
        if data:
            events.append((name or "message", "\n".join(data)))
    return events
