"""The stages of a diagnosis that are about a model server: key, model list, and a tool call."""

from collections.abc import AsyncIterator

from ....core.errors import Failure, LlmError
from ....core.llm import DEFAULT_WINDOW, LLM, OVERFLOW, Header, Request, Route, ToolSpec
from ....core.messages import ToolCall, text_of, user_message
from ....core.network import Finding
from ....core.stream import Assembler, Finish
from ....schema import Json
from .connection import Connection
from .discovery import discover, is_named, list_models
from .known import known

_SCHEMA = {
    "type": "object",
    "properties": {"file_path": {"type": "string"}},
    "required": ["file_path"],
}
_TOOL = ToolSpec("read", "Read a text file.", _SCHEMA)
_TASK = "Read notes.txt and tell me what it says."
_PARSERS = (
    "vLLM needs --enable-auto-tool-choice and --tool-call-parser, SGLang --tool-call-parser, and "
    "llama.cpp --jinja. The model's chat template must support tools."
)
_ROOMY, _MAX_TOKENS = 16_000, 2048


async def examine(connection: Connection) -> AsyncIterator[Finding]:
    config, names = connection.config, list[str]()
    model, listing = str(config.model), "the server lists none"
    try:
        names = list(await list_models(connection))
        listing = ", ".join(names[:20]) + " and more" * (len(names) > 20) or listing
    except LlmError as error:
        if error.failure.code not in (
            "provider_rejected",
            "provider_error",
        ):  # not all servers list
            stage = {"provider_auth": "Key", "proxy_auth": "Proxy", "provider_tls": "TLS"}
            yield Finding(stage.get(error.failure.code, "Models"), False, str(error))
            return
    yield Finding("Key", True, "sent" if connection.has_key else "none is sent")
    absent = bool(names) and not any(is_named(name, model) for name in names)
    yield Finding("Models", True, listing + f" ({model} is not among them)" * absent)
    yield (call := await _try_a_call(connection, Route(config.provider, model)))
    if call.ok:  # only now is the model sure to be loaded
        told = (await discover(connection, model))[0].window
        sources = {"from your settings": config.context_window, "as the server says": told}
        sources |= {"as is known of this model": known(model).window, "assumed": DEFAULT_WINDOW}
        source, window = next((source, size) for source, size in sources.items() if size)
        advice = ". Real work wants 32,000 or more" * (window < _ROOMY)
        over = f", but the server has only {told:,}. Correct it" if told and window > told else ""
        yield Finding("Context", not over, f"{window:,} tokens, {source}{over or advice}")


async def _try_a_call(connection: Connection, route: Route) -> Finding:
    ctx, options = connection.ctx, connection.config.options
    limit = "max_completion_tokens" if "max_completion_tokens" in options else "max_tokens"

    async def ask(options: Json) -> tuple[Finish | Failure, Assembler]:
        request, reply = (
            Request(Header(route, "", (_TOOL,), options), (user_message(_TASK),)),
            Assembler(),
        )
        return await ctx.get(LLM).stream(ctx, request, reply), reply

    outcome, reply = await ask({**options, limit: _MAX_TOKENS})
    if isinstance(outcome, Failure) and (limit in outcome.message or outcome.code == OVERFLOW):
        outcome, reply = await ask(options)  # the limit was only ours
    if isinstance(outcome, Failure):
        return Finding(
            "Key" if outcome.code == "provider_auth" else "Tool call", False, outcome.message
        )
    if calls := [block for block in reply.content() if isinstance(block, ToolCall)]:
        return Finding("Tool call", True, f"{calls[0].name} {calls[0].arguments[:100]}")
    if outcome.reason == "max-tokens":
        problem = (
            f"The model wrote {_MAX_TOKENS:,} tokens, or all it may, and had called no tool yet"
        )
        return Finding("Tool call", False, f"{problem}. Have it think less, or check its template.")
    said = text_of(reply.content())[:100]
    return Finding("Tool call", False, f"The model called no tool, and said {said!r}. {_PARSERS}")
