"""Plays a stored session's replies again, with no model, while the tools run for real."""

from collections import deque
from dataclasses import dataclass
from typing import Literal

from ...core.archive import events_of
from ...core.errors import ConfigError, Failure
from ...core.history import spending
from ...core.llm import LLM, Exchange, Model, Route
from ...core.messages import Message, Text
from ...core.sessions import SESSIONS
from ...core.stream import StreamEvent, whole_stream
from ...kernel import Context

inject = (LLM, SESSIONS)


@dataclass
class Config:
    session: str
    """An id, or the path of an exported .jsonl file."""
    check: Literal["errors", "text", "nothing"] = "errors"
    """What of each tool result must be as it was: whether it failed, or all of it."""


def apply(ctx: Context, config: Config) -> None:
    if config.session.endswith(".jsonl"):
        try:
            with open(config.session, "rb") as file:
                lines = file.readlines()
        except OSError as error:
            raise ConfigError(f"cannot read {config.session}: {error.strerror}") from error
    else:
        lines = list(ctx.get(SESSIONS).read(config.session))
    recording = Recording(lines, config.check)
    model = Model(recording.play, recording.window)
    ctx.get(LLM).register(ctx, Route("replay", "recording"), model)


class Recording:
    def __init__(self, lines: list[bytes], check: str) -> None:
        self.window: int | None = None
        self._check = check
        self._replies = deque[list[StreamEvent]]()
        self._summaries = deque[list[StreamEvent]]()
        self._results: list[list[Message]] = [[]]  # before each reply
        for _, kind, _, data in events_of(lines):
            if kind == "assistant/message":
                blocks = Message.from_json(data["message"], "assistant").content
                self._replies.append([spending(data)[0], *whole_stream(*blocks)])
                self._results.append([])
            elif kind == "tool/result":
                self._results[-1].append(Message.from_json(data["message"], "tool"))
            elif kind == "compaction/attempt" and "text" in data:
                self._summaries.append(whole_stream(Text(str(data["text"]))))
            elif kind == "request/header":
                self.window = data.get("window")

    async def play(self, exchange: Exchange) -> None:
        messages = exchange.request.messages
        summarising = messages[-1].source.get("kind") == "compaction"
        if not (queue := self._summaries if summarising else self._replies):
            exchange.send([Failure("replay_ended", "The recording has no more replies.")])
        elif not summarising and (difference := self._difference(messages)):
            exchange.send([Failure("replay_diverged", difference)])
        else:
            exchange.send(queue.popleft())

    def _difference(self, messages: tuple[Message, ...]) -> str | None:
        results = {message.call_id: message for message in messages if message.role == "tool"}
        for then in self._results[-len(self._replies) - 1] if self._check != "nothing" else ():
            now = results.get(then.call_id, then)
            if now.is_error != then.is_error or (self._check == "text" and now.text != then.text):
                return f"A tool's result was {then.text[-300:]!r}, and is now {now.text[-300:]!r}."
        return None
