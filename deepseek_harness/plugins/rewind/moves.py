"""Works out from logged changes what puts each file back, and does it."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from ...core.agents import Agent
from ...core.events import Event
from ...core.revisit import FileStep
from ...core.world import World, WorldError
from ...schema import SchemaError, shape_of
from ...worker.snapshot import FOLDER
from .paths import from_log, to_log
from .recorder import CHANGED, look
from .vault import Vault, id_in

_CHANGES, _PATHS = shape_of(dict[str, tuple[str | None, ...]]), shape_of(list[str])


class Change(NamedTuple):
    seq: int
    before: str | None
    after: str | None
    unsure: bool


class Move(NamedTuple):
    step: FileStep
    now: str | None
    target: str | None
    implied: bool = False
    """For a folder that comes or goes with what is in it, and needs no mention."""


class Mover:
    def __init__(self, agent: Agent, world: World, vault: Vault) -> None:
        self._agent, self._world, self._vault = agent, world, vault

    async def plan(self, events: Iterable[Event]) -> list[Move]:
        """In the order of their paths, so a folder comes before what it holds."""
        moves: list[Move] = []
        inside: dict[str, list[Move]] = {}
        chains = _chains(self._agent.workspace, events)
        firsts = (chain[0].before for chain in chains.values())
        unsaved = {id_in(state) for state in firsts if state and not self._vault.has(state)}
        for path in sorted(chains, reverse=True):
            if move := await self._move(path, chains[path], inside.get(path, []), unsaved):
                moves.append(move)
                inside.setdefault(os.path.dirname(path), []).append(move)
        return moves[::-1]

    async def _move(
        self, path: str, chain: list[Change], inside: list[Move], unsaved: set[str]
    ) -> Move | None:
        target = chain[0].before
        try:
            now, _, data = await look(self._world, self._agent, path)
        except WorldError:
            return Move(FileStep(path, "lost", False), None, None)
        if _same(now, target):
            return None
        if target and not _is_folder(target) and self._vault.content(target) is None:
            return Move(FileStep(path, "lost", False), now, target)
        only_copy = now is not None and not _is_folder(now) and id_in(now) in unsaved
        step = FileStep(path, "restore" if target else "delete", only_copy or _foreign(chain, now))
        if _is_folder(now) and not target:
            going = [move.step for move in inside if move.step.action == "delete"]
            if data.count(0) > len(going):
                return None  # something in it stays
            if going:
                step = step._replace(conflict=any(each.conflict for each in going))
            return Move(step, now, target, bool(going))
        if _is_folder(target) and not now and inside:
            conflict = all(move.step.conflict for move in inside)
            return Move(step._replace(conflict=conflict), now, target, True)
        return Move(step, now, target)

    async def apply(self, moves: list[Move]) -> list[str]:
        """What is there now is kept and logged first. Returns what went wrong."""
        agent, faults = self._agent, list[str]()
        for move in moves:
            state, _, data = await look(self._world, agent, move.step.path)
            if state:
                self._vault.keep(state, data)
        if moves:
            changes = {to_log(agent.workspace, m.step.path): [m.now, m.target] for m in moves}
            agent.session.append(CHANGED, {"changes": changes})
            await agent.session.sync()
        for step, now, target, _ in _in_order(moves):
            try:
                data = self._vault.content(target) if target else None
                await self._world.restore(agent, step.path, target, now, data or b"")
            except WorldError as error:
                faults.append(f"Not restored: {error}")
        return faults


def _in_order(moves: list[Move]) -> list[Move]:
    """A folder is emptied before it goes, and filled before it is made read-only."""
    first, last = [move for move in reversed(moves) if not move.target], list[Move]()
    for move in moves:
        if move.target and _is_folder(move.target):
            writable = f"{int(move.target.split()[0], 8) | 0o700:o} {FOLDER}"
            first.append(move._replace(target=writable))
            last += [move._replace(now=writable)] * (writable != move.target)
        elif move.target:
            first.append(move)
    return first + last[::-1]


def _is_folder(state: str | None) -> bool:
    return state is not None and id_in(state) == FOLDER


def _foreign(chain: list[Change], now: str | None) -> bool:
    """Each state must follow from the one before. A write that failed changed nothing."""
    links = zip(chain, [*(change.before for change in chain[1:]), now], strict=True)
    return any(c.unsure or not (_same(s, c.after) or _same(s, c.before)) for c, s in links)


def _same(one: str | None, other: str | None) -> bool:
    """The mode of a file that a tool created is not known, and stands as `?`."""
    if one and other and "?" in (one[0], other[0]):
        return id_in(one) == id_in(other)
    return one == other


def _chains(workspace: str, events: Iterable[Event]) -> dict[str, list[Change]]:
    chains: dict[str, list[Change]] = {}
    for seq, _, _, data in events:
        try:
            changes: dict[str, tuple[str | None, ...]] = _CHANGES.check(data.get("changes", {}), "")
            foreign: set[str] = set(_PATHS.check(data.get("foreign", []), ""))
        except SchemaError:
            continue
        since = data.get("since")
        for name, (before, after, *_) in ((p, (*pair, None, None)) for p, pair in changes.items()):
            path, unsure = from_log(workspace, name), bool(data.get("unsure")) or name in foreign
            # A span's change takes in the writes that were recorded during it.
            earlier = [c for c in chains.get(path, ()) if type(since) is not int or c.seq < since]
            chains[path] = [*earlier, Change(seq, before, after, unsure)]
    return chains
