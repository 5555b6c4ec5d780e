"""Reading, adding up and forking stored sessions, and the services that find and rewind them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal, NamedTuple, Protocol

from ..kernel import Service
from ..schema import Json
from .agents import Agent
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


class Finder(Protocol):
    """Each result is a JSON object about one session. The most recently used come first."""

    async def list(self, workspace: str | None, limit: int) -> Sequence[Json]: ...

    async def search(self, words: str, workspace: str | None, limit: int) -> Sequence[Json]: ...


class FileStep(NamedTuple):
    path: str
    action: Literal["restore", "delete", "lost"]
    """"lost" is for a file whose earlier content was not saved."""
    conflict: bool
    """It holds changes that are not the agent's, which going back would overwrite."""


class Rewinding(NamedTuple):
    """What a rewind would do, or has done."""

    removed_messages: int
    restored_messages: int
    files: list[FileStep]
    gaps: list[str]
    """What it cannot put back."""


class Rewinder(Protocol):
    async def rewind(
        self,
        agent: Agent,
        turn: int | None,
        *,
        conversation: bool = True,
        files: bool = True,
        apply: bool = False,
        force: bool = False,
    ) -> Rewinding:
        """To before `turn`, or with None to before the last rewind. Without `apply`, a preview.

        Files with a conflict are left alone, unless `force` is set.
        """
        ...


FINDER = Service[Finder]("session-finder")
REWINDER = Service[Rewinder]("rewinder")
