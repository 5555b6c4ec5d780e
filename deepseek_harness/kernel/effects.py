"""Effects are the things that a plugin did, each with the disposer that undoes it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from inspect import isawaitable
from typing import TypeVar, cast

T = TypeVar("T")
Disposer = Callable[[], object]
"""Undoes something. It may return an awaitable."""

log = logging.getLogger("deepseek_harness")


async def resolve(value: T | Awaitable[T]) -> T:
    """The result of a function that may be plain or async."""
    return cast(T, await value if isawaitable(value) else value)


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def report(what: str, error: BaseException) -> None:
    """Log a fault that is stepped over."""
    log.error("%s: %s", what, describe(error), exc_info=error)


class Effect:
    """One undoable thing. It is undone once: by hand, or when any of its owners closes."""

    def __init__(self, disposer: Disposer, owners: tuple["Effects", ...]) -> None:
        self._disposer = disposer
        self._owners = owners
        self._undoing: asyncio.Task[None] | None = None

    async def dispose(self) -> None:
        """Undo it and wait. Cancelling the caller does not leave it half undone."""
        self._undoing = self._undoing or asyncio.create_task(self._undo())
        await asyncio.shield(self._undoing)

    def release(self) -> None:
        """Forget the effect without running its disposer."""
        for owner in self._owners:
            owner.open.pop(self, None)

    async def _undo(self) -> None:
        try:
            await resolve(self._disposer())
        except (Exception, asyncio.CancelledError) as error:
            report(f"A disposer of {self._owners[0].owner} failed", error)
        self.release()


class Effects:
    """The effects of one plugin or scope, undone newest first."""

    def __init__(self, owner: str) -> None:
        self.owner = owner
        self.open: dict[Effect, None] = {}
        self.closed = False

    async def dispose(self) -> None:
        while self.open:
            await next(reversed(self.open)).dispose()
        self.closed = True


class Work:
    """Counts the calls into one plugin that are under way, so that unloading can wait for them."""

    def __init__(self) -> None:
        self.accepting = True
        self._count = 0
        self._drained = asyncio.Event()

    def __enter__(self) -> None:
        self._count += 1

    def __exit__(self, *_: object) -> None:
        self._count -= 1
        if not self._count and not self.accepting:
            self._drained.set()

    async def drain(self) -> None:
        """Hide the plugin's registrations from new callers, and wait for the present ones."""
        self.accepting = False
        if self._count:
            await self._drained.wait()
