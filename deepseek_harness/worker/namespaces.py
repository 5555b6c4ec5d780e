"""Gives the worker its own processes, network and view of the file system.

The worker forks. The child goes on as process 1 of the new namespace, which its commands cannot
signal, and whose end is theirs. The parent stays outside as the keeper: it alone retains the right
to mount, and uses it only to protect paths that appear later.
"""

from __future__ import annotations

import fcntl
import json
import os
import signal
import struct

from . import mounts
from .faults import Fault
from .fence import Fence
from .linux import call, signal_when_parent_dies

_MOUNTS, _IPC, _USERS, _PROCESSES, _NETWORK = 0x20000, 0x8000000, 0x10000000, 0x20000000, 0x40000000
_SET_INTERFACE_FLAGS, _UP_AND_RUNNING = 0x8914, 0x41


class Keeper:
    """The worker's end of the pipes to its keeper."""

    def __init__(self, requests: int, replies: int) -> None:
        self._requests, self._replies = open(requests, "w"), open(replies)  # noqa: SIM115

    def protect(self, paths: list[tuple[str, str]]) -> None:
        if wanting := [each for each in paths if not mounts.is_covered(*each)]:
            print(json.dumps(wanting), file=self._requests, flush=True)
            if (reply := self._replies.readline()) != "\n":
                raise Fault(f"The sandbox cannot protect {wanting[0][0]}: {reply.strip()}")


def enter(fence: Fence, *, network: bool, follow_host: bool) -> Keeper | None:
    """None, with nothing changed, where namespaces are not allowed.

    Raises OSError if they fail half way, after which this process is of no use.
    """
    user, group = os.geteuid(), os.getegid()
    wanted = _MOUNTS | _IPC | _PROCESSES | _NETWORK * (not network)
    if not _unshare(wanted):  # only root can do without a user namespace
        if not _unshare(wanted | _USERS):
            return None
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    mounts.add_private_places(fence)
    (asked, asking), (answered, answering) = os.pipe(), os.pipe()
    os.chdir("/proc/self/fd")
    if child := os.fork():
        _keep(fence, child, asked, answering)
    os.close(asked)
    os.close(answering)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)  # process 1 gets only the signals that it handles
    signal_when_parent_dies(signal.SIGKILL)
    os.chdir("/proc/self/fd")
    mounts.build(fence, follow_host)
    if not network:
        _raise_loopback()
    return Keeper(asking, answered)


def _unshare(flags: int) -> bool:
    try:
        call("unshare", flags)
    except OSError:
        return False
    return True


def _keep(fence: Fence, child: int, requests: int, replies: int) -> None:
    """Never returns."""
    try:
        signal.set_wakeup_fd(-1)
        os.dup2(requests, 0)
        os.dup2(replies, 1)
        os.closerange(2, 256)
        with open(0) as incoming:
            for line in incoming:
                try:
                    mounts.protect(fence, json.loads(line))
                    os.write(1, b"\n")
                except OSError as error:
                    os.write(1, f"{error.strerror}\n".encode())
        os.waitpid(child, 0)
    finally:
        os._exit(0)


def _raise_loopback() -> None:
    """So that commands can run servers for their own tests."""
    descriptor = call("socket", 2, 2, 0)
    try:
        fcntl.ioctl(
            descriptor, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP_AND_RUNNING)
        )
    finally:
        os.close(descriptor)
