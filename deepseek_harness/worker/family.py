"""Finds and signals everything that a command started, however it has regrouped itself."""

from __future__ import annotations

import os
import signal
import sys
import time
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

LINUX = sys.platform == "linux"


def stand_guard() -> None:
    """Without a namespace for processes, see to it that no command outlives the worker.

    The worker goes on in a child. Both adopt orphans, so that none gets out of sight, and the
    parent only waits to end them, should the child be killed.
    """
    if not LINUX:
        return
    with suppress(ImportError):  # a Python without ctypes
        from .linux import adopt_orphans, signal_when_parent_dies

        adopt_orphans()
        if worker := os.fork():
            try:
                signal.set_wakeup_fd(-1)
                os.closerange(3, 256)
                if os.waitpid(worker, 0)[1]:
                    kill((), everyone=True)
            finally:
                os._exit(0)
        adopt_orphans()
        signal_when_parent_dies(signal.SIGTERM)


def kill(leaders: Collection[int], everyone: bool) -> None:
    for _ in range(100):  # again and again, since a process may fork while we look
        if not send(signal.SIGKILL, leaders, everyone):
            return
        time.sleep(0.001)


def send(number: int, leaders: Collection[int], everyone: bool = False) -> bool:
    """Signal the processes of these sessions and their offspring. False if there were none."""
    targets = _descendants(leaders, everyone) if LINUX else [-leader for leader in leaders]
    reached = False
    for target in targets:
        with suppress(OSError):
            os.kill(target, number)
            reached = True
    return reached


def _descendants(leaders: Collection[int], everyone: bool) -> list[int]:
    children: dict[int, list[tuple[int, int]]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as file:
            state, parent, _, session = file.read().rpartition(b")")[2].split()[:4]
            if state != b"Z":
                children.setdefault(int(parent), []).append((int(name), int(session)))
    found: list[int] = []
    unvisited = [(os.getpid(), everyone)]
    while unvisited:
        parent, inherited = unvisited.pop()
        for pid, session in children.pop(parent, ()):
            wanted = inherited or pid in leaders or session in leaders
            found += [pid] * wanted
            unvisited.append((pid, wanted))
    return found
