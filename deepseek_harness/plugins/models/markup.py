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

_CODE = r"(?P<fence>`{3,}|~{3,}).*?(?P=fence)|(?P<ticks>`{1,2})[^\n]+?(?P=ticks)|^(?: {4}|\t)[^\n]*"
_CALL = r'\[?\{\s*"name":\s*"(?:NAME)",\s*"(?:arguments|parameters)":'
# A model's own tokens tell by themselves. Forms that other texts use too must name a tool of ours.
_MARKUP = (
    r"</?[｜|]+ ?DSML ?[｜|]|<[｜|]tool.calls?.(?:section.)?begin[｜|]>|<\|python_tag\|>[{\w]"
    r'|\[TOOL_CALLS\]\s*(?:\[?\{\s*"name"|\w+(?:\{|\[ARGS\]))'
    r'|<tool_call>\s*(?:\{\s*"name"|<function=|\w+\s*<arg_key>)'
    rf'|<function=(?:NAME)>|<invoke name="(?:NAME)">|(?:<\w+>\s*)?{_CALL}'
)
_LONE_FENCE = rf"\s*```\w*\s*{_CALL}[^`]*```\s*"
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
    if not any(sign in text for sign in ("<", "[TOOL", '"name"')):
        return None
    names, flags = "|".join(map(re.escape, tools)), re.DOTALL | re.MULTILINE
    if re.fullmatch(_LONE_FENCE.replace("NAME", names), text):
        return 0
    pattern = f"{_CODE}|(?P<markup>{_MARKUP.replace('NAME', names)})"
    return next(
        (each.start() for each in re.finditer(pattern, text, flags) if each["markup"]), None
    )
