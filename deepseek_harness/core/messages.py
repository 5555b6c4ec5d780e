"""Messages and their typed blocks, and how both look in the log."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NoReturn

from ..schema import Json, is_object

Role = Literal["user", "assistant", "tool"]


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Reasoning:
    text: str


@dataclass(frozen=True)
class Image:
    media_type: str
    data: str
    """Base64."""


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    """As the model wrote them, which may not be JSON."""


@dataclass(frozen=True)
class Extension:
    """A block of a plugin's own type. An adapter that does not know the type sends `text`."""

    type: str
    text: str
    data: Any = None


Block = Text | Reasoning | Image | ToolCall | Extension
Content = str | Iterable[Block]


def new_id() -> str:
    return os.urandom(8).hex()


def blocks_of(content: Content) -> tuple[Block, ...]:
    return (Text(content),) if isinstance(content, str) else tuple(content)


def text_of(blocks: Iterable[Block]) -> str:
    return "".join(block.text for block in blocks if isinstance(block, Text))


@dataclass(frozen=True, eq=False, slots=True)
class Message:
    role: Role
    content: tuple[Block, ...]
    source: Mapping[str, Any]
    """Where it came from: `kind`, and whatever that kind needs. The model does not see it."""
    id: str = field(default_factory=new_id)
    call_id: str = ""
    """The call that a tool message answers."""
    is_error: bool = False
    meta: Mapping[str, Any] | None = None
    """What a tool reports to plugins and front ends. The model does not see it."""
    encoded: dict[object, bytes] = field(
        default_factory=dict[object, bytes], init=False, repr=False
    )
    """Where an adapter keeps its encoding, so that no step pays for the whole history."""

    @property
    def text(self) -> str:
        return text_of(self.content)

    @property
    def calls(self) -> list[ToolCall]:
        return [block for block in self.content if isinstance(block, ToolCall)]

    def to_json(self) -> Json:
        data: Json = {"id": self.id, "role": self.role}
        if self.role == "tool":
            data |= {"toolCallId": self.call_id, "isError": self.is_error}
        return data | {"content": [*map(block_to_json, self.content)], "source": dict(self.source)}

    @staticmethod
    def from_json(data: Json, role: Role, meta: Json | None = None) -> "Message":
        """Raises KeyError or TypeError for anything that is not a message of this role."""
        if data["role"] != role or not is_object(data["source"]):
            raise TypeError(f"not a {role} message")
        if meta is not None and not is_object(meta):
            raise TypeError("meta is not an object")
        content = tuple(map(block_from_json, data["content"]))
        call_id = _string(data, "toolCallId") if role == "tool" else ""
        failed = bool(data.get("isError"))
        return Message(role, content, data["source"], _string(data, "id"), call_id, failed, meta)


def user_message(content: Content, kind: str = "user", **source: Any) -> Message:
    """Input for the model. `kind` is "user" for a person's words; plugins name their own."""
    return Message("user", blocks_of(content), {"kind": kind, **source})


def block_to_json(block: Block) -> Json:
    match block:
        case Text(text):
            return {"type": "text", "text": text}
        case Reasoning(text):
            return {"type": "reasoning", "text": text}
        case Image(media_type, data):
            return {"type": "image", "mediaType": media_type, "data": data}
        case ToolCall(id, name, arguments):
            return {"type": "tool-call", "id": id, "name": name, "arguments": arguments}
        case Extension(kind, text, data):
            return {"type": kind, "text": text, "data": data}


def block_from_json(data: Json) -> Block:
    match _string(data, "type"):
        case "text":
            return Text(_string(data, "text"))
        case "reasoning":
            return Reasoning(_string(data, "text"))
        case "image":
            return Image(_string(data, "mediaType"), _string(data, "data"))
        case "tool-call":
            return ToolCall(_string(data, "id"), _string(data, "name"), _string(data, "arguments"))
        case kind:
            return Extension(kind, str(data.get("text", "")), data.get("data"))


def _string(data: Json, name: str) -> str:
    if not isinstance(value := data[name], str):
        raise TypeError(f"{name} is not a string")
    return value


def parse_arguments(raw: str) -> Json:
    """A call's arguments, or ValueError. Nothing is completed or guessed.

    What fails here never runs, and is replayed as `{}`, since some servers refuse it in a history.
    """
    try:
        arguments = _ARGUMENTS.decode(raw.strip() or "{}")
        if "\\ud" in raw or "\\uD" in raw:
            json.dumps(arguments, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise ValueError("a \\u escape names only half of a character") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not is_object(arguments):
        raise ValueError("it does not begin with {")
    return arguments


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


_ARGUMENTS = json.JSONDecoder(parse_constant=_refuse_constant)
