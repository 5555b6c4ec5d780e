"""Puts guarded files back after a command, where the kernel cannot keep the command from them."""

from __future__ import annotations

import os
import shutil
import stat
from contextlib import suppress

from .faults import Fault
from .fence import ancestors

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    State = tuple[int, int, bytes]  # mode, number of hard links, content or a link's target

MAX_FILES, MAX_BYTES = 2000, 16 << 20
# The parts of a repository that decide what git runs.
_GIT_PARTS = ("hooks", "config", "config.worktree", "commondir", "info/attributes")


class TooMuch(Fault):
    pass


class Snapshot:
    def __init__(self, guarded: Iterable[str]) -> None:
        self._tops = [top for path in guarded for top in _parts(path)]
        self._saved: dict[str, State] = {}
        room = MAX_BYTES
        for path in self._walk():
            state = self._saved[path] = _state(path)
            room -= len(state[2])
            if room < 0 or len(self._saved) > MAX_FILES:
                raise TooMuch(f"{os.path.dirname(path)} holds too much to restore after a command.")

    def restore(self, keep_in: str) -> tuple[list[str], list[str]]:
        """Returns the paths that were put back, and the repositories that are gone for good.

        The change may have been the user's own, so what is displaced is copied to `keep_in`.
        """
        gone = [path for path, whole in self._tops if not whole and not os.path.lexists(path)]
        changed = [path for path in list(self._walk()) if path not in self._saved]
        for path in changed:
            _keep(path, keep_in)
        for path in changed:
            _remove(path)
        for path, state in self._saved.items():  # folders come before what is in them
            if not (set(gone).intersection(ancestors(path)) or _is_as(path, state)):
                changed.append(path)
                _keep(path, keep_in)
                _put_back(path, state)
        return changed, gone

    def _walk(self) -> Iterator[str]:
        unvisited = self._tops[::-1]
        while unvisited:
            path, whole = unvisited.pop()
            if os.path.lexists(path):
                yield path
                if whole and not os.path.islink(path) and os.path.isdir(path):
                    with suppress(OSError):
                        unvisited += ((os.path.join(path, name), True) for name in os.listdir(path))


def _parts(path: str) -> Iterator[tuple[str, bool]]:
    """Each path to save, and whether that includes all inside it."""
    if not os.path.isfile(f"{path}/HEAD") or os.path.islink(path):
        yield path, True
        return
    yield path, False
    yield from ((f"{path}/{part}", True) for part in _GIT_PARTS)
    for group in ("modules", "worktrees"):
        for folder, inner, files in os.walk(f"{path}/{group}"):
            if "HEAD" in files:
                inner.clear()
                yield from _parts(folder)


def _state(path: str) -> State:
    status = os.lstat(path)
    if stat.S_ISLNK(status.st_mode):
        return status.st_mode, 0, os.fsencode(os.readlink(path))
    if not stat.S_ISREG(status.st_mode):
        return status.st_mode, 0, b""
    with open(path, "rb") as file:
        return status.st_mode, status.st_nlink, file.read(MAX_BYTES + 1)


def _is_as(path: str, state: State) -> bool:
    try:
        return _state(path) == state
    except OSError:
        return False


def _keep(path: str, folder: str) -> None:
    if os.path.isfile(path) and not os.path.islink(path):
        with suppress(OSError):
            os.makedirs(folder, exist_ok=True)
            shutil.copyfile(path, os.path.join(folder, path.replace("/", "_")[-200:]))


def _remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)


def _put_back(path: str, state: State) -> None:
    mode, _, content = state
    if not (stat.S_ISDIR(mode) and os.path.isdir(path) and not os.path.islink(path)):
        _remove(path)
        os.makedirs(path if stat.S_ISDIR(mode) else os.path.dirname(path), exist_ok=True)
    if stat.S_ISLNK(mode):
        return os.symlink(content, path)
    if stat.S_ISREG(mode):
        with open(path, "xb") as file:
            file.write(content)
    return os.chmod(path, stat.S_IMODE(mode))
