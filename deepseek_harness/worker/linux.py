"""The system calls that Python does not wrap."""

from __future__ import annotations

import ctypes
import os
import struct
from contextlib import suppress

_libc = ctypes.CDLL(None, use_errno=True)

_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_CAPBSET_DROP = 1, 4, 24
_PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 36, 38
_CAPABILITY_VERSION_3 = 0x20080522
FILE_CAPABILITIES = 1 << 0 | 1 << 1 | 1 << 3  # CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_FOWNER


def call(name: str, *arguments: int | bytes | str | None) -> int:
    """Call a function of the C library. Raises OSError."""
    converted = [
        ctypes.c_long(each)
        if isinstance(each, int)
        else each
        if each is None
        else os.fsencode(each)
        for each in arguments
    ]
    if (result := getattr(_libc, name)(*converted)) < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")
    return result


def address(data: bytes) -> int:
    """Of the bytes themselves, for as long as the caller keeps them."""
    return ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value or 0


def adopt_orphans() -> None:
    """Become the parent of any descendant that loses its own, so that none gets out of sight."""
    call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def signal_when_parent_dies(number: int) -> None:
    call("prctl", _PR_SET_PDEATHSIG, number, 0, 0, 0)


def drop_privileges(keep: int, pass_on: int) -> None:
    """For good: the programs that we run get only `pass_on`, and none can trace us."""
    for capability in range(64):
        if not pass_on >> capability & 1:
            with suppress(OSError):  # one that does not exist, or we never had the right
                call("prctl", _PR_CAPBSET_DROP, capability, 0, 0, 0)
    header = struct.pack("Ii", _CAPABILITY_VERSION_3, 0)
    try:
        call("capset", header, struct.pack("6I", keep, keep, 0, 0, 0, 0))
    except PermissionError:  # we do not have those to keep
        call("capset", header, bytes(24))
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    call("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)
