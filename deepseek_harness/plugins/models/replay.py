"""Plays a stored session's replies again, with no model, while the tools run for real."""

from dataclasses import dataclass
from typing import Literal

from ...core.agents import LOGGED, OPENED, Agent
from ...core.archive import events_of
from ...core.errors import ConfigError, Failure
from ...core.events import Lines
from ...core.exports import read_export
from ...core.history import History
from ...core.llm import LLM, Exchange, Model, Route
from ...core.messages import Text
from ...core.sessions import SESSIONS
from ...core.stream import Finish, StreamEvent, whole_stream
from ...kernel import Context
from .recording import Recording, Reply

ROUTE = Route("replay", "recording")

inject = (LLM, SESSIONS)


@dataclass
class Config:
    session: str
    """An id, or the path of an exported .jsonl file."""
    check: Literal["errors", "text", "nothing"] = "errors"
    """What of each tool result must be as it was: whether it failed, or all of it."""


def apply(ctx: Context, config: Config) -> None:
    llm, store, name = ctx.get(LLM), ctx.get(SESSIONS), config.session
    lines = Lines(read_export(name) if name.lower().endswith(".jsonl") else store.read(name))
    recording = _recording(lines, name)

    def follow(agent: Agent) -> None:
        """Each session has its own place in the recording, which its log tells."""
        scope, run = ctx.within(agent.ctx), Recording()
        for event in events_of(store.read(agent.session.id)):
            run.add(event)
        scope.on(LOGGED, lambda logged: run.add(logged.event) if logged.agent is agent else None)
        llm.register(scope, ROUTE, Player(recording, run, config.check).model())

    llm.register(ctx, ROUTE, Player(recording, Recording(), config.check).model())
    ctx.on(OPENED, follow)


def _recording(lines: Lines, name: str) -> Recording:
    recording = Recording()
    for event in History().fold(lines):
        recording.add(event)
    if lines.damaged:  # a result that is lost could not be checked
        raise ConfigError(f"line {lines.damaged[0]} of {name} is damaged")
    if not recording.turns:
        raise ConfigError(f"{name} holds no reply to play")
    return recording


class Player:
    def __init__(self, recording: Recording, run: Recording, check: str) -> None:
        self._recording, self._run, self._check = recording, run, check
        self._openings = {turn[0].message.id for turn in recording.turns}

    def model(self) -> Model:
        return Model(self._play, (self._turn() or self._recording.turns[-1])[0].window)

    async def _play(self, exchange: Exchange) -> None:
        summarising = exchange.request.messages[-1].source.get("kind") == "compaction"
        exchange.send(self._summary() if summarising else self._reply())

    def _summary(self) -> list[StreamEvent]:
        if left := self._recording.summaries[len(self._run.summaries) :]:
            return whole_stream(Text(left[0]))
        return [Failure("replay_ended", "The recording has no more summaries.")]

    def _reply(self) -> list[StreamEvent]:
        turn, played = self._turn(), self._run.current
        if played and (difference := self._difference(turn[len(played) - 1], played[-1])):
            return [Failure("replay_diverged", difference)]
        if len(played) >= len(turn):
            where = " in this turn" * bool(turn)
            return [Failure("replay_ended", f"The recording has no more replies{where}.")]
        reply = turn[len(played)]
        finish = Finish("max-tokens" if reply.cut else "stop")
        return [reply.usage, *whole_stream(*reply.message.content, finish=finish)]

    def _turn(self) -> list[Reply]:
        """The one after those that the session has played, or has as a fork of the recording."""
        earlier = (turn[0].message for turn in self._run.turns if turn is not self._run.current)
        done = sum(
            first.source.get("provider") == ROUTE.provider or first.id in self._openings
            for first in earlier
        )
        return self._recording.turns[done] if done < len(self._recording.turns) else []

    def _difference(self, recorded: Reply, played: Reply) -> str | None:
        for call_id, then in recorded.results.items() if self._check != "nothing" else ():
            now = played.results.get(call_id, then)
            if now.is_error != then.is_error or (self._check == "text" and now.text != then.text):
                return f"A tool's result was {then.text[-300:]!r}, and is now {now.text[-300:]!r}."
        return None
