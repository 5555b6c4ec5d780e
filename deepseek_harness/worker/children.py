"""Child processes: each has an owner and a deadline, and none outlives the worker."""

from __future__ import annotations

import os
import selectors
import signal
import time
from contextlib import suppress
from subprocess import Popen  # not os.posix_spawn: portable builds of Python lack its setsid

from . import family

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection

_GRACE_SECONDS = 0.5  # between asking a process to end and killing it
_READ_SIZE = 1 << 20


class Child:
    """A session leader whose output comes through `pipe`."""

    def __init__(
        self,
        pid: int,
        pipe: int,
        timeout: float,
        take: Callable[[bytes], object],
        finish: Callable[[int, bool], object],
    ) -> None:
        self.pid = pid
        self.pipe: int | None = pipe
        self.deadline = time.monotonic() + timeout
        self.take = take
        self.finish = finish
        self.stopped = False


def _ignore(*_: object) -> None:
    pass


def spawn(
    argv: list[str],
    folder: str,
    environment: dict[str, str],
    stdin: int | None = None,
    stderr: int | None = None,
) -> tuple[int, int]:
    """Start a program without a terminal. Returns its id and its output's pipe."""
    ours, theirs = os.pipe()
    try:
        process = Popen(
            argv,
            stdin=stdin,
            stdout=theirs,
            stderr=stderr or theirs,
            cwd=folder,
            env=environment,
            start_new_session=True,
        )
    except BaseException:
        os.close(ours)
        raise
    finally:
        os.close(theirs)
    process.returncode = 0  # or Popen would take the real one from under us
    return process.pid, ours


def fork(work: Callable[[], bytes], *, own_session: bool) -> tuple[int, int]:
    """Run `work` in a copy of this process. Returns its id and the pipe that brings the result."""
    ours, theirs = os.pipe()
    if pid := os.fork():
        os.close(theirs)
        return pid, ours
    try:
        if own_session:
            os.setsid()
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.dup2(theirs, 1)
        os.closerange(3, max(256, theirs + 1))  # the harness must see the channel close with us
        with open(1, "wb") as pipe:
            pipe.write(work())
    finally:
        os._exit(0)


class Children:
    def __init__(self, selector: selectors.BaseSelector) -> None:
        self.allow_background = True
        self._selector = selector
        self._running: dict[int, Child] = {}
        self._owners: dict[int, str] = {}  # of every session that may still have a process
        ours, theirs = os.pipe()
        os.set_blocking(theirs, False)
        signal.set_wakeup_fd(theirs, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, _ignore)
        selector.register(ours, selectors.EVENT_READ, lambda: (os.read(ours, 4096), self._reap()))

    @property
    def busy(self) -> bool:
        return bool(self._owners)

    def add(self, child: Child, owner: str | None) -> None:
        """A child that may leave processes behind has an owner."""
        self._running[child.pid] = child
        if owner is not None:
            self._owners[child.pid] = owner
        if child.pipe is not None:
            os.set_blocking(child.pipe, False)
            self._selector.register(child.pipe, selectors.EVENT_READ, lambda: self._read(child))

    def stop(self, child: Child) -> None:
        """Ask first, so that programs can remove their lock files. The next call kills."""
        family.send(signal.SIGKILL if child.stopped else signal.SIGTERM, [child.pid])
        child.stopped, child.deadline = True, time.monotonic() + _GRACE_SECONDS

    def enforce_deadlines(self) -> float | None:
        """Returns the seconds until the next one."""
        now = time.monotonic()
        for child in self._running.values():
            if child.deadline <= now:
                self.stop(child)
        return min((child.deadline - now for child in self._running.values()), default=None)

    def release(self, owner: str) -> None:
        """End what this owner's commands left running."""
        if leaders := [pid for pid, name in self._owners.items() if name == owner]:
            self._end(leaders, everyone=False)

    def close(self) -> None:
        if leaders := [*self._owners, *self._running]:
            self._end(leaders, everyone=True)

    def _end(self, leaders: Collection[int], everyone: bool) -> None:
        deadline = time.monotonic() + _GRACE_SECONDS
        alive = family.send(signal.SIGTERM, leaders, everyone)
        while alive and time.monotonic() < deadline:
            time.sleep(0.005)
            alive = family.send(0, leaders, everyone)
        if alive:
            family.kill(leaders, everyone)

    def _read(self, child: Child) -> None:
        if child.pipe is None:
            return
        with suppress(BlockingIOError):
            if data := os.read(child.pipe, _READ_SIZE):
                child.take(data)
            else:
                self._selector.unregister(child.pipe)
                os.close(child.pipe)
                child.pipe = None

    def _reap(self) -> None:
        ended: list[tuple[int, int]] = []
        childless = False
        try:
            while (outcome := os.waitpid(-1, os.WNOHANG))[0]:
                ended.append(outcome)
        except ChildProcessError:
            # With no child there is no descendant, where orphans come to us.
            childless = family.LINUX
            for pid in [pid for pid in self._owners if childless or not family.send(0, [pid])]:
                del self._owners[pid]
        for pid, status in ended:
            if child := self._running.pop(pid, None):
                self._finish(child, os.waitstatus_to_exitcode(status), childless)

    def _finish(self, child: Child, status: int, childless: bool) -> None:
        sweep = not self.allow_background and child.pid in self._owners
        if not childless and (child.stopped or sweep):
            self._end([child.pid], everyone=sweep and not self._running.keys() & self._owners)
        # One read takes all that a pipe holds. Waiting for its end would wait for `server &`.
        self._read(child)
        child.take = _ignore
        child.finish(status, child.stopped)
