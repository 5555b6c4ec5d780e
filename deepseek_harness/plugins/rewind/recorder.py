"""Logs each change to a file with its state before, and keeps that content.

A write is recorded as it happens. What commands do is found by two snapshots: one before a turn's
first command, and one at its end. The time between them is a span.
"""

import asyncio
import os
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ...core.agents import Agent, Logged
from ...core.home import workspace_key
from ...core.world import FileAccess, Snapshot, Spawn, World, WorldError
from ...kernel import log
from .paths import to_log
from .span import Span
from .vault import Vault, id_in

CHANGED, SPAN, GAP = "files/changed", "files/snapshot", "files/unrecorded"
MAX_COPIES, MAX_COPIED_BYTES = 10_000, 512 << 20  # of files that git does not hold, at one time
_TABLE = "latest.table"


class Seen(NamedTuple):
    state: str | None
    changed: int
    """When, in nanoseconds."""
    data: bytes


async def look(world: World, agent: Agent, path: str) -> Seen:
    found, data = await world.capture(agent, path)
    state, _, changed = (found or " 0").rpartition(" ")
    return Seen(state or None, int(changed), data)


class Recorder:
    def __init__(self, world: World, folder: str) -> None:
        self._world = world
        self._folder = folder
        self._spans = WeakKeyDictionary[Agent, Span]()

    def vault(self, agent: Agent) -> Vault:
        return Vault(os.path.join(self._folder, workspace_key(agent.workspace)))

    async def before_file(self, access: FileAccess) -> None:
        if access.action != "write":
            return
        from ...worker.snapshot import FOLDER, content_id

        agent = access.agent
        if agent not in self._spans:
            await self.end_span(agent)  # one that a crash left open must be logged first
        where = await self._world.locate(agent, access.path)
        try:
            before, changed, data = await look(self._world, agent, path := where.path)
        except WorldError:
            return  # the write will meet the same fault
        if before:
            await asyncio.to_thread(self.vault(agent).keep, before, data)
        if span := self._spans.get(agent):
            span.written.add(path)
            if span.in_pause(changed):
                span.foreign.add(to_log(agent.workspace, path))
            span.begin_work()
        after = f"{before.split()[0] if before else '?'} {content_id(access.data)}"
        changes = {to_log(agent.workspace, path): [before, after]}
        while len(path := os.path.dirname(path)) > len(where.existing):
            changes[to_log(agent.workspace, path)] = [None, f"? {FOLDER}"]
        agent.session.append(CHANGED, {"changes": changes})

    async def before_command(self, spawn: Spawn) -> None:
        if spawn.agent not in self._spans:
            await self._begin_span(spawn.agent)
        self._spans[spawn.agent].begin_work()

    def on_event(self, logged: Logged) -> None:
        if logged.event.type == "tool/result" and (span := self._spans.get(logged.agent)):
            history = logged.agent.session.history
            if history.started_calls.isdisjoint(history.open_calls):
                span.end_work()

    async def _begin_span(self, agent: Agent) -> None:
        await self.end_span(agent)
        self._spans[agent], vault = Span(), self.vault(agent)
        if not (await self._world.describe(agent)).repository:
            agent.session.append(GAP, {"cause": "the workspace is not a git repository"})
        elif snapshot := await self._snapshot(agent, vault.get(_TABLE) or b""):
            await self._copy(agent, vault, snapshot)
            vault.put(f"{agent.session.id}.span", snapshot.table.encode())
            agent.session.append(SPAN, {"seq": agent.session.next_seq})

    async def end_span(self, agent: Agent) -> None:
        session, vault, span = agent.session, self.vault(agent), self._spans.pop(agent, None)
        if (since := session.history.latest.get(SPAN, {}).get("seq")) is None:
            return
        table = vault.get(name := f"{session.id}.span")
        if table is None:
            session.append(GAP, {"cause": "its snapshot belongs to another session"})
        elif snapshot := await self._snapshot(agent, table, sorted(span.written if span else ())):
            found = {to_log(agent.workspace, p): each for p, each in snapshot.changes.items()}
            await self._fetch(agent, vault, [before for before, *_ in found.values() if before])
            changes = {path: each[:2] for path, each in found.items()}
            # After a crash, nobody knows which of these the user made.
            blame = {"unsure": span is None, "foreign": span.foreign_among(found) if span else []}
            session.append(CHANGED, {"changes": changes, "since": since, **blame})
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
                state, _, data = await look(self._world, agent, path)
            except WorldError:
                continue
            if state and (room := room - len(data)) >= 0:
                vault.keep(state, data)

    async def _fetch(self, agent: Agent, vault: Vault, states: list[str]) -> None:
        """Out of the repository now, since a later `git gc` may drop them."""
        from ...worker.snapshot import FOLDER, UNSAVED

        wanted = sorted(
            {s for s in {*states} - {UNSAVED} if id_in(s) != FOLDER and not vault.has(s)}
        )
        while wanted and (contents := await self._world.from_git(agent, [*map(id_in, wanted)])):
            for state, data in zip(wanted, contents, strict=False):
                vault.keep(state, data)
            wanted = wanted[len(contents) :]
