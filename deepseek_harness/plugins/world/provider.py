"""Asks policy about each operation, and has the right worker carry it out."""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import asynccontextmanager
from itertools import accumulate, pairwise
from typing import Any, TypeVar

from ...core.agents import Agent
from ...core.permissions import (
    FULL_ACCESS,
    NO_RIGHTS,
    READ_ONLY,
    UNCONFINED,
    WORKSPACE_WRITE,
    Mode,
    Rights,
)
from ...core.world import (
    FILE,
    PROCESS,
    Excerpt,
    Exit,
    FileAccess,
    Found,
    Location,
    Place,
    Snapshot,
    Spawn,
    Version,
    WorldError,
)
from ...kernel import log
from ...schema import Json, SchemaError, shape_of
from .environment import hook_environment
from .pool import Pool, Worker

T = TypeVar("T")

SEARCH_SECONDS = 25
MAX_OUTPUT, MAX_HOOK_OUTPUT = 50_000, 8 << 20


class WorkerWorld:
    def __init__(
        self,
        pool: Pool,
        environment: Callable[[], dict[str, str]],
        encoding: str,
        grants: Callable[[str], bool],
    ) -> None:
        self._grants = grants
        self.encoding = encoding
        self._pool = pool
        self._environment = environment

    async def describe(self, agent: Agent) -> Place:
        return (await self._pool.reach(agent)).place

    async def warm(self, workspace: str) -> None:
        await self._pool.warm(workspace)

    async def inspect(self, workspace: str, mode: Mode) -> Place:
        async with self._pool.once(workspace, mode, NO_RIGHTS) as worker:
            return worker.place

    async def locate(self, agent: Agent, path: str) -> Location:
        return (await self._call(agent, "locate", {"path": path}, Location))[0]

    async def read_lines(self, agent: Agent, path: str, *, offset: int, limit: int) -> Excerpt:
        await _permit(FileAccess(agent, "read", path))
        arguments = {
            "path": path,
            "offset": offset,
            "limit": limit,
            "encoding": self.encoding,
            "room": _room(agent),
        }
        return (await self._call(agent, "read_lines", arguments, Excerpt))[0]

    async def read(self, agent: Agent, path: str) -> tuple[Version, bytes]:
        await _permit(FileAccess(agent, "read", path))
        return await self._call(agent, "read", {"path": path}, Version)

    async def write(
        self, agent: Agent, path: str, data: bytes, *, stamp: str | None, rights: Rights = NO_RIGHTS
    ) -> Version:
        await _permit(FileAccess(agent, "write", path, data))
        if rights:
            where = await self.locate(agent, path)
            if where.path not in rights or where.access in ("guard", "hide"):
                raise WorldError("sandbox", f"{path} is no longer the file that was approved.")
            # A file is replaced through its folder. This worker does nothing else with it.
            folder = (
                where.existing if where.existing != where.path else where.path.rpartition("/")[0]
            )
            path, rights = where.path, frozenset([folder or "/"])
        async with self._worker(agent, rights) as worker:
            arguments = {"path": path, "stamp": stamp}
            return (await _call(worker, agent, "write", arguments, Version, data))[0]

    async def glob(self, agent: Agent, pattern: str, path: str, *, limit: int) -> Found:
        return await self._search(agent, "glob", path, pattern=pattern, limit=limit)

    async def grep(self, agent: Agent, pattern: str, path: str, **options: Any) -> Found:
        return await self._search(
            agent, "grep", path, pattern=pattern, encoding=self.encoding, **options
        )

    async def run(
        self, agent: Agent, command: str, folder: str, *, timeout: float, rights: Rights = NO_RIGHTS
    ) -> Exit:
        await _permit(Spawn(agent, command, folder))
        async with self._worker(agent, rights - {UNCONFINED}) as worker:
            if UNCONFINED not in rights:
                _require_confinement(worker)
            setting = {"path": folder, "environment": self._environment(), "room": _room(agent)}
            return await self._run(worker, agent, command, setting, timeout)

    async def run_hook(
        self, agent: Agent, command: str, given: bytes, *, timeout: float, confined: bool
    ) -> Exit:
        worker = await self._pool.reach(agent, None if confined else FULL_ACCESS)
        _require_confinement(worker)
        environment = hook_environment(
            self._environment(), command, worker.place.workspace, confined
        )
        setting = {"path": ".", "environment": environment, "room": MAX_HOOK_OUTPUT}
        return await self._run(worker, agent, command, setting, timeout, given)

    async def snapshot(self, agent: Agent, previous: bytes, also: Sequence[str] | None) -> Snapshot:
        worker = await self._confined(agent)
        arguments = {
            "also": also,
            "use_git": "writes" not in worker.place.lacks,
            "seconds": SEARCH_SECONDS,
        }
        return (await _call(worker, agent, "snapshot", arguments, Snapshot, previous))[0]

    async def capture(self, agent: Agent, path: str) -> tuple[str | None, bytes]:
        state, data = await self._call(agent, "capture", {"path": path}, str)
        return state or None, data

    async def from_git(self, agent: Agent, ids: Sequence[str]) -> list[bytes]:
        if "writes" in (worker := await self._confined(agent)).place.lacks:
            return []
        sizes, data = await _call(worker, agent, "from_git", {"ids": ids}, list[int])
        return [data[start:end] for start, end in pairwise([0, *accumulate(sizes)])]

    async def restore(
        self, agent: Agent, path: str, state: str | None, expected: str | None, data: bytes
    ) -> None:
        arguments = {"path": path, "state": state, "expected": expected}
        inside = path.startswith(f"{agent.workspace}/")
        folder = (
            agent.workspace
            if inside
            else (await self.locate(agent, path.rpartition("/")[0] or "/")).existing
        )
        if not self._grants(WORKSPACE_WRITE if inside else folder):
            raise WorldError("denied", f"the administrator's policy forbids writing {path}")
        if inside:
            await _call(
                await self._pool.reach(agent, WORKSPACE_WRITE),
                agent,
                "restore",
                arguments,
                object,
                data,
            )
        else:
            async with self._pool.once(agent.workspace, READ_ONLY, frozenset([folder])) as worker:
                await _call(worker, agent, "restore", arguments, object, data)

    async def _confined(self, agent: Agent) -> Worker:
        """Git is never run unconfined: a repository's settings can name programs."""
        return await self._pool.reach(
            agent, READ_ONLY if self._pool.mode(agent) == FULL_ACCESS else None
        )

    async def clip(self, agent: Agent, text: str) -> str:
        return (
            await self._call(
                agent, "clip", {"room": _room(agent)}, str, text.encode(errors="replace")
            )
        )[0]

    @asynccontextmanager
    async def _worker(self, agent: Agent, rights: Rights) -> AsyncGenerator[Worker]:
        if rights:
            async with self._pool.once(agent.workspace, self._pool.mode(agent), rights) as worker:
                yield worker
        else:
            yield await self._pool.reach(agent)

    async def _run(
        self,
        worker: Worker,
        agent: Agent,
        command: str,
        setting: Json,
        timeout: float,
        given: bytes = b"",
    ) -> Exit:
        arguments = {"command": command, "timeout": timeout, **setting}
        ended, _ = await _call(worker, agent, "run", arguments, Exit, given, timeout + 60)
        for note in ended.notes:
            agent.session.append("sandbox/report", {"message": note})
            log.warning("%s", note)
        return ended

    async def _search(self, agent: Agent, operation: str, path: str, **options: Any) -> Found:
        await _permit(FileAccess(agent, "search", path))
        arguments = {"path": path, "seconds": SEARCH_SECONDS, **options}
        return (await self._call(agent, operation, arguments, Found))[0]

    async def _call(
        self, agent: Agent, operation: str, arguments: Json, kind: type[T], payload: bytes = b""
    ) -> tuple[T, bytes]:
        return await _call(
            await self._pool.reach(agent), agent, operation, arguments, kind, payload
        )


async def _call(
    worker: Worker,
    agent: Agent,
    operation: str,
    arguments: Json,
    kind: type[T],
    payload: bytes = b"",
    patience: float = 30,
) -> tuple[T, bytes]:
    value, data = await worker.link.call(agent.session.id, operation, arguments, payload, patience)
    try:
        return shape_of(kind).check(value, ""), data
    except SchemaError as fault:
        raise WorldError("failed", f"The worker's reply is malformed: {fault}") from None


def _room(agent: Agent) -> int:
    return min(agent.result_limit - 500, MAX_OUTPUT)  # for the notes that a tool adds


def _require_confinement(worker: Worker) -> None:
    if "writes" in worker.place.lacks:
        raise WorldError(
            "sandbox",
            " ".join(["Running this unconfined was not approved.", *worker.place.gaps[:2]]),
        )


async def _permit(act: FileAccess | Spawn) -> None:
    ctx = act.agent.ctx
    denial = await (ctx.serial(PROCESS, act) if isinstance(act, Spawn) else ctx.serial(FILE, act))
    if denial is not None:
        raise WorldError("denied", f"Denied: {denial}")
