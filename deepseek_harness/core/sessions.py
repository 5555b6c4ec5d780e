"""A session is an append-only log of events, and the state that they fold into."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Protocol

from ..kernel import Service
from ..schema import Json
from .events import Ending, Event, Lines
from .history import EDITS, History, Queue, unfinished
from .messages import Message
from .secrets import Secrets

_STATE = 1  # raise it whenever the fold, or what History keeps, changes
_CAUSES = {
    "blocked": "a limit ended the turn",
    "aborted": "the turn was cancelled",
    "interrupted": "the harness stopped",
}


class Journal(Protocol):
    """Where one session's lines are kept. It is open for this writer only.

    Every method raises StorageError for a fault of the medium.
    """

    id: str
    workspace: str
    location: str
    """Where other programs can read it, if anywhere."""

    def recall(self) -> Json | None:
        """What `remember` was last given, if the lines written before that are unchanged."""
        ...

    def lines(self, recalled: bool) -> Iterable[bytes]:
        """The stored lines, oldest first: all, or those after what was recalled."""
        ...

    def remember(self, state: Json) -> None:
        """Keep what the lines so far fold into. It is only a cache, so this never fails."""
        ...

    def write(self, line: bytes) -> None:
        """Hand a line to the operating system, so that it outlives this process."""
        ...

    async def sync(self) -> None:
        """Make what was written outlive the machine."""
        ...

    async def close(self) -> None: ...


class Sessions(Protocol):
    """The store. Only `open`, `create` and `delete` write."""

    def open(self, session_id: str, workspace: str) -> Journal:
        """Open this session for writing. If there is none, create it for `workspace`."""
        ...

    def latest(self, workspace: str) -> str | None:
        """The id of the workspace's most recently used session."""
        ...

    def read(self, session_id: str) -> Iterator[bytes]:
        """Its lines, header first, even while another process writes it."""
        ...

    def create(self, header: Json, lines: Iterable[bytes]) -> None:
        """Store a whole session, or nothing. The header has at least `id` and `workspace`."""
        ...

    def delete(self, session_id: str) -> None: ...

    def stamps(self) -> dict[str, tuple[int, int]]:
        """For each session, when it last changed (in nanoseconds), and its size."""
        ...


def new_session_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(4).hex()}"


class Session:
    def __init__(self, journal: Journal, secrets: Secrets) -> None:
        self.id = journal.id
        self.location = journal.location
        self.publish: Callable[[Event], None] = lambda event: None
        self._journal = journal
        self._secrets = secrets
        self._unpublished = deque[Event]()
        self._withholding = False
        self.history, lines = _resume(journal)
        deque(self.history.fold(lines), maxlen=0)
        self.damaged = lines.damaged
        """The numbers of the stored lines that could not be read."""
        self.next_seq, self._lines = lines.next_seq, lines.number

    def append(self, type: str, data: Json) -> Event:
        """Log an event. Memory gets what a reader of the line would, never the caller's copy."""
        draft = Event(self.next_seq, type, time.time_ns() // 1_000_000, data)
        event, line = draft.cleaned(self._secrets)
        change = self.history.read(event)
        self._journal.write(line)
        self.next_seq, self._lines = self.next_seq + 1, self._lines + 1
        change()
        if type in EDITS:  # much of the log is now dead weight, which resuming can skip
            place = {"lines": self._lines, "seq": self.next_seq, "damaged": self.damaged}
            self._journal.remember({"version": _STATE, **place, "history": self.history.to_json()})
        self._unpublished.append(event)
        if not self._withholding:
            self._publish_all()
        return event

    def append_in_step(self, type: str, data: Json) -> Event:
        return self.append(type, {"turn": self.history.turn, "step": self.history.step, **data})

    async def sync(self) -> None:
        await self._journal.sync()

    def enqueue(self, queue: Queue, messages: Sequence[Message]) -> None:
        inserted = [message.to_json() for message in messages]
        start = len(self.history.inbox[queue])
        self.append("agent/inbox/spliced", {"target": queue, "start": start, "inserted": inserted})

    def dequeue(self, queue: Queue, count: int | None = None, drop: bool = False) -> list[Message]:
        """Input that is not dropped returns to the inbox if its turn is cut short."""
        if messages := self.history.inbox[queue][:count]:
            removal = {"removedCount": len(messages), "removed": [m.id for m in messages]}
            splice: Json = {"target": queue, "start": 0, "inserted": [], **removal}
            self.append("agent/inbox/spliced", {**splice, "dropped": True} if drop else splice)
        return messages

    def start_step(self, messages: Sequence[Message]) -> None:
        self.append_in_step("step/start", {"step": self.history.step + 1, "inputs": len(messages)})
        for message in messages:
            self.append("user/message", message.to_json())

    def add_result(self, result: Message) -> None:
        meta = {"meta": dict(result.meta)} if result.meta else {}
        self.append_in_step("tool/result", {"message": result.to_json(), **meta})

    def end_step(self, cause: str = "the step ended") -> None:
        """Give each call that is still open its one result, in call order, and close the step."""
        history = self.history
        for call in list(history.open_calls.values()):
            self.add_result(unfinished(call, call.id in history.started_calls, cause))
        if history.in_step:
            self.append_in_step("step/end", {})

    async def end_turn(self, ending: Ending) -> Ending:
        """Close whatever the turn left open, and return the ending as it was logged.

        Observers hear of the end only when it is on disk.
        """
        self.end_step(_CAUSES.get(ending.kind, "the turn failed"))
        # Input that was rejected, or that may have caused the error, would only do so again.
        at_fault = ending.kind == "error" or (
            ending.error and ending.error.code == "input_rejected"
        )
        if self.history.claimed and ending.kind != "completed" and not at_fault:
            self.enqueue("next-step", self.history.claimed)
        self._withholding = True
        try:
            event = self.append("turn/end", {"turn": self.history.turn, "reason": ending.to_json()})
            await self.sync()
        finally:
            self._publish_all()
        return Ending.from_json(event.data["reason"])

    async def recover(self) -> None:
        """Close the turn that a crash or a failed write left open. Nothing is run again."""
        if self.history.in_turn or self.history.open_calls:
            await self.end_turn(Ending("interrupted"))

    def _publish_all(self) -> None:
        self._withholding = True  # an observer may append, and all must hear events in order
        try:
            while self._unpublished:
                self.publish(self._unpublished.popleft())
        finally:
            self._withholding = False


def _resume(journal: Journal) -> tuple[History, Lines]:
    if (state := journal.recall()) and state.get("version") == _STATE:
        with suppress(KeyError, TypeError, ValueError):
            history = History.from_json(state["history"])
            lines = Lines(journal.lines(recalled=True), state["lines"], state["seq"])
            lines.damaged = state["damaged"]
            return history, lines
    return History(), Lines(journal.lines(recalled=False))


SESSIONS = Service[Sessions]("sessions")
