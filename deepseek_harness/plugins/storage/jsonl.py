"""Keeps each session as one append-only JSON Lines file: `sessions/WORKSPACE/ID.jsonl`."""

import asyncio
import fcntl
import json
import os
import re
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress

from ...core.errors import ConfigError, StorageError
from ...core.home import HOME, make_private, workspace_key
from ...core.sessions import SESSIONS
from ...kernel import Context

FORMAT = 1
_SESSION_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")

inject = (HOME,)


def apply(ctx: Context) -> None:
    ctx.provide(SESSIONS, Store(os.path.join(ctx.get(HOME), "sessions")))


@contextmanager
def _reporting(action: str, path: str) -> Generator[None]:
    try:
        yield
    except OSError as error:
        cure = "Check the disk, or point DSHPY_HOME at a writable folder."
        raise StorageError(f"Cannot {action} {path}: {error.strerror}. {cure}") from error


class Store:
    def __init__(self, root: str) -> None:
        self._root = root

    def open(self, session_id: str, workspace: str) -> "LogFile":
        if not _SESSION_ID.fullmatch(session_id):
            rule = "up to 128 letters, digits, dots, dashes and underscores"
            raise ConfigError(f"A session id is {rule}, and begins with a letter or digit.")
        folder, name = self._folder(workspace), f"{session_id}.jsonl"
        with _reporting("open a session in", self._root):
            make_private(folder)
            folders = [folder, *(os.path.join(self._root, f) for f in os.listdir(self._root))]
            paths = [os.path.join(each, name) for each in folders]
            return LogFile(next(filter(os.path.exists, paths), paths[0]), session_id, workspace)

    def latest(self, workspace: str) -> str | None:
        folder = self._folder(workspace)
        with _reporting("list", folder), suppress(FileNotFoundError), os.scandir(folder) as entries:
            logs = [(e.stat().st_mtime_ns, e.name) for e in entries if e.name.endswith(".jsonl")]
            return max(logs)[1].removesuffix(".jsonl") if logs else None

    def _folder(self, workspace: str) -> str:
        return os.path.join(self._root, workspace_key(workspace))


class LogFile:
    def __init__(self, path: str, session_id: str, workspace: str) -> None:
        self.id = session_id
        self.workspace = workspace
        self.location = path
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        self._torn = self._new = False
        self._syncs: set[asyncio.Future[None]] = set()
        try:
            self._lock()
            self._begin()
        except BaseException:
            os.close(self._descriptor)
            raise

    def lines(self) -> Iterator[bytes]:
        with _reporting("read", self.location), open(self._descriptor, "rb", closefd=False) as file:
            file.seek(0)
            file.readline()
            yield from file

    def write(self, line: bytes) -> None:
        # A torn line is left as it is, and closed, so that it spoils no later one.
        rest = b"\n" + line if self._torn else line
        with _reporting("write to", self.location):
            while rest:
                written = os.write(self._descriptor, rest)
                rest = rest[written:]
                self._torn = bool(rest)

    async def sync(self) -> None:
        flush = asyncio.get_running_loop().run_in_executor(None, self._flush)
        self._syncs.add(flush)
        flush.add_done_callback(self._syncs.discard)
        await asyncio.shield(flush)

    async def close(self) -> None:
        await asyncio.gather(*self._syncs, return_exceptions=True)
        descriptor, self._descriptor = self._descriptor, -1
        os.close(descriptor)

    def _lock(self) -> None:
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            cure = "Wait for it to end, or start a new session."
            raise StorageError(f"Session {self.id} is open in another process. {cure}") from None

    def _begin(self) -> None:
        if size := os.fstat(self._descriptor).st_size:
            self._torn = os.pread(self._descriptor, 1, size - 1) != b"\n"
            self._read_header(os.pread(self._descriptor, 1 << 16, 0).partition(b"\n")[0])
            return
        self._new = True
        identity = {"type": "session", "format": FORMAT, "id": self.id}
        origin = {"workspace": self.workspace, "parent": None, "seedLength": 0}
        header = {**identity, "time": time.time_ns() // 1_000_000, **origin}
        self.write(json.dumps(header, separators=(",", ":")).encode() + b"\n")

    def _read_header(self, line: bytes) -> None:
        with suppress(ValueError):  # the events do not depend on a header that is damaged
            match json.loads(line):
                case {"format": int(version)} if version > FORMAT:
                    problem = f"has format {version}, and this version reads up to {FORMAT}"
                    raise StorageError(
                        f"{self.location} {problem}. Upgrade deepseek-harness-python."
                    )
                case {"workspace": str(workspace)}:
                    self.workspace = workspace
                case _:
                    pass

    def _flush(self) -> None:
        with _reporting("save", self.location):
            os.fsync(self._descriptor)
        if self._new:  # its name must last too, where the file system lets us see to that
            self._new = False
            with suppress(OSError):
                folder = os.open(os.path.dirname(self.location), os.O_RDONLY)
                try:
                    os.fsync(folder)
                finally:
                    os.close(folder)
