"""Loads each plugin when the services that it injects exist, and unloads it before they go."""

import asyncio
import enum
import inspect
import itertools
from collections.abc import Callable, Coroutine
from typing import Any, Protocol, TypeVar

from .context import Context, Listener
from .effects import Effect, resolve
from .keys import Key, Parallel, Service
from .registry import Entry, KernelError, Registry

T = TypeVar("T")

CLOSING = Parallel[None]("kernel/closing")
"""The last moment at which every plugin, and so every guard, is still in place."""


class Plugin(Protocol):
    """A module or object with `apply(ctx)` or `apply(ctx, config)`, plain or async.

    It may also have `inject`, the keys of the services that it needs, and a `Config` dataclass.
    """

    @property
    def apply(self) -> Callable[..., object]: ...


class State(enum.StrEnum):
    PENDING = "pending"
    LOADING = "loading"
    ACTIVE = "active"
    UNLOADING = "unloading"
    FAILED = "failed"
    DISPOSED = "disposed"


def _injected(plugin: Plugin) -> tuple[Service[Any], ...]:
    keys: Any = getattr(plugin, "inject", ())
    if type(keys) not in (tuple, list) or not all(isinstance(key, Service) for key in keys):
        raise KernelError("`inject` must be a tuple of service keys, such as (TOOLS,)")
    return tuple(keys)


class Mount:
    """One plugin, with one configuration, at one place in the tree."""

    def __init__(self, parent: Context, plugin: Plugin, config: object, name: str) -> None:
        self.name = name
        self.state = State.PENDING
        self.error: BaseException | None = None
        self.needs: dict[Service[Any], Entry[Any]] = {}
        self.listens: dict[Key, object] = {}
        """The serial events that it has listened to, each with the scope."""
        self._parent = parent
        self._kernel = parent.kernel
        self._plugin = plugin
        self._config = config
        self._inject = _injected(plugin)
        self._wanted = True
        self._change: asyncio.Task[None] | None = None
        self._effect = parent.effect(self._remove)

    @property
    def missing(self) -> list[Service[Any]]:
        """The services that a pending plugin is waiting for."""
        return [key for key in self._inject if not self._kernel.lookup(self._parent, key)]

    async def dispose(self) -> None:
        """Unload the plugin for good. Returns when its work and its dependants have stopped."""
        await self._effect.dispose()

    async def reload(self, config: object = None) -> None:
        """Unload the plugin and load it again, with `config` if that is given."""
        self._config = self._config if config is None else config
        await self.stop()
        if self.state is State.FAILED:
            self.state, self.error = State.PENDING, None
            self._kernel.wake()
        await self._kernel.settle()

    def start_if_ready(self) -> None:
        if self.state is not State.PENDING or not self._wanted or self.missing:
            return
        found = {key: self._kernel.lookup(self._parent, key) for key in self._inject}
        self.needs = {key: entry for key, entry in found.items() if entry}
        self.state = State.LOADING
        self._ctx = Context(self._kernel, self.name, self, self._parent.scopes)
        self._change = self._kernel.track(self._load())

    async def stop(self) -> None:
        """Unload the plugin. It comes back by itself when what it injects is there."""
        self._begin_unloading()
        if self.state is State.UNLOADING and self._change:
            await asyncio.shield(self._change)

    async def _load(self) -> None:
        try:
            apply = self._plugin.apply
            if len(inspect.signature(apply).parameters) == 1:
                await resolve(apply(self._ctx))
            else:
                default = getattr(self._plugin, "Config", lambda: None)
                await resolve(apply(self._ctx, default() if self._config is None else self._config))
        except (Exception, asyncio.CancelledError) as error:
            if self.state is State.LOADING:  # else it was we who cancelled it
                self.error = error
                self._begin_unloading()
        if self.state is State.LOADING:
            self.state = State.ACTIVE
            self._kernel.wake()

    def _begin_unloading(self) -> None:
        if self.state in (State.LOADING, State.ACTIVE) and self._change:
            self.state = State.UNLOADING  # from here on its services are hidden
            self._change = self._kernel.track(self._unload(self._change))

    async def _unload(self, loading: asyncio.Task[None]) -> None:
        if loading.cancel():
            await asyncio.wait([loading])
        await self._kernel.stop_dependants(lambda entry: entry.mount is self)
        await self._ctx.work.drain()
        await self._ctx.close()
        self.needs = {}
        self.state = State.FAILED if self.error else State.PENDING
        self._kernel.wake()

    async def _remove(self) -> None:
        self._wanted, self.listens = False, {}
        await self.stop()
        self.state = State.DISPOSED
        self._kernel.mounts.remove(self)


class Kernel:
    """One tree of plugins. Two kernels in a process share nothing."""

    def __init__(self) -> None:
        self.mounts: list[Mount] = []
        self.services = Registry[Service[Any], Any]("the service")
        self.listeners: dict[Key, Registry[tuple[int, int], Listener]] = {}
        self.next_serial = itertools.count().__next__
        self.root = Context(self, "the runtime", None, (object(),))
        self._changes: set[asyncio.Task[None]] = set()
        self._closing = False

    async def settle(self) -> None:
        """Wait until no plugin is loading or unloading."""
        while self._changes:
            await asyncio.wait(self._changes)

    async def close(self) -> None:
        if not self._closing:
            self._closing = True
            await self.root.parallel(CLOSING, None)
        await self.root.close()

    def attach(self, parent: Context, plugin: Plugin, config: object, name: str | None) -> Mount:
        name = name or str(getattr(plugin, "__name__", type(plugin).__name__))
        mount = Mount(parent, plugin, config, name)
        self.mounts.append(mount)
        mount.start_if_ready()
        return mount

    def lookup(self, ctx: Context, key: Service[T]) -> Entry[T] | None:
        """A service counts only while its plugin is active, so none is seen half loaded."""
        entry = self.services.get(ctx, key)
        return entry if entry and (not entry.mount or entry.mount.state is State.ACTIVE) else None

    def absent_listener(self, ctx: Context, key: Key) -> Mount | None:
        """A plugin that listened here, and is now reloading, waiting or broken, but not removed."""
        inactive = (mount for mount in self.mounts if mount.state is not State.ACTIVE)
        return next((mount for mount in inactive if mount.listens.get(key) in ctx.scopes), None)

    def provide(self, ctx: Context, key: Service[T], value: T) -> Effect:
        registration = self.services.add(ctx, key, value)
        entry = self.services.get(ctx, key)

        async def withdraw() -> None:
            await registration.dispose()
            await self.stop_dependants(lambda needed: needed is entry)

        effect = ctx.effect(withdraw)
        self.wake()
        return effect

    async def stop_dependants(self, going: Callable[[Entry[Any]], bool]) -> None:
        # Side by side, because one dependant's work may end only when another has stopped.
        await asyncio.gather(*(m.stop() for m in self.mounts if any(map(going, m.needs.values()))))

    def wake(self) -> None:
        if not self._closing:
            for mount in self.mounts:
                mount.start_if_ready()

    def track(self, change: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(change)
        self._changes.add(task)
        task.add_done_callback(self._changes.discard)
        return task
