"""Reading, adding up and forking stored sessions."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from ..schema import Json
from .errors import ConfigError
from .events import Event, Lines, header_in
from .history import SPENDING, History, spending
from .secrets import Secrets
from .sessions import Session, Sessions, new_session_id
from .stream import Usage

MAX_TITLE = 80


def events_of(lines: Iterable[bytes]) -> Iterator[Event]:
    """Only those that the session itself accepts, so their data has the usual shape."""
    return History().fold(Lines(lines))


@dataclass
class Totals:
    """Of a turn or a session."""

    steps: int = 0
    usage: Usage = Usage()  # noqa: RUF009
    cost: float = 0
    seconds: float = 0

    def to_json(self) -> Json:
        spent = {"usage": self.usage.to_json(), "cost": round(self.cost, 8)}
        return {"steps": self.steps, **spent, "seconds": round(self.seconds, 3)}


class Ledger:
    """Adds up a session's events. Its title is the start of its first prompt, so costs nothing."""

    def __init__(self) -> None:
        self.title = ""
        self.total = Totals()
        self.turns: dict[int, Totals] = {}
        self._turn: Totals | None = None
        self._time = 0

    def add(self, event: Event) -> None:
        if event.type == "turn/start":
            self._turn, self._time = self.turns.setdefault(event.data["turn"], Totals()), event.time
        elif event.type == "user/message" and event.data["source"].get("kind") == "user":
            words = " ".join(str(block.get("text", "")) for block in event.data["content"])
            self.title = self.title or " ".join(words[: 4 * MAX_TITLE].split())[:MAX_TITLE]
        usage, cost = spending(event.data) if event.type in SPENDING else (None, 0)
        # What closes a turn is logged at recovery too, maybe days later, and takes no time.
        works = self._turn and event.type not in _CLOSING and not _is_stand_in(event)
        seconds = max(event.time - self._time, 0) / 1000 if works else 0
        self._time = event.time
        for totals in filter(None, (self.total, self._turn)):
            totals.steps += event.type == "step/start"
            totals.usage = totals.usage.plus(usage) if usage else totals.usage
            totals.cost, totals.seconds = totals.cost + cost, totals.seconds + seconds
        self._turn = None if event.type == "turn/end" else self._turn


_CLOSING = ("step/end", "turn/end")


def _is_stand_in(event: Event) -> bool:
    return event.type == "tool/result" and "the harness stopped" in str(event.data["message"])[:400]


async def fork(
    store: Sessions, source: str, turn: int | None = None, new_id: str | None = None
) -> str:
    """A new session with the history up to the end of `turn`, or with all of it. Returns its id."""
    lines = Lines(store.read(source))
    ends = (event.data.get("turn") for event in lines if event.type == "turn/end")
    # Reading stops at that turn's end, or else at the log's.
    if not any(turn is not None and ended == turn for ended in ends) and turn is not None:
        raise ConfigError(f"Session {source} has no finished turn {turn}.")
    header = header_in(next(store.read(source), b"")) or {}
    new_id, workspace = new_id or new_session_id(), str(header.get("workspace", ""))
    origin = {"workspace": workspace, "parent": source, "seedLength": lines.next_seq}
    store.create({"id": new_id, **origin}, islice(store.read(source), bool(header), lines.number))
    journal = store.open(new_id, workspace)
    try:
        session = Session(journal, Secrets())
        await session.recover()
        for queue in session.history.inbox:  # queued input belongs to the original's future
            session.dequeue(queue, drop=True)
    finally:
        await journal.close()
    return new_id
