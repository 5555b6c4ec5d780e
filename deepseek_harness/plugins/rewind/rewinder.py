"""Goes back to an earlier point of the log. That is logged too, so it can be gone back on."""

from collections.abc import Iterable
from typing import NamedTuple

from ...core.agents import Agent
from ...core.archive import events_of
from ...core.errors import ConfigError
from ...core.events import Event, Lines
from ...core.history import History, edit
from ...core.messages import Message, user_message
from ...core.revisit import FileStep, Rewinding
from ...core.sessions import Sessions
from ...core.world import World, WorldError
from ...schema import SchemaError, shape_of
from .recorder import CHANGED, GAP
from .vault import Vault, id_in

BEGUN = "session/rewinding"
_CHANGES = shape_of(dict[str, tuple[str | None, ...]])


class Change(NamedTuple):
    seq: int
    before: str | None
    after: str | None
    unsure: bool


class Move(NamedTuple):
    step: FileStep
    now: str | None
    target: str | None


class Rewind:
    def __init__(
        self, name: str, agent: Agent, store: Sessions, world: World, vault: Vault
    ) -> None:
        self._name, self._agent, self._world, self._vault = name, agent, world, vault
        self._read = lambda: store.read(agent.session.id)

    async def run(
        self,
        turn: int | None,
        conversation: bool = True,
        files: bool = True,
        apply: bool = False,
        force: bool = False,
    ) -> Rewinding:
        point, session = self._point(turn), self._agent.session
        then, now = self._messages_at(point), session.history.messages
        pairs = enumerate(zip(then, now, strict=False))
        same = next(
            (n for n, (a, b) in pairs if a.to_json() != b.to_json()), min(len(then), len(now))
        )
        removed, restored = (now[same:], then[same:]) if conversation else ([], [])
        later = [e for e in events_of(self._read()) if e.seq >= point and e.type in (CHANGED, GAP)]
        moves = await self._moves(later) if files else []
        causes = sorted({str(event.data.get("cause")) for event in later if event.type == GAP})
        gaps = [f"What commands changed was not recorded, as {cause}." for cause in causes] * files
        if apply:
            session.append(BEGUN, {"turn": turn})
            doable = [
                m for m in moves if m.step.action != "lost" and (force or not m.step.conflict)
            ]
            gaps += await self._move_files(doable)
            if removed or restored:
                edits = [edit(removed, restored)]
                session.append(
                    "session/rewound", {"plugin": self._name, "turn": turn, "edits": edits}
                )
            elif doable and not conversation:
                names = ", ".join(move.step.path for move in doable[:50])
                await self._agent.inject(
                    user_message(f"The user took back changes to: {names}", "rewind")
                )
            await session.sync()
        return Rewinding(len(removed), len(restored), [move.step for move in moves], gaps)

    def _point(self, turn: int | None) -> int:
        wanted = BEGUN if turn is None else "turn/start"
        marks = [event for event in events_of(self._read()) if event.type == wanted]
        if points := [event.seq for event in marks if turn in (None, event.data.get("turn"))]:
            return points[-1]
        known = (
            f"has turns 1 to {self._agent.session.history.turn}"
            if turn is not None
            else "was never rewound"
        )
        raise ConfigError(f"Session {self._agent.session.id} {known}.")

    def _messages_at(self, point: int) -> list[Message]:
        history = History()
        any(event.seq >= point for event in history.fold(Lines(self._read())))
        return history.messages

    async def _moves(self, events: Iterable[Event]) -> list[Move]:
        moves: list[Move] = []
        for path, chain in sorted(_chains(events).items()):
            target = chain[0].before
            try:
                now, _ = await self._world.capture(self._agent, path)
            except WorldError:
                moves.append(Move(FileStep(path, "lost", False), None, None))
                continue
            if _same(now, target):
                continue
            # Each state must follow from the one before. A write that failed changed nothing.
            links = zip(chain, [*(change.before for change in chain[1:]), now], strict=True)
            foreign = any(
                c.unsure or not (_same(s, c.after) or _same(s, c.before)) for c, s in links
            )
            saved = target is None or self._vault.content(target) is not None
            action = "lost" if not saved else "restore" if target else "delete"
            moves.append(Move(FileStep(path, action, foreign), now, target))
        return moves

    async def _move_files(self, moves: list[Move]) -> list[str]:
        """What is there now is kept and logged first. Returns what went wrong."""
        agent, faults = self._agent, list[str]()
        for move in moves:
            state, data = await self._world.capture(agent, move.step.path)
            if state:
                self._vault.keep(state, data)
        if moves:
            agent.session.append(
                CHANGED, {"changes": {m.step.path: [m.now, m.target] for m in moves}}
            )
            await agent.session.sync()
        for step, now, target in sorted(moves, key=lambda move: move.target is not None):
            try:
                data = self._vault.content(target) if target else None
                await self._world.restore(agent, step.path, target, now, data or b"")
            except WorldError as error:
                faults.append(f"Not restored: {error}")
        return faults


def _same(one: str | None, other: str | None) -> bool:
    """The mode of a file that a tool created is not known, and stands as `?`."""
    if one and other and "?" in (one[0], other[0]):
        return id_in(one) == id_in(other)
    return one == other


def _chains(events: Iterable[Event]) -> dict[str, list[Change]]:
    chains: dict[str, list[Change]] = {}
    for event in events:
        try:
            changes: dict[str, tuple[str | None, ...]] = _CHANGES.check(
                event.data.get("changes", {}), ""
            )
        except SchemaError:
            continue
        since = event.data.get("since")
        for path, (before, after, *_) in ((p, (*pair, None, None)) for p, pair in changes.items()):
            # A span's change takes in the writes that were recorded during it.
            earlier = [c for c in chains.get(path, ()) if type(since) is not int or c.seq < since]
            chains[path] = [
                *earlier,
                Change(event.seq, before, after, bool(event.data.get("unsure"))),
            ]
    return chains
