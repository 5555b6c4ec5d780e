"""Landlock: rules on files, signals and sockets that any process may put on itself."""

from __future__ import annotations

import os
import stat
import struct
from contextlib import suppress

from .fence import HIDE, WRITE, Fence, ancestors
from .linux import call

# The versions of the interface that brought each ability.
RENAMES, TRUNCATION, SCOPES, SOCKET_PATHS = 2, 3, 6, 9

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on every architecture
_WRITE_FILE, _READ_FILE, _REFER, _TRUNCATE, _RESOLVE_UNIX = (1 << n for n in (1, 2, 13, 14, 16))
_MAKE_AND_REMOVE = sum(1 << n for n in range(4, 13))
_FOR_FILES = _WRITE_FILE | _READ_FILE | _TRUNCATE
_SCOPE_SOCKETS_AND_SIGNALS = 3


def version() -> int:
    try:
        return call("syscall", _CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def restrict(fence: Fence, abi: int, *, hide: bool) -> None:
    """Allow writes only where the fence does. With `hide`, also keep what it hides unreadable."""
    changes = _WRITE_FILE | _MAKE_AND_REMOVE
    changes |= _REFER * (abi >= RENAMES) | _TRUNCATE * (abi >= TRUNCATION)
    # No rule grants _RESOLVE_UNIX, which leaves only the sockets that our own processes made.
    handled = changes | _READ_FILE * hide | _RESOLVE_UNIX * (abi >= SOCKET_PATHS)
    settings = struct.pack("QQQ", handled, 0, _SCOPE_SOCKETS_AND_SIGNALS * (abi >= SCOPES))
    ruleset = call("syscall", _CREATE_RULESET, settings, len(settings), 0)
    try:
        for path in fence.having(WRITE):
            _allow(ruleset, path, changes)
        for path in _readable(fence) if hide else ():
            _allow(ruleset, path, _READ_FILE)
        call("syscall", _RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def _allow(ruleset: int, path: str, rights: int) -> None:
    with suppress(OSError):  # what cannot be opened stays denied
        descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        try:
            rights &= -1 if stat.S_ISDIR(os.fstat(descriptor).st_mode) else _FOR_FILES
            call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, descriptor), 0)
        finally:
            os.close(descriptor)


def _readable(fence: Fence) -> set[str]:
    """Rules can only grant, so hiding a path means granting all its neighbours, level by level."""
    on_the_way = {
        above for path in {*fence.having(HIDE)} - fence.unenforced for above in ancestors(path)
    }
    paths = set(fence.rules)
    for folder in on_the_way:
        with suppress(OSError):
            paths.update(os.path.join(folder, name) for name in os.listdir(folder))
    return {path for path in paths - on_the_way if not fence.hides(path)}
