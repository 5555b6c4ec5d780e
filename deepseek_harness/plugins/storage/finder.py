"""Provides `session-finder`. The index is opened only when somebody looks for a session."""

import asyncio
from collections.abc import Sequence

from ...core.home import HOME
from ...core.revisit import FINDER
from ...core.sessions import SESSIONS, Sessions
from ...kernel import Context
from ...schema import Json

inject = (HOME, SESSIONS)


def apply(ctx: Context) -> None:
    ctx.provide(FINDER, IndexedFinder(ctx.get(HOME), ctx.get(SESSIONS)))


class IndexedFinder:
    def __init__(self, home: str, store: Sessions) -> None:
        self._home = home
        self._store = store

    async def list(self, workspace: str | None, limit: int) -> Sequence[Json]:
        return await self._find(None, workspace, limit)

    async def search(self, words: str, workspace: str | None, limit: int) -> Sequence[Json]:
        return await self._find(words, workspace, limit)

    async def _find(self, words: str | None, workspace: str | None, limit: int) -> Sequence[Json]:
        from .index import find

        return await asyncio.to_thread(find, self._home, self._store, words, workspace, limit)
