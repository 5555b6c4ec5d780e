"""Logs each change to a file with its state before, and keeps that content.

A write is recorded as it happens. What commands do is found by two snapshots: one before a turn's
first command, and one at its end. The time between them is a span.
"""

import asyncio
import os
from weakref import WeakKeyDictionary

from ...core.agents import Agent
from ...core.home import workspace_key
from ...core.world import FileAccess, Snapshot, Spawn, World, WorldError
from ...kernel import log
from .vault import Vault, id_in

CHANGED, SPAN, GAP = "files/changed", "files/snapshot", "files/unrecorded"
MAX_COPIES, MAX_COPIED_BYTES = 10_000, 512 << 20  # of files that git does not hold, at one time
_TABLE = "latest.table"


class Recorder:
    def __init__(self, world: World, folder: str) -> None:
        self._world = world
        self._folder = folder
        self._written = WeakKeyDictionary[Agent, set[str]]()  # for agents that are in a span

    def vault(self, agent: Agent) -> Vault:
        return Vault(os.path.join(self._folder, workspace_key(agent.workspace)))

    async def before_file(self, access: FileAccess) -> None:
        if access.action != "write":
            return
        from ...worker.snapshot import content_id

        agent = access.agent
        if agent not in self._written:
            await self.end_span(agent)  # one that a crash left open must be logged first
        path = (await self._world.locate(agent, access.path)).path
        try:
            before, data = await self._world.capture(agent, path)
        except WorldError:
            return  # the write will meet the same fault
        if before:
            await asyncio.to_thread(self.vault(agent).keep, before, data)
        self._written.get(agent, set()).add(path)
        after = f"{before.split()[0] if before else '?'} {content_id(access.data)}"
        agent.session.append(CHANGED, {"changes": {path: [before, after]}})

    async def before_command(self, spawn: Spawn) -> None:
        agent, vault = spawn.agent, self.vault(spawn.agent)
        if agent in self._written:
            return
        await self.end_span(agent)
        self._written[agent] = set()
        if not (await self._world.describe(agent)).repository:
            agent.session.append(GAP, {"cause": "the workspace is not a git repository"})
        elif snapshot := await self._snapshot(agent, vault.get(_TABLE) or b""):
            await self._copy(agent, vault, snapshot)
            vault.put(f"{agent.session.id}.span", snapshot.table.encode())
            agent.session.append(SPAN, {"seq": agent.session.next_seq})

    async def end_span(self, agent: Agent) -> None:
        session, vault, written = agent.session, self.vault(agent), self._written.pop(agent, None)
        if (since := session.history.latest.get(SPAN, {}).get("seq")) is None:
            return
        table = vault.get(name := f"{session.id}.span")
        if table is None:
            session.append(GAP, {"cause": "its snapshot belongs to another session"})
        elif snapshot := await self._snapshot(agent, table, sorted(written or ())):
            await self._fetch(
                agent, vault, [before for before, _ in snapshot.changes.values() if before]
            )
            changes = {
                os.path.join(agent.workspace, p): pair for p, pair in snapshot.changes.items()
            }
            # After a crash, nobody knows which of these the user made.
            session.append(CHANGED, {"changes": changes, "since": since, "unsure": written is None})
        session.append(SPAN, {"seq": None})
        vault.discard(name)

    async def _snapshot(
        self, agent: Agent, table: bytes, also: list[str] | None = None
    ) -> Snapshot | None:
        try:
            snapshot = await self._world.snapshot(agent, table, also)
            self.vault(agent).put(_TABLE, snapshot.table.encode())
            if snapshot.complete:
                return snapshot
            cause = "reading the workspace took too long"
        except WorldError as error:
            cause = str(error)
        log.warning("What commands do in this turn cannot be rewound: %s", cause)
        agent.session.append(GAP, {"cause": cause})
        return None

    async def _copy(self, agent: Agent, vault: Vault, snapshot: Snapshot) -> None:
        room = MAX_COPIED_BYTES
        wanted = [path for path, state in snapshot.loose.items() if not vault.has(state)]
        for path in sorted(wanted, key=lambda path: path.count("/"))[:MAX_COPIES]:
            try:
                state, data = await self._world.capture(agent, path)
            except WorldError:
                continue
            if state and (room := room - len(data)) >= 0:
                vault.keep(state, data)

    async def _fetch(self, agent: Agent, vault: Vault, states: list[str]) -> None:
        """Out of the repository now, since a later `git gc` may drop them."""
        wanted = sorted({state for state in states if not vault.has(state)})
        while wanted and (contents := await self._world.from_git(agent, [*map(id_in, wanted)])):
            for state, data in zip(wanted, contents, strict=False):
                vault.keep(state, data)
            wanted = wanted[len(contents) :]
