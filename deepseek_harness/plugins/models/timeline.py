"""What a model said in a session, turn by turn, without the turns that were rewound."""

from dataclasses import dataclass, field

from ...core.events import Event
from ...core.history import spending
from ...core.messages import Message
from ...core.stream import Usage


@dataclass
class Reply:
    message: Message
    usage: Usage
    window: int | None
    cut: bool = False
    results: dict[str, Message] = field(default_factory=dict[str, Message])
    """By call, as the tools gave them: compaction does not shorten these."""


class Timeline:
    def __init__(self) -> None:
        self.turns: list[list[Reply]] = []
        """Only those that have a reply."""
        self.current: list[Reply] = []
        """The replies of the turn that is open."""
        self.summaries: list[str] = []
        self._window: int | None = None
        # What a rewind can go back to: before each turn and, under None, before the last rewind.
        self._points: dict[object, tuple[list[list[Reply]], list[str]]] = {}
        self._target = self._now()

    def add(self, event: Event) -> None:
        kind, data = event.type, event.data
        if kind == "turn/start":
            self._points[data["turn"]], self.current = self._now(), []
        elif kind == "request/header":
            self._window = data.get("window")
        elif kind == "assistant/message":
            if not self.current:
                self.turns.append(self.current)
            message = Message.from_json(data["message"], "assistant")
            self.current.append(Reply(message, spending(data)[0], self._window))
        elif kind == "tool/result" and self.current:
            result = Message.from_json(data["message"], "tool")
            self.current[-1].results[result.call_id] = result
        elif kind == "turn/end" and self.current:
            self.current[-1].cut, self.current = data["reason"]["kind"] == "max-tokens", []
        elif kind == "compaction/attempt" and "text" in data:
            self.summaries.append(str(data["text"]))
        elif kind == "session/rewinding":
            self._target = self._points.get(data.get("turn")) or self._now()
            self._points[None] = self._now()
        elif kind == "session/rewound":  # which a rewind of files alone does not log
            self.turns, self.summaries = [*self._target[0]], [*self._target[1]]

    def _now(self) -> tuple[list[list[Reply]], list[str]]:
        return [*self.turns], [*self.summaries]
