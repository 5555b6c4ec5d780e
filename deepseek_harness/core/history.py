"""Folds a session's events into its present state. The next request is a function of this alone.

Any sequence of events folds into messages that a server accepts, whichever lines were lost.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from ..schema import Json
from .events import CHUNK, Event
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
        self.turn = self.step = 0
        self.in_turn = self.in_step = False
        self.usage = Usage()
        """Of the latest turn, as are `step` and `answer`."""
        self.answer = ""
        self.latest: dict[str, Json] = {}
        """The data of the latest event of each type that plugins added."""
        self._input_owed = 0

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
        except (KeyError, TypeError, AttributeError) as fault:
            raise ValueError(f"malformed {event.type} event: {fault!r}") from None

    def on_splice(self, splice: tuple[Queue, list[Message], set[str]]) -> None:
        queue, inserted, removed = splice
        self.claimed += [message for message in self.inbox[queue] if message.id in removed]
        kept = [message for message in self.inbox[queue] if message.id not in removed]
        self.inbox[queue] = kept + inserted
        returned = {message.id for message in inserted}
        self.claimed = [message for message in self.claimed if message.id not in returned]

    def on_turn_start(self, turn: int) -> None:
        self.turn, self.step, self.usage, self.answer = turn, 0, Usage(), ""
        self.in_turn = True

    def on_step_start(self, counts: tuple[int, int]) -> None:
        self.step, self._input_owed = counts
        self.in_step = True
        if not self._input_owed:
            self.claimed = []

    def on_input(self, message: Message) -> None:
        self._answer_open_calls()
        self.messages.append(message)
        self._input_owed -= 1
        waiting = self.claimed if self._input_owed > 0 else []
        self.claimed = [other for other in waiting if other.id != message.id]

    def on_header(self, header: Header) -> None:
        self.header = header

    def on_reply(self, reply: tuple[Message, Usage]) -> None:
        message, usage = reply
        self._answer_open_calls()
        self.messages.append(message)
        self.open_calls = {call.id: call for call in message.calls}
        self.started_calls = set()
        self.usage, self.answer = self.usage.plus(usage), message.text

    def on_attempt(self, usage: Usage) -> None:
        self.usage = self.usage.plus(usage)

    def on_call(self, call_id: str) -> None:
        self.started_calls.add(call_id)

    def on_result(self, message: Message) -> None:
        if message.call_id in self.open_calls:
            self._answer_open_calls(before=message.call_id)
            del self.open_calls[message.call_id]
            self.messages.append(message)

    def on_step_end(self, _: None) -> None:
        self._answer_open_calls()
        self.in_step = False

    def on_turn_end(self, _: None) -> None:
        self.on_step_end(None)
        self.in_turn, self.claimed = False, []

    def _answer_open_calls(self, before: str | None = None) -> None:
        """Only a damaged log moves on while a call is open."""
        for call_id in list(itertools.takewhile(lambda each: each != before, self.open_calls)):
            self.messages.append(unfinished(self.open_calls.pop(call_id), True, "the log broke"))


def _splice(data: Json) -> tuple[Queue, list[Message], set[str]]:
    if data["target"] not in ("next-turn", "next-step"):
        raise TypeError("unknown target")
    inserted = [Message.from_json(message, "user") for message in data["inserted"]]
    return data["target"], inserted, set(data.get("removed", ()))


def _reply(data: Json) -> tuple[Message, Usage]:
    message = Message.from_json(data["message"], "assistant")
    ids = [call.id for call in message.calls]
    if not all(ids) or len(set(ids)) < len(ids):
        raise TypeError("each call needs an id of its own")
    return message, _usage(data)


def _usage(data: Json) -> Usage:
    return Usage.from_json(data.get("usage", {}))


def _result(data: Json) -> Message:
    return Message.from_json(data["message"], "tool", data.get("meta"))


_RULES: dict[str, tuple[Callable[[Json], Any], Callable[[History, Any], None]]] = {
    "agent/inbox/spliced": (_splice, History.on_splice),
    "turn/start": (lambda data: int(data["turn"]), History.on_turn_start),
    "step/start": (lambda data: (int(data["step"]), int(data["inputs"])), History.on_step_start),
    "user/message": (lambda data: Message.from_json(data, "user"), History.on_input),
    "request/header": (lambda data: Header.from_json(data["header"]), History.on_header),
    "assistant/message": (_reply, History.on_reply),
    "assistant/attempt": (_usage, History.on_attempt),
    "tool/call": (lambda data: str(data["callId"]), History.on_call),
    "tool/result": (_result, History.on_result),
    "step/end": (lambda _: None, History.on_step_end),
    "turn/end": (lambda _: None, History.on_turn_end),
}
