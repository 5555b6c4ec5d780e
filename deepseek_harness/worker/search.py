"""The glob and grep requests. Each runs in a child, and gives what it has when time is up."""

from __future__ import annotations

import marshal
import os
import re
import signal
import time
from contextlib import contextmanager
from functools import partial

from .children import fork
from .faults import Fault
from .fence import HIDE, Fence
from .files import open_regular
from .grep import Matcher
from .text import SNIFF_BYTES, Encoding
from .walk import walk
from .wildcards import Wildcards, expand_braces

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Iterator
    from typing import Any

    from .walk import Filter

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


def glob(
    fence: Fence | None, pattern: str, path: str, limit: int, seconds: float
) -> dict[str, Any]:
    _require_folder(path)
    top, (*folders, name) = path, os.path.expanduser(pattern).split("/")
    anchored = bool(folders)
    # Leading folders say where to start. One that exists is no pattern, though it be `[id]`.
    while folders and os.path.isdir(inner := os.path.join(top, folders[0] + "/")):
        top, folders = inner, folders[1:]
    skipped = _skipper(fence, top, [])
    if anchored and not folders and os.path.isfile(exact := os.path.join(top, name)):
        return _found([_brief(os.path.abspath(exact))], False, [], [])
    wanted = _chooser(["/".join([""] * anchored + [*folders, name or "**"])], [top])
    files: list[str] = []
    unreadable: list[str] = []
    problems: list[str] = []
    with _until(time.monotonic() + seconds, problems):
        for file in walk(top, wanted, skipped, unreadable):
            files.append(_brief(file))
            if len(files) > limit:
                break
    return _found(files[:limit], len(files) > limit, unreadable, problems)


def grep(
    fence: Fence | None,
    pattern: str,
    path: str,
    include: list[str],
    exclude: list[str],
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
        files.extend(_candidates(path, include, _skipper(fence, path, exclude), unreadable))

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
    if last := next((hit for hit in reversed(kept) if hit[2]), None):  # not the next one's context
        kept = [hit for hit in kept if hit[:2] <= (last[0], last[1] + context)]
    problems += ["No file fits `include`."] * (bool(include) and not files)
    lines = [_brief(files[hit[0]]) + ("" if files_only else _line(*hit[1:])) for hit in kept]
    return _found(lines, len(kept) < len(hits), unreadable, problems)


def _skipper(fence: Fence | None, top: str, exclude: list[str]) -> Filter:
    """What a search below `top` must pass over. Raises Fault if that includes `top`."""
    hidden = set(fence.having(HIDE) if fence else ())
    excluded = Wildcards(exclude) if exclude else None
    if fence:
        fence.require_readable(top)

    def skipped(folder: str, name: str) -> bool:
        if folder + name in hidden or (excluded and excluded.match(folder, name)):
            return True
        return bool(fence and folder.startswith("/proc/") and fence.hides(folder + name))

    real = os.path.join(os.path.realpath(top), "")
    needed = excluded or real.startswith("/proc/") or any(p.startswith(real) for p in hidden)
    return skipped if needed else None


def _candidates(
    path: str, include: list[str], skipped: Filter, unreadable: list[str]
) -> Iterator[str]:
    if not os.path.isdir(path):
        with open_regular(path) as file:
            if Encoding(file.read(SNIFF_BYTES)).binary:
                raise Fault(f"{path} is a binary file. Search it with a command.")
        return iter([os.path.abspath(path)])
    return walk(path, _chooser(include, [path, "."]) if include else None, skipped, unreadable)


def _chooser(patterns: list[str], bases: list[str]) -> Filter:
    """A pattern with a slash starts at any of `bases`. One that begins with `!` leaves out."""
    prefixes = [re.sub(r"([*?[\\])", r"\\\1", os.path.realpath(base).rstrip("/")) for base in bases]

    def compiled(patterns: list[str]) -> Wildcards:
        plain = [
            re.sub("/$", "/**", each) for pattern in patterns for each in expand_braces(pattern)
        ]
        paths = [re.sub(r"^\.?/", "", each) for each in plain if "/" in each]
        names = [each for each in plain if each and "/" not in each]
        return Wildcards(names + [f"{prefix}/{each}" for prefix in prefixes for each in paths])

    taken = compiled([each for each in patterns if each[0] != "!"] or ["*"])
    if not (negated := [each[1:] for each in patterns if each[0] == "!"]):
        return taken.match
    left_out = compiled(negated)
    return lambda folder, name: taken.match(folder, name) and not left_out.match(folder, name)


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
