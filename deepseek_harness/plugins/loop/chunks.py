"""Logs a provider's raw records, in order, as compressed batches."""

import asyncio
import zlib
from binascii import b2a_base64
from collections.abc import Sequence
from contextlib import suppress

from ...core.errors import StorageError
from ...core.events import CHUNK, RECORD_SEPARATOR
from ...core.secrets import Secrets
from ...core.sessions import Session

INTERVAL_SECONDS = 0.25


class ChunkLog:
    def __init__(self, session: Session, secrets: Secrets) -> None:
        self._session = session
        self._secrets = secrets
        self._records: list[str] = []
        self._timer: asyncio.TimerHandle | None = None

    def add(self, records: Sequence[str]) -> None:
        self._records += records
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(INTERVAL_SECONDS, self._on_time)

    def flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        if self._records:
            # Masked here, since the log cannot see into what is compressed.
            text = self._secrets.mask(RECORD_SEPARATOR.join(self._records))
            batch = {"count": len(self._records), "records": _pack(text)}
            self._session.append_in_step(CHUNK, batch)
            self._records = []

    def _on_time(self) -> None:
        with suppress(StorageError):  # the records stay, and the last flush reports the fault
            self.flush()


def _pack(text: str) -> str:
    # A record repeats the one before it, so a small window does as well, and is quicker to set up.
    packer = zlib.compressobj(level=1, wbits=12, memLevel=5)
    packed = packer.compress(text.encode(errors="replace")) + packer.flush()
    return b2a_base64(packed, newline=False).decode()
