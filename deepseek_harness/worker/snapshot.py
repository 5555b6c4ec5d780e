"""Notes the state of every file that git does not ignore, so that a turn can be undone.

A state is a file's mode and git's own id for its content. What the repository holds under that id
need not be copied, and since the id is worked out here from the real bytes, no filter can skew it.
A folder has a state too, with FOLDER for an id.
"""

from __future__ import annotations

import json
import os
import stat
import subprocess
import time
from contextlib import suppress
from hashlib import sha1

from . import files
from .faults import Fault
from .fence import HIDE, Fence, ancestors
from .walk import walk
from .watch import settled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

UNSAVED = "0 unsaved"
"""The state of a file that is too large, hidden or unreadable."""
FOLDER = "folder"
_ABSENT = (None, None)
# Git only reads here, and must start no helper that the repository's settings name.
_GIT = ("git", "--no-pager", "-c", "core.fsmonitor=false", "-c", "protocol.allow=never")


def content_id(data: bytes) -> str:
    digest = sha1(b"blob %d\0" % len(data), usedforsecurity=False)
    digest.update(data)
    return digest.hexdigest()


def capture(path: str) -> tuple[str | None, bytes]:
    """`MODE ID TIME`, which is the state and when it last changed, and the content.

    A folder's content is the names in it, each ending in a zero byte.
    """
    state, data = _read(path)
    if state and state.endswith(FOLDER):
        data = b"".join(name + b"\0" for name in os.listdir(os.fsencode(path)))
    return state and f"{state} {os.lstat(path).st_ctime_ns}", data


def _read(path: str) -> tuple[str | None, bytes]:
    try:
        mode = os.lstat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return None, b""
    if stat.S_ISDIR(mode):
        return f"{mode:o} {FOLDER}", b""
    if not (stat.S_ISLNK(mode) or stat.S_ISREG(mode)):
        return None, b""
    data = os.fsencode(os.readlink(path)) if stat.S_ISLNK(mode) else files.read(path)[1]
    return f"{mode:o} {content_id(data)}", data


def take(
    fence: Fence | None, previous: bytes, also: list[str] | None, use_git: bool, seconds: float
) -> dict[str, Any]:
    """With `also`, report the changes since the previous table, and those paths even if unchanged.

    Without, that table only saves reading files again. A change is the state before, the state
    now, and the times that tell who made it.
    """
    deadline = time.monotonic() + seconds
    old, were_ignored, began = _load(previous)
    if also is not None and not began:  # every file would pass for new
        raise Fault("the snapshot from before them is damaged")
    tracked = _tracked() if use_git else {}
    paths, ignored = _walk(fence)
    for path in tracked.keys() - paths:  # in an ignored folder, or deleted
        paths.update(_with_folders(path))
    if also is not None:  # or a change to the ignore rules would pass for deleting or creating
        new = paths - old.keys()
        paths = (paths | old.keys()) - {
            p for p in new if were_ignored.intersection(ancestors(f"/{p}"))
        }
    table: dict[str, list[Any]] = {}
    for path in paths:
        if time.monotonic() > deadline:  # the next snapshot goes on from here
            return {"table": json.dumps([{**old, **table}, [], 0]), "complete": False}
        with suppress(OSError):
            table[path] = _entry(fence, path, old.get(path))
    table = {path: entry for path, entry in table.items() if entry[1]}
    if also is None:
        in_git = {UNSAVED.split()[1], FOLDER, *tracked.values()}
        found = {"loose": {p: s for p, (_, s) in table.items() if s.split()[1] not in in_git}}
    else:
        vanished = [path[1:] for path in were_ignored if not os.path.lexists(path[1:])]
        old = {**{path: [None, UNSAVED] for path in vanished}, **old}
        found = {"changes": _changes(old, table, set(map(os.path.relpath, also)), began)}
    return {"table": json.dumps([table, ignored, time.time_ns()]), **found}


def _changes(
    old: dict[str, list[Any]], new: dict[str, list[Any]], wanted: set[str], began: int
) -> dict[str, list[str | None]]:
    changes: dict[str, list[str | None]] = {}
    known = {FOLDER, *(state.split()[1] for _, state in old.values())}
    for path in {*old, *new}:
        then, now = old.get(path, _ABSENT)[1], new.get(path, _ABSENT)[1]
        if then != now:
            fresh = now is not None and now.split()[1] not in known
            changes[path] = [then, now, *map(str, _times(path, began, fresh))]
        elif path in wanted:
            changes[path] = [then, now]
    return changes


def _times(path: str, began: int, fresh: bool) -> list[int]:
    """When the path got its state, and if no file had that content before, when it was written.

    The second gives away a file that was moved here from a place of which there is no copy.
    """
    chain: list[os.stat_result] = []
    for each in _with_folders(path):
        with suppress(OSError):
            chain.append(os.lstat(each))
    nearest = chain[0] if chain else os.lstat(".")  # a deletion shows in the folder above
    changed = nearest.st_ctime_ns
    if changed < began:  # it came with a folder that was moved
        changed = max(status.st_ctime_ns for status in (nearest, *chain))
    return [changed, nearest.st_mtime_ns] if fresh else [changed]


def _with_folders(path: str) -> list[str]:
    return [above[1:] for above in ancestors(f"/{path}") if above != "/"]


def _load(table: bytes) -> tuple[dict[str, list[Any]], set[str], int]:
    try:
        entries, ignored, taken = json.loads(table)
    except ValueError:
        return {}, set(), 0
    return entries, set(ignored), taken


def _entry(fence: Fence | None, path: str, known: list[Any] | None) -> list[Any]:
    """A signature, by which an unchanged file need not be read again, and the state."""
    status = os.lstat(path)
    signature = f"{status.st_size} {status.st_ctime_ns} {status.st_mtime_ns} {status.st_ino}"
    if known and known[0] == signature:
        return known
    try:
        if fence and not stat.S_ISLNK(status.st_mode):
            fence.require_readable(path)
        state = _read(path)[0]
    except (Fault, PermissionError):
        state = UNSAVED
    return [signature if settled(status) else None, state]


def _walk(fence: Fence | None) -> tuple[set[str], list[str]]:
    """The files, links and folders, and with a leading slash the places that git ignores."""
    hidden, cut = set(fence.having(HIDE) if fence else ()), len(os.getcwd().rstrip("/"))
    ignored: list[str] = []
    paths: set[str] = set()

    def skipped(folder: str, name: str) -> bool:  # it is asked about folders too
        if (path := folder + name) not in hidden:
            paths.add(path[cut + 1 :])
        return path in hidden

    list(walk(".", None, skipped, [], ignored))
    return paths, [path[cut:] for path in ignored]


def _tracked() -> dict[str, str]:
    rows = (row.split(None, 3) for row in _git("ls-files", "--stage", "-z").split(b"\0") if row)
    return {os.fsdecode(path): content.decode() for _, content, _, path in rows}


def from_git(ids: list[str], room: int) -> tuple[list[int], bytes]:
    """The contents of as many as fit, with their sizes. A missing one is empty."""
    sizes: list[int] = []
    pieces: list[bytes] = []
    with _start("cat-file", "--batch") as git:
        assert git.stdin and git.stdout
        for content in ids:
            git.stdin.write(content.encode() + b"\n")
            git.stdin.flush()
            found = git.stdout.readline().split()
            pieces.append(git.stdout.read(int(found[2]) + 1)[:-1] if len(found) == 3 else b"")
            sizes.append(len(pieces[-1]))
            if (room := room - sizes[-1]) < 0:
                break
    return sizes, b"".join(pieces)


def _start(*arguments: str) -> subprocess.Popen[bytes]:
    pipe, environment = subprocess.PIPE, {**os.environ, "GIT_NO_LAZY_FETCH": "1"}
    return subprocess.Popen(
        [*_GIT, *arguments], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment
    )


def _git(*arguments: str) -> bytes:
    """Without git, or if it fails, every file counts as one that must be copied."""
    try:
        return _start(*arguments).communicate()[0]
    except OSError:
        return b""


def restore(path: str, state: str | None, expected: str | None, data: bytes) -> None:
    """Give a path this state, if it still has the expected one."""
    if os.path.realpath(folder := os.path.dirname(path)) != folder or _read(path)[0] != expected:
        raise Fault(f"{path} has changed since the preview.", "changed")
    mode, present = (int(each.split()[0], 8) if each else 0 for each in (state, expected))
    if stat.S_ISDIR(present) and not stat.S_ISDIR(mode):
        os.rmdir(path)
    elif stat.S_ISLNK(present) or (present and stat.S_IFMT(present) != stat.S_IFMT(mode)):
        os.unlink(path)
    if stat.S_ISLNK(mode):
        os.makedirs(folder, exist_ok=True)
        os.symlink(data, path)
    elif stat.S_ISDIR(mode):
        os.makedirs(path, 0o700, exist_ok=True)
        os.chmod(path, stat.S_IMODE(mode))
    elif state:
        if os.path.lexists(path):
            os.chmod(path, stat.S_IMODE(os.lstat(path).st_mode) | 0o600)
        files.write(path, files.read(path)[0] if os.path.lexists(path) else None, data)
        os.chmod(path, mode & 0o777)
