"""Catches tool calls that a server failed to parse, and passed on as text.

They are never run: that would also run markup which the model merely quotes from a file.
"""

import re
from collections.abc import Sequence

from ...core.errors import Failure
from ...core.llm import STREAM, Exchange
from ...core.messages import Text, ToolCall
from ...core.stream import BlockEnd, Finish, StreamEvent
from ...kernel import Context, Next

_CODE = r"```.*?```|`[^`\n]+`"
_MARKUP = (
    r"</?[｜|]+ ?DSML ?[｜|]|<[｜|]tool.calls?.(?:section.)?begin[｜|]>"
    r"|<\|python_tag\|>|\[TOOL_CALLS\]"
    r"|<tool_call>\s*(?:[{<]|\w+\s*<arg_key>)|<function=\w+>|<invoke name=\""
)
_BARE_CALL = r'\s*\[?\{\s*"name":\s*"([\w-]+)",\s*"(?:arguments|parameters)":.*[}\]]\s*'
LEAKED = Failure(
    "tool_markup",
    "The model's tool call came back as text, and was not run. If this goes on, the server's tool "
    "parser does not fit the model: see --tool-call-parser (vLLM, SGLang) or --jinja (llama.cpp).",
    retryable=True,
)


def apply(ctx: Context) -> None:
    ctx.on(STREAM, _watch)


async def _watch(exchange: Exchange, next: Next[Exchange, None]) -> None:
    names = [tool.name for tool in exchange.request.header.tools]
    seen: set[str] = set()

    def screen(event: StreamEvent) -> StreamEvent:
        if isinstance(event, BlockEnd) and isinstance(event.block, ToolCall):
            seen.add("call")
        elif isinstance(event, BlockEnd) and isinstance(event.block, Text):
            if (start := _markup_in(event.block.text, names)) is not None:
                seen.add("markup")  # beside real calls, it is only cut off
                return BlockEnd(event.slot, Text(event.block.text[:start]))
        elif isinstance(event, Finish) and event.reason == "stop" and seen == {"markup"}:
            return LEAKED
        return event

    def send(events: Sequence[StreamEvent]) -> None:
        exchange.send([screen(event) for event in events])

    await next(exchange._replace(send=send) if names else exchange)


def _markup_in(text: str, tools: list[str]) -> int | None:
    """Where it begins, unless it is quoted as code."""
    if (
        '"name"' in text[:20]
        and (bare := re.fullmatch(_BARE_CALL, text, re.DOTALL))
        and bare[1] in tools
    ):
        return 0
    if "<" not in text and "[TOOL" not in text:
        return None
    return next(
        (
            found.start()
            for found in re.finditer(f"{_CODE}|({_MARKUP})", text, re.DOTALL)
            if found[1]
        ),
        None,
    )
