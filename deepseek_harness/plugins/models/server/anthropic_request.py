"""A request as the bytes of an Anthropic Messages body."""

import re
from itertools import groupby
from zlib import crc32

from ....core.llm import Header, Request
from ....core.messages import Extension, Image, Message, Reasoning, Text, ToolCall
from ....kernel import log
from ....schema import Json, is_array, is_object
from .encoding import (
    DEFAULT_MAX_TOKENS,
    cache_key,
    dumps,
    images_in,
    own_state,
    replayable,
    split_options,
    text_in,
)

_MIN_THINKING_TOKENS = 1024


def encode(request: Request) -> bytes:
    header, key = request.header, cache_key("anthropic", request.header)
    turns: list[bytes] = []
    # Results and what follows them make one user message.
    for theirs, messages in groupby(request.messages, lambda message: message.role == "assistant"):
        blocks = b",".join([m.encoded.get(key) or _encode_once(m, header, key) for m in messages])
        turns.append(
            b'{"role":"%b","content":[%b]}' % (b"assistant" if theirs else b"user", blocks)
        )
    return b"".join(
        (dumps(_fields(header))[:-1].encode(), b',"messages":[', b",".join(turns), b"]}")
    )


def _fields(header: Header) -> Json:
    options, thinking, effort = split_options(header)
    limit = options.get("max_tokens", DEFAULT_MAX_TOKENS)
    fields: Json = {"model": header.route.model, "stream": True, "max_tokens": limit}
    fields["cache_control"] = {"type": "ephemeral"}  # it follows the end of the conversation
    if thinking is not None:
        budget = {"type": "enabled", "budget_tokens": max(limit // 2, _MIN_THINKING_TOKENS)}
        fields["thinking"] = (
            budget if thinking and limit > _MIN_THINKING_TOKENS else {"type": "disabled"}
        )
    if effort:
        fields["output_config"] = {"effort": effort}
    tools = [
        {"name": name, "description": text, "input_schema": schema}
        for name, text, schema in header.tools
    ]
    return fields | options | {k: v for k, v in (("system", header.system), ("tools", tools)) if v}


def _encode_once(message: Message, header: Header, key: str) -> bytes:
    if message.role == "assistant":
        blocks = _reply(message, header)
    else:
        images = images_in(message, header)
        blocks = [*_text(text_in(message, images)), *map(_image, images)] or _text("(empty)")
    if message.role == "tool":
        result = {
            "tool_use_id": _legal(message.call_id),
            "content": blocks,
            "is_error": message.is_error,
        }
        blocks = [{"type": "tool_result", **result}]
    encoded = message.encoded[key] = dumps(blocks)[1:-1].encode()
    return encoded


def _reply(message: Message, header: Header) -> list[Json]:
    seals, blocks = iter(_seals(message, header)), list[Json]()
    for block in message.content:
        if isinstance(block, Reasoning) and (seal := next(seals, None)):
            hidden = "data" in seal
            kind = (
                {"type": "redacted_thinking"}
                if hidden
                else {"type": "thinking", "thinking": block.text}
            )
            blocks.append(kind | seal)
        elif isinstance(block, Text | Extension):
            blocks += _text(block.text)
        elif isinstance(block, ToolCall):
            name, arguments = replayable(block)
            blocks.append(
                {"type": "tool_use", "id": _legal(block.id), "name": name, "input": arguments}
            )
    whole = any(block["type"] in ("text", "tool_use") for block in blocks)
    return blocks if whole else blocks + _text("(no answer)")


def _seals(message: Message, header: Header) -> list[Json]:
    """The signature of each block of reasoning. One without is refused, and so is left out."""
    if (seals := own_state(message, header).get("thinking")) is None:
        return []
    count = sum(isinstance(block, Reasoning) for block in message.content)
    if (
        is_array(seals)
        and len(seals) == count
        and all(is_object(seal) and list(seal) in (["signature"], ["data"]) for seal in seals)
    ):
        return seals
    log.warning(
        "The replay state of message %s cannot be read, so its reasoning is left out.", message.id
    )
    return []


def _text(text: str) -> list[Json]:
    return [{"type": "text", "text": text}] if text.strip() else []


def _image(image: Image) -> Json:
    return {
        "type": "image",
        "source": {"type": "base64", "media_type": image.media_type, "data": image.data},
    }


def _legal(call_id: str) -> str:
    """Another server's ids may hold what this protocol refuses."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", call_id)
    return plain if plain == call_id else f"{plain}_{crc32(call_id.encode()):x}"
