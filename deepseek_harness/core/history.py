"""Folds a session's events into its present state. The next request is a function of this alone.

Any sequence of events folds into messages that a server accepts, whichever lines were lost.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from ..schema import Json
from .events import CHUNK, Event, Lines
from .llm import Header, Request
from .messages import Message, Text, ToolCall
from .stream import Usage

Queue = Literal["next-turn", "next-step"]


def unfinished(call: ToolCall, started: bool, cause: str) -> Message:
    """The result of a call that has none of its own."""
    if started:
        text = f"Outcome unknown: {cause} while this call ran. Check its effects before a retry."
    else:
        text = f"Never started: {cause} before this call could run."
    source = {"kind": "tool", "callId": call.id}
    meta = {"outcome": "unknown" if started else "never-started"}
    return Message("tool", (Text(text),), source, call_id=call.id, is_error=True, meta=meta)


def edit(removed: Iterable[Message], inserted: Iterable[Message]) -> Json:
    """For the `edits` of an event: the messages that it shadows, and what stands in their place."""
    return {"remove": [message.id for message in removed], "insert": [*map(stored, inserted)]}


def stored(message: Message) -> Json:
    return {**message.to_json(), **({"meta": dict(message.meta)} if message.meta else {})}


def restored(data: Json) -> Message:
    if data["role"] not in ("user", "assistant", "tool"):
        raise TypeError("unknown role")
    message = Message.from_json(data, data["role"], data.get("meta"))
    return _with_own_ids(message)


class History:
    """Read it freely. Only a session changes it."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.header: Header | None = None
        self.inbox: dict[Queue, list[Message]] = {"next-turn": [], "next-step": []}
        self.claimed: list[Message] = []
        """Input that left the inbox and has not reached the messages yet."""
        self.open_calls: dict[str, ToolCall] = {}
        self.started_calls: set[str] = set()
        self.call_ids: set[str] = set()
        self.turn = self.step = 0
        self.in_turn = self.in_step = False
        self.usage = Usage()
        """Of the latest turn, as are `step`, `cost` and `answer`."""
        self.cost = 0.0
        self.answer = ""
        self.measured: tuple[int, int] | None = None
        """The server's count of a request's tokens, and how many of the messages that covers."""
        self.origin: Json = {}
        """What was logged beside the header: who contributed each part of it."""
        self.edited_by: list[str] = []
        """The plugins that have shadowed messages since the last request."""
        self.latest: dict[str, Json] = {}
        """The data of the latest event of each type that plugins added."""
        self._input_owed = 0

    def fold(self, lines: Lines) -> Iterator[Event]:
        """Read stored lines, giving each event just before it takes effect."""
        for event in lines:
            try:
                change = self.read(event)
            except ValueError:
                lines.reject()
            else:
                yield event
                change()

    def request(self) -> Request:
        if self.header is None:
            raise ValueError("no request/header has been logged")
        return Request(self.header, tuple(self.messages))

    def read(self, event: Event) -> Callable[[], None]:
        """Check an event, and return the change that it makes. Raises ValueError if malformed.

        Checking comes apart from changing so that a writer can store the event in between.
        """
        if event.type == CHUNK:
            return lambda: None
        if event.type not in _RULES:
            return partial(self.latest.__setitem__, event.type, event.data)
        parse, change = _RULES[event.type]
        try:
            return partial(change, self, parse(event.data))
        except (KeyError, TypeError, AttributeError, OverflowError) as fault:
            raise ValueError(f"malformed {event.type} event: {fault!r}") from None

    def on_splice(self, splice: tuple[Queue, list[Message], set[str], bool]) -> None:
        queue, inserted, removed, dropped = splice
        self.claimed += [message for message in self.inbox[queue] if message.id in removed]
        kept = [message for message in self.inbox[queue] if message.id not in removed]
        self.inbox[queue] = kept + inserted
        returned = {message.id for message in inserted}
        gone = returned | removed if dropped else returned
        self.claimed = [message for message in self.claimed if message.id not in gone]

    def on_turn_start(self, turn: int) -> None:
        self.turn, self.step, self.usage, self.answer = turn, 0, Usage(), ""
        self.in_turn, self.cost = True, 0.0

    def on_step_start(self, counts: tuple[int, int]) -> None:
        self.step, self._input_owed = counts
        self.in_step = True
        if not self._input_owed:
            self.claimed = []

    def on_input(self, message: Message) -> None:
        self._add(message)
        self._input_owed -= 1
        waiting = self.claimed if self._input_owed > 0 else []
        self.claimed = [other for other in waiting if other.id != message.id]

    def on_header(self, logged: tuple[Header, Json]) -> None:
        self.header, self.origin = logged
        self.measured = None

    def on_break(self, _: None) -> None:
        self.edited_by = []

    def on_reply(self, reply: tuple[Message, tuple[Usage, float]]) -> None:
        message, (usage, _) = reply
        self._add(message)
        self.answer = message.text
        self.on_spending(reply[1])
        if sent := usage.input + usage.cached:
            self.measured = sent, len(self.messages) - 1

    def on_spending(self, spent: tuple[Usage, float]) -> None:
        self.usage, self.cost = self.usage.plus(spent[0]), self.cost + spent[1]

    def on_edits(self, change: tuple[str, list[tuple[list[str], list[Message]]]]) -> None:
        plugin, edits = change
        places = {message.id: place for place, message in enumerate(self.messages)}
        slots = [*([message] for message in self.messages), []]
        for removed, inserted in edits:
            found = [places[each] for each in removed if each in places]
            for place in found:
                slots[place] = []
            slots[min(found, default=-1)] += inserted
        self.messages, self.open_calls, self.call_ids, self.measured = [], {}, set(), None
        for message in itertools.chain(*slots):
            self._add(message)
        self._answer_open_calls()
        self.edited_by = sorted({*self.edited_by, plugin})

    def on_call(self, call_id: str) -> None:
        self.started_calls.add(call_id)

    def on_result(self, message: Message) -> None:
        self._add(message)

    def on_step_end(self, _: None) -> None:
        self._answer_open_calls()
        self.in_step = False

    def on_turn_end(self, _: object) -> None:
        self.on_step_end(None)
        self.in_turn, self.claimed = False, []

    def _add(self, message: Message) -> None:
        """Each call is followed by its one result, in order, whatever comes."""
        if message.role != "tool":
            self._answer_open_calls()
            self.open_calls, self.started_calls = {call.id: call for call in message.calls}, set()
            self.call_ids.update(self.open_calls)
        elif message.call_id in self.open_calls:
            self._answer_open_calls(before=message.call_id)
            del self.open_calls[message.call_id]
        else:
            return
        self.messages.append(message)

    def _answer_open_calls(self, before: str | None = None) -> None:
        """Only a damaged log moves on while a call is open."""
        for call_id in list(itertools.takewhile(lambda each: each != before, self.open_calls)):
            result = unfinished(self.open_calls.pop(call_id), True, "the log broke")
            self.messages.append(replace(result, id=f"{self.messages[-1].id}+"))

    def to_json(self) -> Json:
        """All of the state, for a cache that saves folding a long log again."""
        lists = {"messages": self.messages, "claimed": self.claimed, **self.inbox}
        plain = {name: getattr(self, name) for name in _PLAIN_STATE}
        header = self.header and self.header.to_json()
        rest = {"header": header, "usage": self.usage, "started": [*self.started_calls]}
        return {**{name: [*map(stored, each)] for name, each in lists.items()}, **plain, **rest}

    @staticmethod
    def from_json(data: Json) -> "History":
        history = History()
        for message in data["messages"]:
            history._add(restored(message))
        history.claimed = [*map(restored, data["claimed"])]
        history.inbox = {queue: [*map(restored, data[queue])] for queue in history.inbox}
        history.header = data["header"] and Header.from_json(data["header"])
        history.usage, history.started_calls = Usage(*data["usage"]), set(data["started"])
        vars(history).update({name: data[name] for name in _PLAIN_STATE})
        return history


_PLAIN_STATE = (
    "turn step in_turn in_step cost answer measured origin edited_by latest _input_owed".split()
)


def _splice(data: Json) -> tuple[Queue, list[Message], set[str], bool]:
    if data["target"] not in ("next-turn", "next-step"):
        raise TypeError("unknown target")
    inserted = [Message.from_json(message, "user") for message in data["inserted"]]
    return data["target"], inserted, set(data.get("removed", ())), bool(data.get("dropped"))


def _with_own_ids(message: Message) -> Message:
    ids = [call.id for call in message.calls]
    if not all(ids) or len(set(ids)) < len(ids) or (ids and message.role != "assistant"):
        raise TypeError("each call needs an id of its own")
    return message


def _reply(data: Json) -> tuple[Message, tuple[Usage, float]]:
    return _with_own_ids(Message.from_json(data["message"], "assistant")), spending(data)


def spending(data: Json) -> tuple[Usage, float]:
    """Of an event whose type is in SPENDING."""
    return Usage.from_json(data.get("usage", {})), float(data.get("cost", 0))


def _header(data: Json) -> tuple[Header, Json]:
    return Header.from_json(data["header"]), {k: v for k, v in data.items() if k != "header"}


def _edits(data: Json) -> tuple[str, list[tuple[list[str], list[Message]]]]:
    edits = [([*map(str, e["remove"])], [*map(restored, e["insert"])]) for e in data["edits"]]
    return str(data["plugin"]), edits


def _result(data: Json) -> Message:
    return _with_own_ids(Message.from_json(data["message"], "tool", data.get("meta")))


SPENDING = ("assistant/message", "assistant/attempt", "compaction/attempt")
EDITS = ("compaction/pruned", "compaction/summary", "session/rewound", "history/repaired")

_RULES: dict[str, tuple[Callable[[Json], Any], Callable[[History, Any], None]]] = {
    "agent/inbox/spliced": (_splice, History.on_splice),
    "turn/start": (lambda data: int(data["turn"]), History.on_turn_start),
    "step/start": (lambda data: (int(data["step"]), int(data["inputs"])), History.on_step_start),
    "user/message": (lambda data: _with_own_ids(Message.from_json(data, "user")), History.on_input),
    "request/header": (_header, History.on_header),
    "request/break": (lambda _: None, History.on_break),
    "assistant/message": (_reply, History.on_reply),
    **dict.fromkeys(SPENDING[1:], (spending, History.on_spending)),
    **dict.fromkeys(EDITS, (_edits, History.on_edits)),
    "tool/call": (lambda data: str(data["callId"]), History.on_call),
    "tool/result": (_result, History.on_result),
    "step/end": (lambda _: None, History.on_step_end),
    "turn/end": (
        lambda data: (int(data["turn"]), str(data["reason"]["kind"])),
        History.on_turn_end,
    ),
}
