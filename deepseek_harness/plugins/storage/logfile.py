"""One session's file, open for its one writer."""

import asyncio
import fcntl
import json
import os
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from zlib import crc32

from ...core.errors import StorageError
from ...core.events import header_in
from ...core.home import for_owner, workspace_key
from ...schema import Json

FORMAT = 1


@contextmanager
def reporting(action: str, path: str) -> Generator[None]:
    try:
        yield
    except OSError as error:
        raise _fault(action, path, error) from error


def _fault(action: str, path: str, error: OSError) -> StorageError:
    cure = "Check the disk, or point DSHPY_HOME at a writable folder."
    return StorageError(f"Cannot {action} {path}: {error.strerror}. {cure}")


def sidecar(path: str, kind: str) -> str:
    """A file beside a log. None holds anything that cannot be lost."""
    return f"{path.removesuffix('.jsonl')}.{kind}~"


def header_line(fields: Json) -> bytes:
    identity = {"type": "session", "format": FORMAT, "id": "", "time": time.time_ns() // 1_000_000}
    header = {**identity, "workspace": "", "parent": None, "seedLength": 0, **fields}
    return json.dumps(header, separators=(",", ":")).encode() + b"\n"


def check_format(line: bytes, name: str) -> Json:
    """The header, which is empty if it is damaged: the events do not depend on it."""
    header = header_in(line) or {}
    if header.get("format", FORMAT) != FORMAT:
        problem = f"has format {header['format']!r}, and this version reads format {FORMAT}"
        raise StorageError(f"{name} {problem}. Upgrade deepseek-harness-python.")
    return header


def lock(descriptor: int, path: str, session_id: str) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        holder = "another process"
        with suppress(OSError), open(sidecar(path, "holder"), errors="replace") as file:
            holder = file.read(200) or holder
        cure = f"Wait for it to end, or work on a copy: dshpy sessions fork {session_id}"
        raise StorageError(f"Session {session_id} is held by {holder}. {cure}") from None


def _put(path: str, data: bytes) -> None:
    with suppress(OSError), open(path, "wb", opener=for_owner) as file:
        file.write(data)


class LogFile:
    def __init__(self, path: str, session_id: str, workspace: str) -> None:
        self.id = session_id
        self.workspace = workspace
        self.location = path
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        self._new = False
        self._closer = b""
        self._size = self._checksum = 0  # of all that has been read and written
        self._syncs: set[asyncio.Future[None]] = set()
        try:
            lock(self._descriptor, path, session_id)
            self._begin()
        except BaseException:
            os.close(self._descriptor)
            raise
        holder = f"process {os.getpid()} on {os.uname().nodename}, since {time.strftime('%F %T')}"
        _put(sidecar(path, "holder"), holder.encode(errors="replace"))

    def recall(self) -> Json | None:
        with suppress(OSError, ValueError), open(sidecar(self.location, "state"), "rb") as file:
            size, of_log, of_state = map(int, file.readline().split())
            state, self._checksum = file.read(), 0
            for at in range(0, size, 1 << 20):
                block = os.pread(self._descriptor, min(1 << 20, size - at), at)
                self._checksum = crc32(block, self._checksum)
            if (self._checksum, crc32(state)) == (of_log, of_state):
                self._size = size
                return json.loads(state)
        return None

    def lines(self, recalled: bool) -> Iterator[bytes]:
        if not recalled:
            self._size = self._checksum = 0
        with (
            reporting("read", self.location),
            open(self._descriptor, "rb", 1 << 16, closefd=False) as file,
        ):
            file.seek(self._size)
            for line in file:
                self._size, self._checksum = self._size + len(line), crc32(line, self._checksum)
                yield line

    def remember(self, state: Json) -> None:
        data = json.dumps(state, ensure_ascii=False).encode(errors="replace")
        vouchers = b"%d %d %d\n" % (self._size, self._checksum, crc32(data))
        _put(sidecar(self.location, "state"), vouchers + data)

    def write(self, line: bytes) -> None:
        # A torn line is left as it is, and closed, so that it spoils no later one. The mark keeps
        # a line that lacks only its end, and was reported as failed, from counting after all.
        rest = self._closer + line
        try:
            while rest:
                written = os.write(self._descriptor, rest)
                self._size, self._checksum = (
                    self._size + written,
                    crc32(rest[:written], self._checksum),
                )
                rest = rest[written:]
                self._closer = b" torn\n" * bool(rest)
        except OSError as error:
            raise _fault("write to", self.location, error) from error

    async def sync(self) -> None:
        flush = asyncio.get_running_loop().run_in_executor(None, self._flush)
        self._syncs.add(flush)
        flush.add_done_callback(self._syncs.discard)
        await asyncio.shield(flush)

    async def close(self) -> None:
        await asyncio.gather(*self._syncs, return_exceptions=True)
        with suppress(OSError):
            os.unlink(sidecar(self.location, "holder"))
        descriptor, self._descriptor = self._descriptor, -1
        os.close(descriptor)

    def _begin(self) -> None:
        if size := os.fstat(self._descriptor).st_size:
            self._closer = b"\n" * (os.pread(self._descriptor, 1, size - 1) != b"\n")
            first = os.pread(self._descriptor, 1 << 16, 0).partition(b"\n")[0]
            named = str(check_format(first, self.location).get("workspace", ""))
            # With the header lost, the place of the log can still confirm the caller's folder.
            filed_under = os.path.basename(os.path.dirname(self.location))
            self.workspace = named or self.workspace * (
                filed_under == workspace_key(self.workspace)
            )
        else:
            self._new = True
            self.write(header_line({"id": self.id, "workspace": self.workspace}))

    def _flush(self) -> None:
        with reporting("save", self.location):
            os.fsync(self._descriptor)
        if self._new:  # its name must last too, where the file system lets us see to that
            self._new = False
            with suppress(OSError):
                folder = os.open(os.path.dirname(self.location), os.O_RDONLY)
                try:
                    os.fsync(folder)
                finally:
                    os.close(folder)
