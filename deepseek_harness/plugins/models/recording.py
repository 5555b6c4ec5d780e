"""What a model said in a session, turn by turn, without the turns that were rewound."""

from dataclasses import dataclass, field

from ...core.events import Event
from ...core.history import spending
from ...core.messages import Message
from ...core.stream import Usage
from ...core.timeline import Timeline


@dataclass
class Reply:
    message: Message
    usage: Usage
    window: int | None
    cut: bool = False
    results: dict[str, Message] = field(default_factory=dict[str, Message])
    """By call, as the tools gave them: compaction does not shorten these."""


class Recording:
    def __init__(self) -> None:
        self.current: list[Reply] = []
        """The replies of the turn that is open."""
        self._timeline = Timeline(())
        self._replies: dict[int, list[Reply]] = {}
        self._summaries: list[tuple[int, str]] = []  # each with the turn that it came in or after
        self._window: int | None = None

    @property
    def turns(self) -> list[list[Reply]]:
        """Only those that have a reply."""
        return [replies for turn in self._timeline.turns if (replies := self._replies[turn])]

    @property
    def summaries(self) -> list[str]:
        live = {0, *self._timeline.turns}
        return [text for turn, text in self._summaries if turn in live]

    def add(self, event: Event) -> None:
        kind, data = event.type, event.data
        self._timeline.add(event)
        if kind == "turn/start":
            self.current = self._replies[int(data["turn"])] = []
        elif kind == "request/header":
            self._window = data.get("window")
        elif kind == "assistant/message":
            message = Message.from_json(data["message"], "assistant")
            self.current.append(Reply(message, spending(data)[0], self._window))
        elif kind == "tool/result" and self.current:
            result = Message.from_json(data["message"], "tool")
            self.current[-1].results[result.call_id] = result
        elif kind == "turn/end" and self.current:
            self.current[-1].cut, self.current = data["reason"]["kind"] == "max-tokens", []
        elif kind == "compaction/attempt" and "text" in data:
            self._summaries.append((max(self._timeline.turns, default=0), str(data["text"])))
