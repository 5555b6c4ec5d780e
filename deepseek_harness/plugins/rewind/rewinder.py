"""Goes back to an earlier point of the log. That is logged too, so it can be gone back on."""

from typing import NamedTuple

from ...core.agents import Agent
from ...core.archive import events_of
from ...core.errors import ConfigError
from ...core.events import Lines
from ...core.history import History, edit
from ...core.messages import Message, user_message
from ...core.revisit import Rewinding
from ...core.sessions import Sessions
from ...core.timeline import BEGUN, REWOUND, Point, Timeline
from ...core.world import World
from ...schema import Json
from .moves import Move, Mover
from .recorder import CHANGED, GAP
from .vault import Vault

_NOTE = "rewind"


class Distance(NamedTuple):
    """All that lies between now and a point."""

    point: Point
    removed: list[Message]
    restored: list[Message]
    moves: list[Move]
    gaps: list[str]
    notes: list[Message]
    """What was waiting to tell the model of rewinds, at that point."""

    @property
    def possible(self) -> list[Move]:
        return [move for move in self.moves if move.step.action != "lost"]


class Rewind:
    def __init__(
        self, name: str, agent: Agent, store: Sessions, world: World, vault: Vault
    ) -> None:
        self._name, self._agent, self._mover = name, agent, Mover(agent, world, vault)
        self._read = lambda: store.read(agent.session.id)
        self._timeline = Timeline(events_of(self._read()))

    async def run(
        self,
        turn: int | None,
        conversation: bool = True,
        files: bool = True,
        apply: bool = False,
        force: bool = False,
    ) -> Rewinding:
        way, session = await self._find(turn, files), self._agent.session
        removed, restored = (way.removed, way.restored) if conversation else ([], [])
        moves, gaps = (way.moves, way.gaps) if files else ([], [])
        if apply:
            doable = [m for m in way.possible if files and (force or not m.step.conflict)]
            out_of_step = not conversation and bool(way.removed or way.restored)
            undo = self._undo_record(way, doable, out_of_step) if turn is None else {}
            session.append(BEGUN, {"turn": turn, **undo})
            gaps += await self._mover.apply(doable)
            if removed or restored:
                edits = [edit(removed, restored)]
                session.append(REWOUND, {"plugin": self._name, "turn": turn, "edits": edits})
            if files and not out_of_step:
                self._replace_notes(way.notes)
            elif doable:
                self._tell_model(doable, "restored" if turn is None else "took back changes to")
            await session.sync()
        steps = [move.step for move in moves if not move.implied]
        return Rewinding(len(removed), len(restored), steps, gaps)

    async def _find(self, turn: int | None, files: bool) -> Distance:
        session, timeline = self._agent.session, self._timeline
        if turn is not None:
            if turn not in timeline.starts:
                raise ConfigError(f"Session {session.id} has turns 1 to {session.history.turn}.")
            return await self._measure(timeline.starts[turn], files)
        for point in reversed(timeline.undoable):  # past those that left nothing to take back
            way = await self._measure(point, files=True)
            if way.removed or way.restored or way.possible or point is timeline.undoable[0]:
                return way
        cause = "has no rewind left to undo" if timeline.rewound else "was never rewound"
        raise ConfigError(f"Session {session.id} {cause}.")

    async def _measure(self, point: Point, files: bool) -> Distance:
        history = History()
        any(event.seq >= point.seq for event in history.fold(Lines(self._read())))
        then, now = history.messages, self._agent.session.history.messages
        pairs = enumerate(zip(then, now, strict=False))
        same = next(
            (n for n, (a, b) in pairs if a.to_json() != b.to_json()), min(len(then), len(now))
        )
        events = events_of(self._read()) if files else ()
        later = [e for e in events if e.seq >= point.seq and e.type in (CHANGED, GAP)]
        causes = sorted({str(event.data.get("cause")) for event in later if event.type == GAP})
        gaps = [f"What commands changed was not recorded, as {cause}." for cause in causes]
        moves = await self._mover.plan(later)
        return Distance(point, now[same:], then[same:], moves, gaps, _notes(history))

    def _undo_record(self, way: Distance, doable: list[Move], out_of_step: bool) -> Json:
        """A partial undo can be finished by the next. One that overwrites work can be undone."""
        worked = any(start.seq > way.point.seq for start in self._timeline.starts.values())
        return {
            "to": way.point.seq,
            "partial": out_of_step or len(doable) < len(way.possible),
            "overwrites": worked or way.point.undo or any(move.step.conflict for move in doable),
        }

    def _tell_model(self, moves: list[Move], what: str) -> None:
        names = ", ".join([move.step.path for move in moves if not move.implied][:50])
        self._agent.session.enqueue("next-step", [user_message(f"The user {what}: {names}", _NOTE)])

    def _replace_notes(self, notes: list[Message]) -> None:
        session = self._agent.session
        if [note.id for note in _notes(session.history)] != [note.id for note in notes]:
            waiting = session.dequeue("next-step", drop=True)
            if kept := [*notes, *(each for each in waiting if each.source.get("kind") != _NOTE)]:
                session.enqueue("next-step", kept)


def _notes(history: History) -> list[Message]:
    return [each for each in history.inbox["next-step"] if each.source.get("kind") == _NOTE]
