"""A stored session as people read it: every original message, with marks for what came of it."""

from collections.abc import Iterable
from itertools import chain
from typing import Literal, NamedTuple

from ...core.archive import Ledger, Totals
from ...core.events import Event, Lines, header_in
from ...core.history import History
from ...core.messages import Message, Reasoning, text_of
from ...schema import Json, is_object
from .progress import spent, title_of
from .screen import fit, harmless


class Item(NamedTuple):
    kind: Literal["turn", "user", "assistant", "detail", "mark"]
    text: str
    label: str = ""
    """Of a detail, which is shown folded."""


class Transcript:
    def __init__(self, session_id: str, stored: Iterable[bytes]) -> None:
        self.id = session_id
        self.items: list[Item] = []
        self.ledger = Ledger()
        self._calls: dict[str, Json] = {}
        stored = iter(stored)
        self.header = header_in(first := next(stored, b"")) or {}
        lines = Lines(chain([first], stored))
        for event in History().fold(lines):
            self.ledger.add(event)
            self.items += self._items(event)
        self.damaged = lines.damaged
        self.items += [Item("mark", f"Damaged lines: {len(self.damaged)}.")] * bool(self.damaged)

    @property
    def heading(self) -> str:
        parent = f", forked from {self.header['parent']}" if self.header.get("parent") else ""
        return f"Session {self.id} in {self.header.get('workspace', 'an unknown folder')}{parent}"

    def to_json(self) -> Json:
        origin = {name: self.header.get(name) for name in ("workspace", "parent", "seedLength")}
        turns = [{"turn": n, **totals.to_json()} for n, totals in self.ledger.turns.items()]
        content = {"turns": turns, "items": [item._asdict() for item in self.items]}
        facts = {"id": self.id, "title": self.ledger.title, **origin, "damaged": self.damaged}
        return {**facts, **self.ledger.total.to_json(), **content}

    def _items(self, event: Event) -> list[Item]:
        data = event.data
        if event.type == "turn/start":
            return [Item("turn", f"Turn {data['turn']}")]
        if event.type == "user/message":
            text, kind = Message.from_json(data, "user").text, data["source"].get("kind")
            return [Item("user", text) if kind == "user" else Item("detail", text, f"note: {kind}")]
        if event.type == "assistant/message":
            message = Message.from_json(data["message"], "assistant")
            thought = "".join(b.text for b in message.content if isinstance(b, Reasoning))
            items = [
                Item("detail", thought, "reasoning"),
                Item("assistant", text_of(message.content)),
            ]
            self._calls = {call.id: vars(call) for call in message.calls}
            return [item for item in items if item.text.strip()]
        if event.type == "tool/result":
            result = Message.from_json(data["message"], "tool")
            call = self._calls.get(result.call_id, {"name": "a call", "arguments": ""})
            label = f"{'✗' if result.is_error else '✓'} {title_of(call['name'], call['arguments'])}"
            return [Item("detail", f"{call['arguments']}\n\n{result.text}", fit(label, 160))]
        if event.type == "compaction/attempt" and "text" in data:
            return [Item("detail", str(data["text"]), "summary")]
        return [Item("mark", mark)] if (mark := self._mark(event)) else []

    def _mark(self, event: Event) -> str:
        data = event.data
        if event.type == "turn/end" and is_object(reason := data.get("reason")):
            cause = f": {error.get('message')}" if is_object(error := reason.get("error")) else ""
            totals = self.ledger.turns.get(data.get("turn", 0)) or Totals()
            return f"{reason.get('kind')}{cause} · {summary_of(totals)}"
        if event.type == "session/rewinding":
            return (
                f"Rewound to before turn {data['turn']}." if data.get("turn") else "Rewind undone."
            )
        if event.type == "approval/decided":
            return f"Approval: {data.get('outcome')}. {data.get('reason', '')}".strip()
        if event.type == "request/break":
            return f"The server's cache was broken by {data.get('plugins')}."
        return "Old tool output was pruned." * (event.type == "compaction/pruned")


def summary_of(totals: Totals) -> str:
    return " · ".join(spent(totals.steps, totals.usage, totals.cost, totals.seconds))


def as_text(transcript: Transcript) -> str:
    lines = [transcript.heading]
    for kind, text, label in transcript.items:
        if kind == "turn":
            lines.append(f"\n── {text}")
        elif kind == "detail":
            lines += [f"  {label}"] * label.startswith(("✓", "✗", "summary"))
        else:
            margin = {"user": "> ", "assistant": "", "mark": "  · "}[kind]
            lines += (margin + line for line in text.strip().split("\n"))
    return harmless("\n".join([*lines, f"\nIn all: {summary_of(transcript.ledger.total)}"]))
