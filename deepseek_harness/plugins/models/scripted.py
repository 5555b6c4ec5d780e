"""A stand-in for a model, which gives fixed replies in order. It needs no key and no network."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...core.errors import Failure
from ...core.llm import LLM, Exchange, Model, Route
from ...core.messages import Block, Text, ToolCall
from ...core.stream import whole_stream
from ...kernel import Context

inject = (LLM,)


class Reply(NamedTuple):
    text: str = ""
    tool: str | None = None
    arguments: dict[str, Any] | None = None
    expect: str = ""
    """What the last message must hold, so that a script never claims what did not happen."""


@dataclass
class Config:
    replies: list[Reply]
    model: str = "script"


def apply(ctx: Context, config: Config) -> None:
    async def answer(exchange: Exchange) -> None:
        messages = exchange.request.messages
        place = sum(message.role == "assistant" for message in messages)
        if place >= len(config.replies):
            return exchange.send([Failure("script_ended", "The script has no more replies.")])
        reply, last = config.replies[place], messages[-1].text
        if reply.expect not in last:
            problem = f"The script expected {reply.expect!r}, and got: {last[-500:]}"
            return exchange.send([Failure("script_mismatch", problem)])
        blocks: list[Block] = [Text(reply.text)] if reply.text else []
        if reply.tool:
            blocks.append(ToolCall(f"call_{place}", reply.tool, json.dumps(reply.arguments or {})))
        return exchange.send(whole_stream(*blocks))

    ctx.get(LLM).register(ctx, Route("scripted", config.model), Model(answer))
