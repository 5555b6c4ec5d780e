"""A request as the bytes of a chat/completions body. Nothing but the request decides them."""

import json
import re

from ....core.llm import Request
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
from ....schema import Json, is_object

RESERVED_FIELDS = frozenset(("model", "messages", "tools", "stream"))
REASONING_FIELDS = ("reasoning_content", "reasoning")

_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def encode_request(request: Request) -> bytes:
    header = request.header
    options = {name: value for name, value in header.options.items() if name not in RESERVED_FIELDS}
    streaming = {"stream": True, "stream_options": {"include_usage": True}}
    fields: Json = {"model": header.route.model, **streaming, **options}
    if header.tools:
        fields["tools"] = [{"type": "function", "function": t._asdict()} for t in header.tools]
    system = (
        [_dumps({"role": "system", "content": header.system}).encode()] if header.system else []
    )
    messages = system + [m.encoded.get(__name__) or _encode_once(m) for m in request.messages]
    # The history is most of the body, so it is copied only once.
    messages[0] = f'{_dumps(fields)[:-1]},"messages":['.encode() + messages[0]
    messages[-1] += b"]}"
    return b",".join(messages)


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
