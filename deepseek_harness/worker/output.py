"""Keeps the head and tail of long output in memory, and the whole in a bounded temporary folder."""

from __future__ import annotations

import os
import stat
from binascii import crc32
from contextlib import suppress

from .faults import Fault

TYPE_CHECKING = False
if TYPE_CHECKING:
    import io

MAX_SPILL_BYTES = 64 << 20
MAX_FOLDER_BYTES = 256 << 20
_MIN_FILE_COST = 1 << 20  # bounds the number of files, too


class Scratch:
    """A workspace's private temporary folder."""

    def __init__(self, workspace: str) -> None:
        self.path = os.path.join(_private_folder(), f"{crc32(os.fsencode(workspace)):08x}")
        os.makedirs(self.path, 0o700, exist_ok=True)

    def create(self, *, named: bool = True) -> tuple[str, io.BufferedRandom]:
        """A new file. The oldest ones make room for it."""
        folder, name = os.path.join(self.path, "dshpy-output"), f"{os.urandom(4).hex()}.txt"
        os.makedirs(folder, exist_ok=True)
        # Confined commands can write here, and must not steer an unconfined worker by a link.
        inside = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            _prune(inside)
            descriptor = os.open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=inside)
            if not named:
                os.unlink(name, dir_fd=inside)
        finally:
            os.close(inside)
        return os.path.join(folder, name), open(descriptor, "r+b")


def _private_folder() -> str:
    """The same one each time, unless another user has taken its name."""
    names = f"dshpy-{os.getuid()}", f"dshpy-{os.getuid()}-{os.urandom(6).hex()}"
    for base in filter(None, (os.environ.get("TMPDIR"), "/tmp", "/var/tmp")):
        for path in (os.path.join(os.path.realpath(base), name) for name in names):
            with suppress(OSError):
                with suppress(FileExistsError):
                    os.mkdir(path, 0o700)
                status = os.lstat(path)
                if (
                    status.st_uid == os.getuid()
                    and status.st_mode & ~0o7000 == stat.S_IFDIR | 0o700
                ):
                    return path
    raise Fault("There is no temporary space. Set TMPDIR to a writable folder.")


def _prune(folder: int) -> None:
    room = MAX_FOLDER_BYTES - MAX_SPILL_BYTES
    with suppress(OSError):  # another worker may be pruning too
        files = [(os.lstat(name, dir_fd=folder), name) for name in os.listdir(folder)]
        for status, name in sorted(files, key=lambda file: -file[0].st_mtime):
            room -= max(status.st_size, _MIN_FILE_COST)
            if room < 0:
                os.unlink(name, dir_fd=folder)


class Capture:
    def __init__(self, scratch: Scratch, room: int) -> None:
        self._room = room
        self._head_room = room * 3 // 10
        self._tail_room = room - self._head_room - 300  # for the note between them
        self._scratch = scratch
        self._head = self._tail = b""
        self._size = 0
        self._file: io.BufferedRandom | None = None
        self._whereabouts = ""

    def add(self, data: bytes) -> None:
        if self._size + len(data) > self._room:
            self._spill(data)
        self._size += len(data)
        self._head += data[: self._room - len(self._head)]
        self._tail = (self._tail + data)[-self._tail_room :]

    def finish(self) -> str:
        head = self._head.decode(errors="replace").encode()  # replacing can make it longer
        if max(self._size, len(head)) <= self._room:
            return head.decode()
        self._spill(b"")
        self._close()
        head = head[: self._head_room]
        tail = self._tail.decode(errors="replace").encode()[-self._tail_room :]
        # Cut between lines where that costs little.
        head = head[: head.rfind(b"\n", -len(head) // 10) + 1 or None]
        tail = tail[tail.find(b"\n", 0, len(tail) // 20) + 1 :]
        note = f"[The middle of {self._size:,} bytes is left out. {self._whereabouts}]"
        return "\n".join((head.decode(errors="ignore"), note, tail.decode(errors="ignore")))

    def _spill(self, data: bytes) -> None:
        try:
            if not self._whereabouts:
                self._path, self._file = self._scratch.create()
                self._whereabouts = f"All of it is in {self._path}"
                self._file.write(self._head)
            if self._file:
                self._file.write(data[: MAX_SPILL_BYTES - self._size])
                self._file.flush()
                if self._size + len(data) > MAX_SPILL_BYTES:
                    self._whereabouts = f"The first {MAX_SPILL_BYTES >> 20} MB are in {self._path}"
                    self._close()
        except OSError as error:
            self._whereabouts = f"It could not be saved: {error}"
            self._close()

    def _close(self) -> None:
        file, self._file = self._file, None
        if file:
            with suppress(OSError):
                file.close()
