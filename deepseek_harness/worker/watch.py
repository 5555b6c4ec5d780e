"""Keeps track of the guarded paths inside writable folders, at any depth, as they come and go."""

from __future__ import annotations

import os
import struct
import time
from collections import deque
from contextlib import suppress

from .family import LINUX
from .fence import GUARD, HIDE, Fence, ancestors

MAX_FOLDERS = 50_000
MAX_SECONDS = 10
_POLLED_FOLDERS = 200  # beyond these, the kernel is asked to tell us of changes
_SETTLING_NS = 50_000_000  # a folder's time may not move for a change this soon after the last
_IN_NEW_ENTRY, _IN_OVERFLOW, _IN_GONE = 0x80 | 0x100, 0x4000, 0x8000


class Watch:
    def __init__(self, fence: Fence, roots: list[str]) -> None:
        self.found: dict[str, int] = {}
        """Each guarded path that exists, with its inode."""
        self._fence = fence
        self._known: dict[str, int] = {}  # each folder, with its inode
        self._polled: dict[str, int | None] = dict.fromkeys(roots)  # with its time of change
        self._notifier: _Notifier | None = None

    def look(self) -> list[str]:
        """The guarded paths that have appeared since the last look. Shallow folders come first."""
        queue = deque(folder for folder, then in self._polled.items() if _changed(folder, then))
        queue += self._notifier.changed() if self._notifier else ()
        paths = {*self.found, *self._fence.exposed(GUARD), *self._fence.exposed(HIDE)}
        deadline = time.monotonic() + MAX_SECONDS
        while queue and time.monotonic() < deadline:
            self._list(queue.popleft(), queue, paths)
        before, self.found = self.found, {}
        for path in paths:
            with suppress(OSError):
                self.found[path] = os.lstat(path).st_ino
        return sorted(path for path, inode in self.found.items() if before.get(path) != inode)

    def _list(self, folder: str, queue: deque[str], paths: set[str]) -> None:
        fence, stems = self._fence, self._fence.stems
        try:
            self._follow(folder)
            with os.scandir(folder) as entries:
                for entry in entries:
                    name = entry.name
                    if name.partition(".")[0].lower() in stems and fence.guards_name(folder, name):
                        paths.add(entry.path)
                    elif entry.is_dir(follow_symlinks=False) and self._is_new(entry):
                        queue.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            self._polled.pop(folder, None)
            self._known.pop(folder, None)
        except OSError:
            self._polled[folder] = None  # unreadable for now

    def _is_new(self, entry: os.DirEntry[str]) -> bool:
        if self._known.get(entry.path) == entry.inode() or entry.path in self._fence.rules:
            return False
        if entry.path not in self._known and len(self._known) >= MAX_FOLDERS:
            return False
        self._known[entry.path] = entry.inode()
        return True

    def _follow(self, folder: str) -> None:
        if LINUX and folder not in self._polled and len(self._polled) >= _POLLED_FOLDERS:
            with suppress(OSError, ImportError):
                self._notifier = self._notifier or _Notifier(self._known)
                return self._notifier.add(folder)
        self._polled[folder] = _settled_time(folder)
        return None


class Folders:
    """Tells, from the few folders that hold them, whether any of many paths may be new."""

    def __init__(self, paths: list[str]) -> None:
        self._paths = paths
        self._times: dict[str, int | None] = {"/": None}

    def changed(self) -> bool:
        if not any(_changed(folder, then) for folder, then in self._times.items()):
            return False
        parents = {os.path.dirname(path) for path in self._paths}
        holders = {next(filter(os.path.isdir, ancestors(parent))) for parent in parents}
        self._times = {folder: _settled_time(folder) for folder in holders}
        return True


def _settled_time(folder: str) -> int | None:
    status = os.lstat(folder)
    return status.st_ctime_ns if settled(status) else None


def settled(status: os.stat_result) -> bool:
    """Whether any further change is sure to move its time."""
    return time.time_ns() - status.st_ctime_ns > _SETTLING_NS


def _changed(folder: str, then: int | None) -> bool:
    try:
        return os.lstat(folder).st_ctime_ns != then
    except OSError:
        return True


class _Notifier:
    """inotify, with which a look costs only as much as has changed."""

    def __init__(self, known: dict[str, int]) -> None:
        from .linux import call

        with open("/proc/sys/fs/inotify/max_user_watches") as file:
            self._room = int(file.read()) // 2  # the user's editor needs some too
        self._call = call
        self._descriptor = call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
        self._folders: dict[int, str] = {}
        self._known = known

    def add(self, folder: str) -> None:
        if len(self._folders) >= self._room:
            raise OSError("no room")
        self._folders[self._call("inotify_add_watch", self._descriptor, folder, _IN_NEW_ENTRY)] = (
            folder
        )

    def changed(self) -> list[str]:
        folders: set[str] = set()
        with suppress(BlockingIOError):
            while events := os.read(self._descriptor, 1 << 16):
                at = 0
                while at < len(events):
                    number, mask, _, length = struct.unpack_from("iIII", events, at)
                    at += 16 + length
                    if mask & _IN_OVERFLOW:
                        folders.update(self._folders.values())
                    elif folder := self._folders.get(number):
                        folders.add(folder)
                        if mask & _IN_GONE:  # another may take its name, and even its inode
                            self._known.pop(self._folders.pop(number), None)
        return sorted(folders, key=len)
