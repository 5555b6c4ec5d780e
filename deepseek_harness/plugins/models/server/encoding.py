"""What the requests of both protocols share. Nothing but a request decides its bytes."""

import json
import re
from collections.abc import Iterable

from ....core.llm import Header
from ....core.messages import Block, Extension, Image, Message, Text, ToolCall, parse_arguments
from ....schema import Json, is_object

RESERVED_FIELDS = frozenset(("model", "messages", "system", "tools", "stream"))
DEFAULT_MAX_TOKENS = 32_000
"""For a protocol that has no default of its own."""

dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def split_options(header: Header) -> tuple[Json, bool | None, str | None]:
    """The fields that go out as they are, then whether to think, and how hard."""
    fields = {k: v for k, v in header.options.items() if k not in RESERVED_FIELDS and k != "images"}
    thinking = fields.pop("thinking") if isinstance(fields.get("thinking"), bool) else None
    return fields, thinking, fields.pop("effort", None)


def cache_key(protocol: str, header: Header) -> str:
    """All of a header that a message's encoding depends on."""
    return f"{protocol} {header.route} {bool(header.options.get('images'))}"


def own_state(message: Message, header: Header) -> Json:
    """Replay state means something only to the model that made it."""
    state, maker = (
        message.source.get("replayState"),
        (message.source.get("provider"), message.source.get("model")),
    )
    return state if is_object(state) and maker == header.route else {}


def images_in(message: Message, header: Header) -> list[Image]:
    shown = header.options.get("images") and message.role != "assistant"
    return [block for block in message.content if isinstance(block, Image)] if shown else []


def text_in(message: Message, shown: Iterable[Block]) -> str:
    """With a plain note for each image that is not shown."""
    return "\n\n".join(filter(None, (_as_text(b) for b in message.content if b not in shown)))


def _as_text(block: Block) -> str:
    if isinstance(block, Image):
        return f"[An image ({block.media_type}) is here, but this model cannot see images.]"
    return block.text if isinstance(block, Text | Extension) else ""


def replayable(call: ToolCall) -> tuple[str, Json]:
    """Its name and arguments as every server takes them. Its result says what was wrong."""
    try:
        arguments = parse_arguments(call.arguments)
    except ValueError:
        arguments = {}
    return re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64], arguments
