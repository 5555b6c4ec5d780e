"""The records of a session log, and the one line of JSON that each is stored as."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from ..schema import Json, is_object
from .errors import Failure
from .secrets import Secrets

CHUNK = "assistant/chunk"
RECORD_SEPARATOR = "\x1e"
"""Stands between the provider's records inside a chunk. JSON text cannot hold it."""

_CHUNK_LINE = re.compile(rb'\{"seq":(\d{1,18}),"type":"%s"' % CHUNK.encode())
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode


class Event(NamedTuple):
    seq: int
    type: str
    time: int
    """Milliseconds since 1970."""
    data: Json

    def encode(self) -> bytes:
        return self._text().encode()

    def cleaned(self, secrets: Secrets) -> tuple["Event", bytes]:
        """The event as a reader will find it, with valid text and masked keys, and its line."""
        with suppress(UnicodeEncodeError):
            if not secrets.found_in(text := self._text()):  # nearly every event is clean already
                return Event.decode(text), text.encode()
        text = self._replace(data=secrets.clean(self.data))._text()
        return Event.decode(text), text.encode()

    @staticmethod
    def decode(line: str) -> "Event":
        """Raises ValueError for anything but a whole event."""
        try:
            record = json.loads(line)
            event = Event(record["seq"], record["type"], record["time"], record["data"])
        except (KeyError, TypeError) as fault:
            raise ValueError("not an event") from fault
        if tuple(map(type, event)) != (int, str, int, dict):
            raise ValueError("not an event")
        return event

    def _text(self) -> str:
        seq, kind, time, data = self
        return _encode({"seq": seq, "type": kind, "time": time, "data": data}) + "\n"


class Lines:
    """The events in a log's lines. Damaged lines are stepped over, and chunks are not parsed."""

    def __init__(self, lines: Iterable[bytes], number: int = 0, next_seq: int = 0) -> None:
        self.damaged: list[int] = []
        self.number = number
        """Of the line last read. The header is line 1."""
        self.next_seq = next_seq
        self._lines = lines

    def __iter__(self) -> Iterator[Event]:
        for line in self._lines:
            self.number += 1
            if (chunk := _CHUNK_LINE.match(line)) and line.endswith(b'"}}\n'):
                self.next_seq = max(self.next_seq, int(chunk[1]) + 1)
            elif line.strip() and not (self.number == 1 and header_in(line)):
                try:
                    # After a power cut, zeros may stand where the lines before this one were.
                    event = Event.decode(line.rpartition(b"\0")[2].decode())
                except (ValueError, RecursionError):
                    self.reject()
                    continue
                self.damaged += [self.number] * (0 in line)
                self.next_seq = max(self.next_seq, event.seq + 1)
                yield event

    def reject(self) -> None:
        """Count the line last read as damaged."""
        self.damaged.append(self.number)


def header_in(line: bytes) -> Json | None:
    with suppress(ValueError, RecursionError):
        if is_object(header := json.loads(line)) and header.get("type") == "session":
            return header
    return None


class Ending(NamedTuple):
    """Why a turn ended. Only "completed" is success."""

    kind: Literal["completed", "max-tokens", "blocked", "error", "aborted", "interrupted"]
    error: Failure | None = None

    def to_json(self) -> Json:
        return {"kind": self.kind, **({"error": self.error.to_json()} if self.error else {})}

    @staticmethod
    def from_json(data: Json) -> "Ending":
        return Ending(data["kind"], Failure.from_json(data["error"]) if "error" in data else None)
