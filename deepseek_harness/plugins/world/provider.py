"""Asks policy about each operation, and has the worker carry it out."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ...core.agents import Agent
from ...core.world import (
    FILE,
    PROCESS,
    Excerpt,
    Exit,
    FileAccess,
    Found,
    Place,
    Spawn,
    Version,
    WorldError,
)
from ...schema import SchemaError, shape_of
from .pool import Pool

T = TypeVar("T")

SEARCH_SECONDS = 25


class WorkerWorld:
    def __init__(self, pool: Pool, environment: Callable[[], dict[str, str]]) -> None:
        self._pool = pool
        self._environment = environment

    async def describe(self, agent: Agent) -> Place:
        return (await self._pool.reach(agent))[1]

    async def read_lines(
        self, agent: Agent, path: str, *, offset: int, limit: int, encoding: str
    ) -> Excerpt:
        await _permit(FileAccess(agent, "read", path))
        arguments = {"path": path, "offset": offset, "limit": limit, "encoding": encoding}
        return (await self._call(agent, "read_lines", arguments, Excerpt))[0]

    async def read(self, agent: Agent, path: str) -> tuple[Version, bytes]:
        await _permit(FileAccess(agent, "read", path))
        return await self._call(agent, "read", {"path": path}, Version)

    async def write(self, agent: Agent, path: str, data: bytes, *, stamp: str | None) -> Version:
        await _permit(FileAccess(agent, "write", path))
        return (await self._call(agent, "write", {"path": path, "stamp": stamp}, Version, data))[0]

    async def glob(self, agent: Agent, pattern: str, path: str, *, limit: int) -> Found:
        return await self._search(agent, "glob", path, pattern=pattern, limit=limit)

    async def grep(
        self, agent: Agent, pattern: str, path: str, *, include: Sequence[str], **options: Any
    ) -> Found:
        return await self._search(agent, "grep", path, pattern=pattern, include=include, **options)

    async def run(self, agent: Agent, command: str, folder: str, *, timeout: float) -> Exit:
        await _permit(Spawn(agent, command, folder))
        setting = {"path": folder, "timeout": timeout, "environment": self._environment()}
        arguments = {"command": command, **setting}
        return (await self._call(agent, "run", arguments, Exit, patience=timeout + 30))[0]

    async def clip(self, agent: Agent, text: str) -> str:
        return (await self._call(agent, "clip", {}, str, text.encode(errors="replace")))[0]

    async def _search(self, agent: Agent, operation: str, path: str, **options: Any) -> Found:
        await _permit(FileAccess(agent, "search", path))
        arguments = {"path": path, "seconds": SEARCH_SECONDS, **options}
        return (await self._call(agent, operation, arguments, Found))[0]

    async def _call(
        self,
        agent: Agent,
        operation: str,
        arguments: dict[str, Any],
        kind: type[T],
        payload: bytes = b"",
        patience: float = 30,
    ) -> tuple[T, bytes]:
        link, _ = await self._pool.reach(agent)
        value, data = await link.call(agent.session.id, operation, arguments, payload, patience)
        try:
            return shape_of(kind).check(value, ""), data
        except SchemaError as fault:
            raise WorldError("failed", f"The worker's reply is malformed: {fault}") from None


async def _permit(act: FileAccess | Spawn) -> None:
    ctx = act.agent.ctx
    denial = await (ctx.serial(PROCESS, act) if isinstance(act, Spawn) else ctx.serial(FILE, act))
    if denial is not None:
        raise WorldError("denied", f"Denied: {denial}")
