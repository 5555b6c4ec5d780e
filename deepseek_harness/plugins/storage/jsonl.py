"""Keeps each session as one append-only JSON Lines file: `sessions/WORKSPACE/ID.jsonl`."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from stat import S_ISREG

from ...core.errors import ConfigError, StorageError
from ...core.home import HOME, make_private, workspace_key, write_whole
from ...core.sessions import SESSIONS
from ...kernel import Context
from ...schema import Json
from .logfile import LogFile, check_format, header_line, lock, reporting, sidecar

_SESSION_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
_FOLDER = "sessions"
_ENDING = ".jsonl"

inject = (HOME,)


def apply(ctx: Context) -> None:
    ctx.provide(SESSIONS, Store(ctx.get(HOME)))


class Store:
    def __init__(self, home: str) -> None:
        self._home = home
        self._root = os.path.join(home, _FOLDER)

    def open(self, session_id: str, workspace: str) -> LogFile:
        with reporting("open a session in", self._root):
            path = self._find(session_id) or self._new_path(session_id, workspace)
            return LogFile(path, session_id, workspace)

    def latest(self, workspace: str) -> str | None:
        stamps = _stamps_in(os.path.join(self._root, workspace_key(workspace)))
        return max(stamps, key=stamps.__getitem__, default=None)

    def read(self, session_id: str) -> Iterator[bytes]:
        path = self._require(session_id)
        with reporting("read", path), open(path, "rb") as file:
            check_format(first := file.readline(), path)
            yield first
            yield from file

    def create(self, header: Json, lines: Iterable[bytes]) -> None:
        if self._find(header["id"]):
            raise ConfigError(f"There is a session {header['id']} already. Choose another id.")
        check_format(first := header_line(header), f"Session {header['id']}")
        with reporting("create a session in", self._root):
            path = self._beside_parent(header) or self._new_path(header["id"], header["workspace"])
            write_whole(path, chain([first], lines))

    def delete(self, session_id: str) -> None:
        path = self._require(session_id)
        with reporting("delete", path), open(path, "ab") as file:
            lock(file.fileno(), path, session_id)
            for each in (path, sidecar(path, "state"), sidecar(path, "holder")):
                with suppress(FileNotFoundError):
                    os.unlink(each)
            if not _stamps_in(folder := os.path.dirname(path)):  # nothing can rewind them now
                import shutil

                shutil.rmtree(os.path.join(self._home, "files", os.path.basename(folder)), True)

    def stamps(self) -> dict[str, tuple[int, int]]:
        stamps: dict[str, tuple[int, int]] = {}
        for folder in self._folders():
            stamps |= _stamps_in(folder)
        return stamps

    def _folders(self) -> list[str]:
        with reporting("list", self._root), suppress(FileNotFoundError):
            return [os.path.join(self._root, name) for name in os.listdir(self._root)]
        return []

    def _find(self, session_id: str) -> str | None:
        if not _SESSION_ID.fullmatch(session_id):
            rule = "up to 128 letters, digits, dots, dashes and underscores"
            raise ConfigError(f"A session id is {rule}, and begins with a letter or digit.")
        paths = (f"{folder}/{session_id}{_ENDING}" for folder in self._folders())
        return next(filter(os.path.isfile, paths), None)

    def _require(self, session_id: str) -> str:
        if not (path := self._find(session_id)):
            raise StorageError(f"There is no session {session_id}. See: dshpy sessions list --all")
        return path

    def _beside_parent(self, header: Json) -> str | None:
        """A fork of a log that has lost its header belongs to the same folder all the same."""
        if header["workspace"] or not (parent := header.get("parent")):
            return None
        return os.path.join(os.path.dirname(self._require(parent)), header["id"] + _ENDING)

    def _new_path(self, session_id: str, workspace: str) -> str:
        make_private(folder := os.path.join(self._root, workspace_key(workspace)))
        return os.path.join(folder, session_id + _ENDING)


def is_filed_under(home: str, workspace: str, session_id: str) -> bool:
    """All that tells a session's folder once its header is damaged."""
    folder = os.path.join(home, _FOLDER, workspace_key(workspace))
    return os.path.isfile(os.path.join(folder, session_id + _ENDING))


def _stamps_in(folder: str) -> dict[str, tuple[int, int]]:
    """A folder or a file that cannot be read hides no other."""
    stamps: dict[str, tuple[int, int]] = {}
    with suppress(OSError):
        descriptor = os.open(
            folder, os.O_RDONLY | os.O_DIRECTORY
        )  # spares each stat the whole path
        try:
            for name in os.listdir(descriptor):
                try:
                    status = os.stat(name, dir_fd=descriptor)
                except OSError:
                    continue
                if name.endswith(_ENDING) and S_ISREG(status.st_mode):
                    stamps[name[: -len(_ENDING)]] = status.st_mtime_ns, status.st_size
        finally:
            os.close(descriptor)
    return stamps
