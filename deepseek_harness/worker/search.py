"""The glob and grep requests. Each runs in a child, and gives what it has when time is up."""

from __future__ import annotations

import marshal
import os
import signal
import time
from contextlib import contextmanager
from functools import partial

from .children import fork
from .faults import Fault
from .files import open_regular
from .grep import Matcher
from .walk import walk
from .wildcards import Wildcards, expand_braces, is_literal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Iterator
    from typing import Any

    Hit = tuple[int, int, bool, str]  # the file's place in the list, line number, is a match, text
    Share = tuple[list[Hit], list[str], list[str]]  # hits, unreadable files, other problems

_FILES_PER_PROCESS = 200
_MAX_PROCESSES = 8


class _TimeUp(Exception):
    pass


@contextmanager
def _until(deadline: float, problems: list[str]) -> Generator[None]:
    """A signal interrupts even a regular expression that backtracks without end."""

    def ring(*_: object) -> None:
        raise _TimeUp

    signal.signal(signal.SIGALRM, ring)
    try:
        signal.setitimer(signal.ITIMER_REAL, max(deadline - time.monotonic(), 0.001))
        yield
    except _TimeUp:
        problems.append("Time ran out, so this is incomplete. Narrow the path or the pattern.")
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def glob(pattern: str, path: str, limit: int, seconds: float) -> dict[str, Any]:
    *folders, rest = os.path.expanduser(pattern).split("/")
    fixed = 0  # leading folders without wildcards say where to start
    while fixed < len(folders) and is_literal(folders[fixed]) and "{" not in folders[fixed]:
        fixed += 1
    if folders:
        rest = "/".join(["", *folders[fixed:], rest or "**"])
    _require_folder(path)
    top = os.path.join(path, "".join(f"{folder}/" for folder in folders[:fixed]))
    files: list[str] = []
    unreadable: list[str] = []
    problems: list[str] = []
    with _until(time.monotonic() + seconds, problems):
        wanted = Wildcards(expand_braces(rest))
        for file in walk(top, wanted, unreadable) if os.path.isdir(top) else ():
            files.append(_brief(file))
            if len(files) > limit:
                break
    return _found(files[:limit], len(files) > limit, unreadable, problems)


def grep(
    pattern: str,
    path: str,
    include: list[str],
    ignore_case: bool,
    context: int,
    files_only: bool,
    limit: int,
    encoding: str,
    seconds: float,
) -> dict[str, Any]:
    deadline = time.monotonic() + seconds
    matcher = Matcher(pattern, ignore_case, 0 if files_only else context, encoding)
    files: list[str] = []
    hits: list[Hit] = []
    unreadable: list[str] = []
    problems: list[str] = []
    with _until(deadline - seconds / 2, problems):
        files.extend(_candidates(path, include, unreadable))

    def search(start: int, step: int) -> Share:
        share: Share = [], [], []
        with _until(deadline, share[2]):
            places = range(start, len(files), step)
            share[0].extend(_first(limit + 1, _hits(matcher, files, places, files_only, share[1])))
        return share

    for share in _on_every_core(search, len(files)):
        hits += share[0]
        unreadable += share[1]
        problems += share[2]
    kept = list(_first(limit, iter(sorted(hits))))
    lines = [_brief(files[hit[0]]) + ("" if files_only else _line(*hit[1:])) for hit in kept]
    return _found(lines, len(kept) < len(hits), unreadable, problems)


def _candidates(path: str, include: list[str], unreadable: list[str]) -> Iterator[str]:
    if not os.path.isdir(path):
        open_regular(path).close()
        return iter([os.path.abspath(path)])
    patterns = [each.removeprefix(".") if each.startswith("./") else each for each in include]
    patterns = [each for pattern in patterns for each in expand_braces(pattern)]
    return walk(path, Wildcards(patterns) if patterns else None, unreadable)


def _hits(
    matcher: Matcher, files: list[str], places: range, files_only: bool, unreadable: list[str]
) -> Iterator[Hit]:
    for place in places:
        try:
            for number, match, text in matcher.search(files[place]):
                yield place, number, match, text
                if files_only:
                    break
        except OSError:
            unreadable.append(files[place])


def _first(matches: int, hits: Iterator[Hit]) -> Iterator[Hit]:
    """Hits up to this many matches. Lines of context do not count."""
    for hit in hits:
        matches -= hit[2]
        if matches < 0:
            return
        yield hit


def _on_every_core(search: Callable[[int, int], Share], size: int) -> list[Share]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    step = min(cores or 1, _MAX_PROCESSES, 1 + size // _FILES_PER_PROCESS)

    def packed(start: int) -> bytes:
        return marshal.dumps(search(start, step))

    helpers = [fork(partial(packed, start), own_session=False) for start in range(1, step)]
    shares = [search(0, step)]
    for pid, pipe in helpers:
        with open(pipe, "rb") as file:
            shares.append(marshal.loads(file.read()))
        os.waitpid(pid, 0)
    return shares


def _line(number: int, match: bool, text: str) -> str:
    return f":{number}:{text}" if match else f"-{number}-{text}"


def _require_folder(path: str) -> None:
    if not os.path.isdir(path):
        raise Fault(f"{path} is not a folder.", "not_found")


def _brief(path: str) -> str:
    return path.removeprefix(os.path.join(os.getcwd(), ""))


def _found(
    lines: list[str], more: bool, unreadable: list[str], problems: list[str]
) -> dict[str, Any]:
    if unreadable:
        problems.append(
            f"{len(unreadable)} paths could not be read, such as {_brief(unreadable[0])}"
        )
    return {"lines": lines, "more": more, "problems": sorted(set(problems))}
