"""Runs the system call filter in an interpreter, since a machine can run only its own kind."""

import errno
import os
import re
import struct
from pathlib import Path

import pytest

from deepseek_harness.worker import seccomp

ALLOW, KILL, EPERM = 0x7FFF0000, 0x80000000, 0x50000 | errno.EPERM
HEADERS = {
    "x86_64": "/usr/include/x86_64-linux-gnu/asm/unistd_64.h",
    "aarch64": "/usr/include/asm-generic/unistd.h",
}


def verdict(code, architecture, number, *arguments):
    data = struct.pack("<iIQ6Q", number, architecture, 0, *arguments, *[0] * (6 - len(arguments)))
    steps, at, value = list(struct.iter_unpack("<HBBI", code)), 0, 0
    while (step := steps[at])[0] != 0x06:
        operation, then_skip, else_skip, operand = step
        at += 1
        if operation == 0x20:
            [value] = struct.unpack_from("<I", data, operand)
        elif operation == 0x54:
            value &= operand
        else:
            holds = {0x15: value == operand, 0x35: value >= operand}[operation]
            at += then_skip if holds else else_skip
    return step[3]


@pytest.mark.parametrize("machine", seccomp.ARCHITECTURES)
def test_the_filter_with_the_numbers_from_the_kernels_headers(machine):
    if not (header := Path(HEADERS[machine])).exists():
        pytest.skip(f"needs {header}")
    defined = re.findall(r"#define __NR(?:3264)?_(\w+) (\d+)", header.read_text())
    numbers = {name: int(number) for name, number in defined}
    column, own = list(seccomp.ARCHITECTURES).index(machine), seccomp.ARCHITECTURES[machine]
    assert all(pair[column] == numbers.get(name) for name, pair in seccomp.NUMBERS.items())

    strict = seccomp.program(machine, (), ipc=False, truncation=False)
    loose = seccomp.program(machine, seccomp.UNIX + seccomp.INTERNET, ipc=True, truncation=True)
    for call, expected in {
        ("read",): (ALLOW, ALLOW),
        ("socket", 2): (EPERM, ALLOW),
        ("socket", 1): (EPERM, ALLOW),
        ("socket", 40): (EPERM, EPERM),
        ("socketpair", 1, 1 | os.O_CLOEXEC): (ALLOW, ALLOW),
        ("socketpair", 1, 2): (EPERM, ALLOW),
        ("openat", 0, 0, os.O_TRUNC): (EPERM, ALLOW),
        ("openat", 0, 0, os.O_WRONLY | os.O_TRUNC | os.O_CREAT): (ALLOW, ALLOW),
        ("shmat",): (EPERM, ALLOW),
        ("keyctl",): (EPERM, EPERM),
    }.items():
        found = [verdict(code, own, numbers[call[0]], *call[1:]) for code in (strict, loose)]
        assert tuple(found) == expected, call
    assert verdict(loose, 0x40000003, 3) == KILL
    assert verdict(loose, own, 0x40000000 | 41) == 0x50000 | errno.ENOSYS
