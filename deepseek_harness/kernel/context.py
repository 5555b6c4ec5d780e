"""The context is all that a plugin is given. Whatever it does through it can be undone."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from functools import partial
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, Any, TypeVar, overload

from .effects import Disposer, Effect, Effects, Work, describe, report, resolve
from .keys import Emit, Key, Next, Parallel, Serial, Service, Waterfall
from .registry import Entry, KernelError, Registry

if TYPE_CHECKING:
    from .lifecycle import Kernel, Mount, Plugin

T = TypeVar("T")
R = TypeVar("R")
Listener = Callable[..., Any]


class Context:
    """One plugin's view of the runtime, from one scope."""

    def __init__(
        self, kernel: Kernel, name: str, mount: Mount | None, scopes: tuple[object, ...]
    ) -> None:
        self.kernel = kernel
        self.name = name
        self.mount = mount
        self.scopes = scopes  # the global one first, the nearest last
        self.work = Work()
        self._owners = (Effects(name),)

    # Effects

    def effect(self, disposer: Disposer) -> Effect:
        """Run `disposer` when this context closes."""
        if any(owner.closed for owner in self._owners):
            raise KernelError(f"{self.name} used a context that has closed")
        effect = Effect(disposer, self._owners)
        for owner in self._owners:
            owner.open[effect] = None
        return effect

    def spawn(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start a task that is cancelled, and waited for, when this context closes."""

        async def stop() -> None:
            task.cancel()
            await asyncio.wait([task])

        def finished(task: asyncio.Task[T]) -> None:
            effect.release()
            if not task.cancelled() and (error := task.exception()):
                report(f"A task of {self.name} failed", error)

        try:
            effect = self.effect(stop)
        except KernelError:
            coroutine.close()
            raise
        task = asyncio.create_task(coroutine)
        task.add_done_callback(finished)
        return task

    def plugin(self, plugin: Plugin, config: object = None, *, name: str | None = None) -> Mount:
        """Mount a child plugin in this scope. It loads as soon as what it injects exists."""
        return self.kernel.attach(self, plugin, config, name)

    async def close(self) -> None:
        """Undo every effect of this context, newest first."""
        await self._owners[0].dispose()

    # Scopes

    def scope(self) -> Context:
        """A context with a scope of its own, inside this one. Others do not see into it."""
        inner = copy.copy(self)
        inner.scopes = (*self.scopes, object())
        inner._owners = (Effects(self.name),)
        outer = self.effect(inner.close)
        inner.effect(outer.release)
        return inner

    def within(self, other: Context) -> Context:
        """This plugin in the scope of `other`. What it does there ends when either closes."""
        inner = copy.copy(self)
        inner.scopes = other.scopes
        inner._owners = (*self._owners, *other._owners)
        return inner

    # Services

    def provide(self, key: Service[T], value: T) -> Effect:
        """Offer a service. Its dependants load after this plugin, and unload before it."""
        return self.kernel.provide(self, key, value)

    def get(self, key: Service[T]) -> T:
        """A service that this plugin named in `inject`."""
        entry = self.mount.needs.get(key) if self.mount else self.kernel.lookup(self, key)
        if entry is None:
            reason = "does not name it in `inject`" if self.mount else "no active plugin has it"
            raise KernelError(f"{self.name} asked for the service {key}, but {reason}")
        return entry.value

    def find(self, key: Service[T]) -> T | None:
        """A service that this plugin can do without. Ask each time; it may go at any moment."""
        entry = self.kernel.lookup(self, key)
        return entry.value if entry else None

    # Events

    @overload
    def on(
        self, key: Emit[T] | Parallel[T], listener: Callable[[T], object], *, order: int = 0
    ) -> Effect: ...
    @overload
    def on(
        self,
        key: Serial[T, R],
        listener: Callable[[T], R | Awaitable[R | None] | None],
        *,
        order: int = 0,
    ) -> Effect: ...
    @overload
    def on(
        self,
        key: Waterfall[T, R],
        listener: Callable[[T, Next[T, R]], Awaitable[R]],
        *,
        order: int = 0,
    ) -> Effect: ...
    def on(self, key: Key, listener: Listener, *, order: int = 0) -> Effect:
        """Listen to an event in this scope and those inside it. A lower `order` runs first."""
        listeners = self.kernel.listeners.setdefault(key, Registry("listener"))
        if isinstance(key, Emit) and iscoroutinefunction(listener):
            raise KernelError(f"a listener of {key} must be a plain function; it may spawn a task")
        if isinstance(key, Serial) and self.mount and len(self._owners) == 1:
            self.mount.listens[key] = self.scopes[-1]
        return listeners.add(self, (order, self.kernel.next_serial()), listener)

    def emit(self, key: Emit[T], value: T) -> None:
        for entry in self._listeners(key):
            try:
                entry.value(value)
            except Exception as error:
                report(f"{entry.owner} failed on {key}", error)

    async def parallel(self, key: Parallel[T], value: T) -> None:
        await asyncio.gather(*(_ask(entry, key, value, None) for entry in self._listeners(key)))

    async def serial(self, key: Serial[T, R], value: T) -> R | None:
        if key.denial and (absent := self.kernel.absent_listener(self, key)):
            return key.denial(f"the guard {absent.name} is {absent.state}")
        for entry in self._listeners(key):
            if (answer := await _ask(entry, key, value, key.denial)) is not None:
                return answer
        return None

    async def waterfall(
        self,
        key: Waterfall[T, R],
        value: T,
        operation: Next[T, R],
        changers: list[str] | None = None,
    ) -> R:
        """`changers` is given the name of each plugin that alters the value or the result."""
        around = _around if changers is None else partial(_watched, changers)
        for entry in reversed(self._listeners(key)):
            operation = partial(around, entry, operation)
        return await operation(value)

    def _listeners(self, key: Key) -> Sequence[Entry[Listener]]:
        registry = self.kernel.listeners.get(key)
        return () if registry is None else registry.in_order(self)


async def _ask(
    entry: Entry[Listener], key: Key, value: object, denial: Callable[[str], R] | None
) -> R | None:
    try:
        with entry.work:
            return await resolve(entry.value(value))
    except Exception as error:
        report(f"{entry.owner} failed on {key}", error)
        return denial(f"the guard {entry.owner} failed ({describe(error)})") if denial else None


async def _around(entry: Entry[Listener], inner: Next[T, R], value: T) -> R:
    with entry.work:
        return await entry.value(value, inner)


async def _watched(changers: list[str], entry: Entry[Listener], inner: Next[T, R], value: T) -> R:
    passed: list[tuple[T, R]] = []

    async def note(handed: T) -> R:
        passed.append((handed, await inner(handed)))
        return passed[-1][1]

    result = await _around(entry, note, value)
    if passed != [(value, result)]:
        changers.append(entry.owner)
    return result
