"""The records of a session log, and the one line of JSON that each is stored as."""

import json
import re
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
        return encode_line(self._asdict())

    def encode_clean(self, secrets: Secrets) -> bytes:
        """The line with valid text and masked keys. Nearly every event needs no cleaning."""
        try:
            line = self.encode()
            if not secrets.found_in(line.decode()):
                return line
        except UnicodeEncodeError:
            pass
        return self._replace(data=secrets.clean(self.data)).encode()

    @staticmethod
    def decode(line: bytes) -> "Event":
        """Raises ValueError for anything but a whole event."""
        match json.loads(line.decode()):
            case {"seq": int(seq), "type": str(kind), "time": int(time), "data": data}:
                if is_object(data):
                    return Event(seq, kind, time, data)
            case _:
                pass
        raise ValueError("not an event")


def encode_line(record: Json) -> bytes:
    return f"{_encode(record)}\n".encode()


def chunk_seq(line: bytes) -> int | None:
    """The number of a chunk event, found without parsing it. None for any other line."""
    match = _CHUNK_LINE.match(line)
    return int(match[1]) if match else None


class Ending(NamedTuple):
    """Why a turn ended. Only "completed" is success."""

    kind: Literal["completed", "max-tokens", "blocked", "error", "aborted", "interrupted"]
    error: Failure | None = None

    def to_json(self) -> Json:
        return {"kind": self.kind, **({"error": self.error.to_json()} if self.error else {})}

    @staticmethod
    def from_json(data: Json) -> "Ending":
        return Ending(data["kind"], Failure.from_json(data["error"]) if "error" in data else None)
