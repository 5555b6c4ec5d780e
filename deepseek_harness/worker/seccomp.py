"""A filter on system calls, for what neither namespaces nor Landlock cover."""

from __future__ import annotations

import errno
import os
import struct

from .linux import address, call

ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
UNIX, INTERNET = (1,), (2, 10, 16)  # address families: AF_UNIX; AF_INET, AF_INET6, AF_NETLINK

NUMBERS: dict[str, tuple[int, int | None]] = {  # on each of ARCHITECTURES
    "socket": (41, 198),
    "socketpair": (53, 199),
    "io_uring_setup": (425, 425),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "truncate": (76, 45),
    "open": (2, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "shmat": (30, 196),
    "shmctl": (31, 195),
    "semop": (65, 193),
    "semtimedop": (220, 192),
    "semctl": (66, 191),
    "msgsnd": (69, 189),
    "msgrcv": (70, 188),
    "msgctl": (71, 187),
}
_KEYRING = ("add_key", "request_key", "keyctl")
_SYSTEM_V = ("shmat", "shmctl", "semop", "semtimedop", "semctl", "msgsnd", "msgrcv", "msgctl")

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_ALLOW, _FAIL, _KILL = 0x7FFF0000, 0x50000, 0x80000000
_X32 = 0x40000000
_STREAM, _SEQPACKET = 1, 5
_PR_SET_SECCOMP, _MODE_FILTER = 22, 2


def _op(code: int, value: int, then_skip: int = 0, else_skip: int = 0) -> bytes:
    return struct.pack("<HBBI", code, then_skip, else_skip, value)


def _fail(number: int = errno.EPERM) -> list[bytes]:
    return [_op(_RETURN, _FAIL | number)]


def _only_if(argument: int, mask: int, values: tuple[int, ...]) -> list[bytes]:
    tests = [_op(_IF_EQUAL, value, len(values) - n) for n, value in enumerate(values)]
    return [_op(_LOAD, 16 + 8 * argument), _op(_AND, mask), *tests, *_fail(), _op(_RETURN, _ALLOW)]


def program(machine: str, families: tuple[int, ...], *, ipc: bool, truncation: bool) -> bytes:
    """`ipc` and `truncation` allow those, where another layer keeps them inside."""
    rules = {name: _fail() for name in (*_KEYRING, *_SYSTEM_V * (not ipc))}
    rules["io_uring_setup"] = _fail(errno.ENOSYS)  # its operations would pass by this filter
    rules["socket"] = _only_if(0, 0xFFFFFFFF, families)
    if UNIX[0] not in families:  # one of a datagram pair can still send to any path
        rules["socketpair"] = _only_if(1, 0xF, (_STREAM, _SEQPACKET))
    if not truncation:  # opening for reading with O_TRUNC empties a file too
        mask, harmless = os.O_ACCMODE | os.O_TRUNC, (0, 1, 2, 1 | os.O_TRUNC, 2 | os.O_TRUNC)
        rules["open"], rules["openat"] = _only_if(1, mask, harmless), _only_if(2, mask, harmless)
        rules["truncate"], rules["openat2"] = _fail(), _fail(errno.ENOSYS)
    code = [_op(_LOAD, 4), _op(_IF_EQUAL, ARCHITECTURES[machine], 1), _op(_RETURN, _KILL)]
    code += [_op(_LOAD, 0), _op(_IF_AT_LEAST, _X32, 0, 1), *_fail(errno.ENOSYS)]
    for name, verdict in rules.items():
        if (number := NUMBERS[name][list(ARCHITECTURES).index(machine)]) is not None:
            code += [_op(_IF_EQUAL, number, 0, len(verdict)), *verdict]
    return b"".join([*code, _op(_RETURN, _ALLOW)])


def install(families: tuple[int, ...], *, ipc: bool, truncation: bool) -> bool:
    """False if this machine has no such filters."""
    machine = os.uname().machine
    if machine not in ARCHITECTURES or struct.calcsize("P") != 8:
        return False
    code = program(machine, families, ipc=ipc, truncation=truncation)
    try:
        call(
            "prctl", _PR_SET_SECCOMP, _MODE_FILTER, struct.pack("HP", len(code) // 8, address(code))
        )
    except OSError:
        return False
    return True
