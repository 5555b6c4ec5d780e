"""A request as the bytes of a chat/completions body. Nothing but the request decides them."""

import json
import re

from ....core.llm import LLM, Header, Request
from ....core.messages import (
    Block,
    Extension,
    Image,
    Message,
    Reasoning,
    Text,
    ToolCall,
    parse_arguments,
)
from ....kernel import Context
from ....schema import Json, is_object

PROTOCOL = "chat/completions"
RESERVED_FIELDS = frozenset(("model", "messages", "tools", "stream"))
REASONING_FIELDS = ("reasoning_content", "reasoning")

_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


inject = (LLM,)


def apply(ctx: Context) -> None:
    """A plugin of its own, so that logged requests can be shown with no server set up."""
    ctx.get(LLM).encoders.add(ctx, PROTOCOL, Encoder().encode)


class Encoder:
    """A step pays only for what is new: the header and each message are encoded once."""

    def __init__(self) -> None:
        self._header: Header | None = None
        self._opening = b""

    def encode(self, request: Request) -> bytes:
        if request.header is not self._header:
            self._header, self._opening = request.header, _opening(request.header)
        pieces = [m.encoded.get(__name__) or _encode_once(m) for m in request.messages] or [b""]
        pieces[0] = self._opening + b"," * bool(request.header.system and pieces[0]) + pieces[0]
        pieces[-1] += b"]}"
        return b",".join(pieces)  # the history is most of the body, so it is copied only once


def _opening(header: Header) -> bytes:
    options = {name: value for name, value in header.options.items() if name not in RESERVED_FIELDS}
    streaming = {"stream": True, "stream_options": {"include_usage": True}}
    fields: Json = {"model": header.route.model, **streaming, **options}
    if header.tools:
        fields["tools"] = [{"type": "function", "function": t._asdict()} for t in header.tools]
    fields["messages"] = [{"role": "system", "content": header.system}] if header.system else []
    return _dumps(fields).removesuffix("]}").encode()


def _encode_once(message: Message) -> bytes:
    # Never null: an assistant message with neither content nor calls is refused for ever after.
    fields: Json = {"role": message.role, "content": _content(message)}
    if message.role == "tool":
        fields["tool_call_id"] = message.call_id
    elif message.role == "assistant":
        reasoning = "".join(b.text for b in message.content if isinstance(b, Reasoning))
        fields[_reasoning_field(message)] = reasoning  # DeepSeek wants it even when empty
        if calls := message.calls:
            fields["tool_calls"] = [_call(call) for call in calls]
    encoded = message.encoded[__name__] = _dumps(fields).encode()
    return encoded


def _content(message: Message) -> str:
    return "\n\n".join(filter(None, map(_as_text, message.content)))


def _as_text(block: Block) -> str:
    if isinstance(block, Image):
        return f"[An image ({block.media_type}) that this model is not shown.]"
    return block.text if isinstance(block, Text | Extension) else ""


def _reasoning_field(message: Message) -> str:
    """Reasoning goes back under the name that it came with, as servers differ."""
    state = message.source.get("replayState")
    name = state.get("reasoningField") if is_object(state) else None
    return name if name in REASONING_FIELDS else REASONING_FIELDS[0]


def _call(call: ToolCall) -> Json:
    try:
        arguments = call.arguments if parse_arguments(call.arguments) else "{}"
    except ValueError:
        arguments = "{}"  # the call's result says what was wrong
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64]
    return {"id": call.id, "type": "function", "function": {"name": name, "arguments": arguments}}
