"""Finds and signals everything that a command started, however it has regrouped itself."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

LINUX = sys.platform == "linux"
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Become the parent of any descendant that loses its own, so that none gets out of sight."""
    if LINUX:
        with suppress(ImportError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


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
