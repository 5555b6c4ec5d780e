"""What every adapter for an HTTP model server must do. Await each of CASES on your Subject."""

import asyncio
import json
import os
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

from ..core.errors import Failure
from ..core.llm import LLM, Header, Request, ToolSpec
from ..core.messages import Block, Extension, Message, Reasoning, Text, ToolCall, user_message
from ..core.stream import Assembler, Finish, Usage
from ..kernel import Context
from ..schema import Json
from .replies import HOLD, Reply, refuse
from .runtime import running
from .server import ModelServer

Home = str | os.PathLike[str]


class Subject(NamedTuple):
    rows: Callable[[str], Json]
    """The rows that register one route, on the server at this URL."""
    stream: Callable[[Sequence[Block], Usage, bool], list[bytes]]
    """A reply as that server sends it: its blocks, its usage, and whether the output limit cut it.

    The last piece, and no other, says that the reply has finished.
    """
    error: bytes
    """How that server reports a failure in mid-stream."""


_USAGE = Usage(input=11, cached=22, output=33)
_CALLS = ToolCall("one", "look", '{"at": "前 🙂"}'), ToolCall("two", "look", '{"at": "b"}')
_BLOCKS = Reasoning("Let me see."), Text("前\u2028后 🙂"), *_CALLS
_TOOL = ToolSpec(
    "look", "Look at it.", {"type": "object", "properties": {"at": {"type": "string"}}}
)
_QUESTION = (user_message("The question."),)


class _Bench(NamedTuple):
    ctx: Context
    server: ModelServer

    async def ask(
        self, messages: Sequence[Message] = _QUESTION
    ) -> tuple[Finish | Failure, Assembler]:
        llm, reply = self.ctx.get(LLM), Assembler()
        header = Header(llm.routes(self.ctx)[0], "The system prompt.", (_TOOL,), {})
        return await llm.stream(self.ctx, Request(header, tuple(messages)), reply), reply


@asynccontextmanager
async def _bench(subject: Subject, home: Home, *script: Reply) -> AsyncGenerator[_Bench]:
    with ModelServer(*script) as server:
        async with running(home, rows=subject.rows(server.url)) as runtime:
            yield _Bench(runtime.ctx, server)
        assert not server.refusals, server.refusals


async def assembles_a_reply_however_it_is_split(subject: Subject, home: Home) -> None:
    whole = b"".join(subject.stream(_BLOCKS, _USAGE, False))
    async with _bench(subject, home, Reply([whole]), Reply([bytes([b]) for b in whole])) as bench:
        for _ in range(2):
            outcome, reply = await bench.ask()
            assert isinstance(outcome, Finish) and outcome.reason == "stop", outcome
            assert (reply.content(), reply.usage) == (_BLOCKS, _USAGE)


async def never_takes_a_cut_stream_for_a_whole_one(subject: Subject, home: Home) -> None:
    pieces = subject.stream(_BLOCKS, _USAGE, False)
    cuts = [Reply(pieces[:n], hang_up=rude) for n in range(len(pieces)) for rude in (False, True)]
    async with _bench(subject, home, *cuts) as bench:
        for _ in cuts:
            outcome, _ = await bench.ask()
            assert isinstance(outcome, Failure) and outcome.retryable, outcome


async def reports_the_output_limit(subject: Subject, home: Home) -> None:
    async with _bench(subject, home, Reply(subject.stream(_BLOCKS, _USAGE, True))) as bench:
        outcome, reply = await bench.ask()
        assert isinstance(outcome, Finish) and outcome.reason == "max-tokens", outcome
        assert reply.content() == _BLOCKS[:2]


async def reports_an_error_inside_the_stream(subject: Subject, home: Home) -> None:
    *start, end = subject.stream(_BLOCKS, _USAGE, False)
    async with _bench(subject, home, Reply([*start, subject.error, end])) as bench:
        outcome, _ = await bench.ask()
        assert isinstance(outcome, Failure) and outcome.code == "provider_error", outcome


async def states_failures_and_never_retries(subject: Subject, home: Home) -> None:
    retryable = {400: False, 401: False, 307: False, 429: True, 503: True}
    script = [refuse(status, "No.", {"Retry-After": "7", "Location": "/"}) for status in retryable]
    async with _bench(subject, home, *script) as bench:
        for count, (status, again) in enumerate(retryable.items(), 1):
            outcome, _ = await bench.ask()
            assert isinstance(outcome, Failure) and "No." in outcome.message, outcome
            assert (outcome.status, outcome.retryable, outcome.retry_after) == (status, again, 7)
            assert len(bench.server.requests) == count


async def closes_the_response_when_cancelled(subject: Subject, home: Home) -> None:
    async with _bench(
        subject, home, Reply([*subject.stream(_BLOCKS, _USAGE, False)[:2], HOLD])
    ) as bench:
        asking = asyncio.create_task(bench.ask())
        assert await asyncio.to_thread(bench.server.holding.wait, 60)
        asking.cancel()
        await asyncio.wait([asking])
        assert asking.cancelled() and await asyncio.to_thread(bench.server.dropped.wait, 60)


async def sends_any_history_whole_and_always_alike(subject: Subject, home: Home) -> None:
    """The history is another adapter's, with broken arguments and a plugin's own block."""

    def history() -> list[Message]:
        source = {"kind": "model", "provider": "other", "model": "other", "replayState": ["?"]}
        calls = _CALLS[0], ToolCall("two", "look", '{"cut')
        results = (Message("tool", (Text(f"Result {c.id}."),), {}, call_id=c.id) for c in calls)
        own = user_message([Extension("citation", "A plugin's block.")])
        return [*_QUESTION, Message("assistant", (*_BLOCKS[:2], *calls), source), *results, own]

    async with _bench(subject, home, *[Reply(subject.stream(_BLOCKS, _USAGE, False))] * 2) as bench:
        assert all([isinstance((await bench.ask(history()))[0], Finish) for _ in range(2)])
        first, second = bench.server.requests
    text = json.dumps(first.body, ensure_ascii=False)
    said = ["The question.", "后 🙂", "Result one.", "Result two.", "A plugin's block."]
    assert first.raw == second.raw and sorted(said, key=text.index) == said
    assert "The system prompt." in text and "Look at it." in text and "cut" not in text


CASES = [
    assembles_a_reply_however_it_is_split,
    never_takes_a_cut_stream_for_a_whole_one,
    reports_the_output_limit,
    reports_an_error_inside_the_stream,
    states_failures_and_never_retries,
    closes_the_response_when_cancelled,
    sends_any_history_whole_and_always_alike,
]
