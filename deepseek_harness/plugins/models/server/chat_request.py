"""A request as the bytes of a chat/completions body."""

from collections.abc import Sequence

from ....core.llm import Header, Request
from ....core.messages import Image, Message, Reasoning, ToolCall
from ....schema import Json
from .encoding import cache_key, dumps, images_in, own_state, replayable, split_options, text_in


class Encoder:
    """A step pays only for what is new: the header and each message are encoded once."""

    def __init__(self) -> None:
        self._header: Header | None = None
        self._messages: tuple[Message, ...] = ()
        self._pieces: list[bytes] = []  # of those messages
        self._opening = b""

    def encode(self, request: Request) -> bytes:
        header, messages = request
        if header is not self._header:
            self._header, self._opening, self._messages = header, _opening(header), ()
        # The same objects compare at once, without a look inside.
        if self._messages and messages[: len(self._messages)] == self._messages:
            self._pieces += _pieces_of(messages[len(self._messages) :], header)
        else:
            self._pieces = _pieces_of(messages, header)
        self._messages, pieces = messages, self._pieces.copy() or [b""]
        pieces[0] = self._opening + b"," * bool(header.system and pieces[0]) + pieces[0]
        pieces[-1] += b"]}"
        return b",".join(pieces)  # the history is most of the body, so it is copied only once


def _pieces_of(messages: Sequence[Message], header: Header) -> list[bytes]:
    key = cache_key("chat", header)
    pieces = [each.encoded.get(key) or _encode_once(each, header, key) for each in messages]
    if header.options.get("images"):
        _add_results_images(pieces, messages, key)
    return pieces


def _opening(header: Header) -> bytes:
    options, thinking, effort = split_options(header)
    fields: Json = {
        "model": header.route.model,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if thinking is not None:  # each server reads one of these
        fields["thinking"] = {"type": "enabled" if thinking else "disabled"}
        fields["chat_template_kwargs"] = {"thinking": thinking, "enable_thinking": thinking}
    if effort or thinking is False:
        fields["reasoning_effort"] = "none" if thinking is False else effort
    fields |= options
    if header.tools:
        fields["tools"] = [{"type": "function", "function": t._asdict()} for t in header.tools]
    fields["messages"] = [{"role": "system", "content": header.system}] if header.system else []
    return dumps(fields).removesuffix("]}").encode()


def _encode_once(message: Message, header: Header, key: str) -> bytes:
    images = images_in(message, header)
    # Never null: an assistant message with neither content nor calls is refused for ever after.
    fields: Json = {"role": message.role, "content": text_in(message, images)}
    if message.role == "tool":
        fields["tool_call_id"] = message.call_id
        if images:
            message.encoded[f"{key} images"] = dumps(
                _showing(f"From {message.call_id}:", images)
            ).encode()
    elif message.role == "assistant":
        # It goes back under the name that it came with. DeepSeek wants it even when it is empty.
        plain = own_state(message, header).get("reasoningField") == "reasoning"
        reasoning = "".join(b.text for b in message.content if isinstance(b, Reasoning))
        fields["reasoning" if plain else "reasoning_content"] = reasoning
        if calls := message.calls:
            fields["tool_calls"] = [_call(call) for call in calls]
    elif images:
        fields = _showing(fields["content"], images)
    encoded = message.encoded[key] = dumps(fields).encode()
    return encoded


def _showing(text: str, images: list[Image]) -> Json:
    urls = (f"data:{image.media_type};base64,{image.data}" for image in images)
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return {"role": "user", "content": [*[{"type": "text", "text": text}] * bool(text), *parts]}


def _add_results_images(pieces: list[bytes], messages: Sequence[Message], key: str) -> None:
    """Only a user's message can hold images, and none may come between a reply's results."""
    key, last = f"{key} images", -1
    for place in reversed(range(len(messages))):
        message = messages[place]
        last = max(last, place) if message.role == "tool" else -1
        if images := message.encoded.get(key):
            pieces.insert(last + 1, images)


def _call(call: ToolCall) -> Json:
    name, arguments = replayable(call)
    function = {"name": name, "arguments": call.arguments if arguments else "{}"}
    return {"id": call.id, "type": "function", "function": function}
