"""Named registrations that are global or belong to a scope, where the nearest scope wins."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .effects import Effect

if TYPE_CHECKING:
    from .context import Context

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class KernelError(Exception):
    """A plugin used the kernel wrongly."""


class Entry(Generic[V]):
    """A registered value. Call into it under `with entry.work`, so that its plugin waits."""

    def __init__(self, value: V, ctx: Context) -> None:
        self.value = value
        self.owner = ctx.name
        self.mount = ctx.mount
        self.work = ctx.work


class Registry(Generic[K, V]):
    """What services keep their registrations in. `what` names the kind in error messages."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._tables: dict[object, dict[K, Entry[V]]] = {}
        self._sorted: dict[tuple[object, ...], list[Entry[V]]] = {}

    def add(self, ctx: Context, key: K, value: V) -> Effect:
        """Register `value` in the scope of `ctx`, until `ctx` closes."""
        scope = ctx.scopes[-1]
        if taken := self._tables.get(scope, {}).get(key):
            raise KernelError(f"{self._what} {key} is already registered by {taken.owner}")

        def remove() -> None:
            self._sorted.clear()
            del self._tables[scope][key]
            if not self._tables[scope]:
                del self._tables[scope]

        effect = ctx.effect(remove)
        self._sorted.clear()
        self._tables.setdefault(scope, {})[key] = Entry(value, ctx)
        return effect

    def get(self, ctx: Context, key: K) -> Entry[V] | None:
        for scope in reversed(ctx.scopes):
            entry = self._tables.get(scope, {}).get(key)
            if entry and entry.work.accepting:
                return entry
        return None

    def visible(self, ctx: Context) -> dict[K, Entry[V]]:
        """A snapshot of everything that `ctx` sees, the outer scopes first."""
        return {
            key: entry
            for scope in ctx.scopes
            if scope in self._tables
            for key, entry in self._tables[scope].items()
            if entry.work.accepting
        }

    def in_order(self, ctx: Context) -> list[Entry[V]]:
        """What `ctx` sees, sorted by key."""
        scopes = tuple(scope for scope in ctx.scopes if scope in self._tables)
        if (entries := self._sorted.get(scopes)) is None:
            merged: dict[Any, Entry[V]] = {k: e for s in scopes for k, e in self._tables[s].items()}
            entries = self._sorted[scopes] = [merged[key] for key in sorted(merged)]
        return [entry for entry in entries if entry.work.accepting]

    def __len__(self) -> int:
        return sum(map(len, self._tables.values()))
