"""Finds other processes' sockets in the file system, for kernels that cannot refuse them all."""

from __future__ import annotations

import os
import stat
from contextlib import suppress


class HostSockets:
    """Make it before leaving the host's network, whose list it then goes on reading."""

    def __init__(self) -> None:
        self._table = open("/proc/net/unix", "rb", buffering=0)  # noqa: SIM115
        # One that a container was handed belongs to another network, and is not in the list.
        self._handed = _sockets_below("/run", 3)
        self._real: dict[str, str] = {}

    def paths(self) -> list[str]:
        self._table.seek(0)
        rows = (line.split(None, 7) for line in self._table.readall().splitlines() if b" /" in line)
        named = {os.fsdecode(row[7]) for row in rows if len(row) == 8}
        self._real = {name: self._real.get(name) or os.path.realpath(name) for name in named}
        return [path for path in {*self._real.values(), *self._handed} if _is_socket(path)]


def _is_socket(path: str) -> bool:
    try:
        return stat.S_ISSOCK(os.lstat(path).st_mode)
    except OSError:
        return False


def _sockets_below(folder: str, depth: int) -> list[str]:
    found: list[str] = []
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                found += _sockets_below(entry.path, depth - 1) if depth > 1 else ()
            elif not entry.is_file(follow_symlinks=False) and _is_socket(entry.path):
                found.append(entry.path)
    return found
