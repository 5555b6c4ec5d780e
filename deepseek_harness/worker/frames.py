"""The messages between harness and worker: two lengths, a JSON object, and raw bytes."""

from __future__ import annotations

import json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_FRAME_BYTES = 128 << 20


def encode(message: dict[str, Any], payload: bytes = b"") -> bytes:
    body = json.dumps(message).encode()
    return b"".join((len(body).to_bytes(4, "big"), len(payload).to_bytes(4, "big"), body, payload))


class Decoder:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[tuple[Any, bytes]]:
        """The messages that `data` completes. Raises ValueError for what is not a frame."""
        buffer = self._buffer
        buffer += data
        messages: list[tuple[Any, bytes]] = []
        while len(buffer) >= 8:
            middle = 8 + int.from_bytes(buffer[:4], "big")
            end = middle + int.from_bytes(buffer[4:8], "big")
            if end > MAX_FRAME_BYTES:
                raise ValueError("the frame is too large")
            if len(buffer) < end:
                break
            messages.append((json.loads(buffer[8:middle]), bytes(buffer[middle:end])))
            del buffer[:end]
        return messages
