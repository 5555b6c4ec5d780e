"""Reading and writing regular files."""

from __future__ import annotations

import errno
import os
import stat
from binascii import crc32
from contextlib import suppress

from .faults import Fault
from .text import SNIFF_BYTES, Encoding, shown

TYPE_CHECKING = False
if TYPE_CHECKING:
    import io
    from collections.abc import Iterator
    from typing import Any

MAX_FILE_BYTES = 64 << 20
"""For editing. `read_lines` takes a file of any size."""
MAX_LINE_CHARACTERS = 2000
CUT = f"[line cut after {MAX_LINE_CHARACTERS} characters]"
_BLOCK = 1 << 16


def open_regular(path: str) -> io.BufferedReader:
    """Anything but a regular file is refused unopened: a pipe or a device could block for ever."""
    mode = os.stat(path).st_mode
    if stat.S_ISDIR(mode):
        raise Fault(f"{path} is a folder. List its files with glob.")
    if not stat.S_ISREG(mode):
        raise Fault(f"{path} is not a regular file, but a pipe, a socket or a device.")
    return open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb")


def _stamp_of(data: bytes) -> str:
    # By content: timestamps miss quick changes, and move when nothing has changed.
    return f"{len(data)}-{crc32(data):08x}"


def _stamp(file: io.BufferedReader) -> str:
    status = os.fstat(file.fileno())
    if status.st_size > MAX_FILE_BYTES:
        return f"{status.st_size}-at-{status.st_mtime_ns}"
    return _stamp_of(file.read(status.st_size + 1))


def read(path: str) -> tuple[str, bytes]:
    with open_regular(path) as file:
        size = os.fstat(file.fileno()).st_size
        if size > MAX_FILE_BYTES:
            limit = f"the limit of {MAX_FILE_BYTES >> 20} MB"
            raise Fault(f"{path} is over {limit}. Change it with a command.", "too_large")
        data = file.read(size + 1)
    return _stamp_of(data), data


def read_lines(
    path: str, real: str, offset: int, limit: int, encoding: str, room: int
) -> dict[str, Any]:
    with open_regular(path) as file:
        size = os.fstat(file.fileno()).st_size
        form = Encoding(file.peek(SNIFF_BYTES), encoding)
        if form.binary:
            raise Fault(
                f"{path} is a binary file of {size:,} bytes. Inspect it with a command.", "binary"
            )
        version = {"path": real, "stamp": _stamp(file)}  # first, so that a later change shows
        window: list[str] = []
        total: int | None = 0
        with form.reader(file) as reader:
            for lines in _batches(reader):
                start = max(offset - 1 - total, 0)
                total += len(lines)
                for line in lines[start : start + limit - len(window)] if room >= 0 else ():
                    line = (
                        line
                        if len(line) <= MAX_LINE_CHARACTERS
                        else line[:MAX_LINE_CHARACTERS] + CUT
                    )
                    room -= len(line.encode()) + 8  # for its number
                    if room >= 0 or not window:
                        window.append(line)
                if size > MAX_FILE_BYTES and total >= offset + len(window):
                    total = None  # counting the rest would take long
                    break
    more = total is None or total >= offset + len(window)
    text = "".join([f"{line}\n" for line in window])
    return {"version": version, "text": text, "total": total, "more": more}


def _batches(reader: io.TextIOWrapper) -> Iterator[list[str]]:
    """The file's lines, many at a time. Only the start of a very long one is kept."""
    while block := reader.read(_BLOCK):
        block += "" if block.endswith("\n") else reader.readline(_BLOCK)
        yield shown(block).removesuffix("\n").split("\n")
        while block and not block.endswith("\n"):
            block = reader.readline(_BLOCK)


def write(path: str, stamp: str | None, data: bytes) -> dict[str, str]:
    """Replace the file if it still has `stamp`. With no stamp, create it."""
    if not os.path.basename(path):
        raise Fault(f"{path!r} names a folder. Give the name of a file.")
    real = os.path.realpath(path)  # a link stays a link, and its target changes
    if stamp is None:
        if os.path.lexists(real):
            raise Fault(f"{path} exists. Read it first.", "changed")
        os.makedirs(os.path.dirname(real), exist_ok=True)
        _replace(real, data, None)
    else:
        with open_regular(real) as file:
            if _stamp(file) != stamp:
                raise Fault(f"{path} has changed since it was read. Read it again.", "changed")
            status = os.fstat(file.fileno())
        os.close(os.open(real, os.O_WRONLY))  # a rename would get round a read-only mode
        if status.st_nlink > 1 or not _replace(real, data, status):
            _overwrite(real, data)
    return {"path": real, "stamp": _stamp_of(data)}


def _replace(path: str, data: bytes, like: os.stat_result | None) -> bool:
    """Swap in a new file in one step. False if it could not be given the old one's identity."""
    temporary = os.path.join(os.path.dirname(path), f".dshpy-{os.urandom(6).hex()}.tmp")
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(temporary, flags, 0o600 if like else 0o666), "wb") as file:
            file.write(data)
            file.flush()
            if like:
                _copy_identity(path, like, file.fileno())
            os.fsync(file.fileno())
        os.replace(temporary, path)
    except OSError as error:
        with suppress(OSError):
            os.unlink(temporary)
        if like and error.errno in _NOT_REPLACEABLE:
            return False
        raise OSError(error.errno, error.strerror, path) from None
    return True


# Another owner, a folder that is not writable, or a file that is a mount point.
_NOT_REPLACEABLE = (errno.EPERM, errno.EACCES, errno.EINVAL, errno.EBUSY, errno.EROFS)


def _copy_identity(path: str, like: os.stat_result, descriptor: int) -> None:
    new = os.fstat(descriptor)
    if (new.st_uid, new.st_gid) != (like.st_uid, like.st_gid):
        os.fchown(descriptor, like.st_uid, like.st_gid)
    os.fchmod(descriptor, stat.S_IMODE(like.st_mode))
    names: list[str] = []
    with suppress(OSError, AttributeError):  # not every system has them
        names = os.listxattr(path)
    for name in names:
        os.setxattr(descriptor, name, os.getxattr(path, name))


def _overwrite(path: str, data: bytes) -> None:
    """Write in place, which keeps hard links and ownership, and put the old bytes back on error."""
    with open(path, "r+b", buffering=0) as file:
        before = file.readall()
        try:
            _fill(file.fileno(), data)
        except OSError:
            _fill(file.fileno(), before)
            raise


def _fill(descriptor: int, data: bytes) -> None:
    done = 0
    while done < len(data):
        done += os.pwrite(descriptor, memoryview(data)[done:], done)
    os.ftruncate(descriptor, done)
    os.fsync(descriptor)
