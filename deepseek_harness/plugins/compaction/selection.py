"""Chooses what stays word for word, what is pruned, and what is left to a summary."""

from collections.abc import Sequence
from dataclasses import replace

from ...core.messages import Image, Message, Text
from ...core.tokens import estimate_messages

PRUNED = "[Pruned to save space. Call the tool again if you need this.]"
_STUB_CHARACTERS = 240


class Selection:
    """`room` is the tokens that all messages together may take."""

    def __init__(self, messages: Sequence[Message], room: int, keep_recent: bool) -> None:
        self.room = room
        cut = _start_of_recent(messages, room // 4) if keep_recent else len(messages)
        newest = _fitted(messages[cut:], room // 2)
        self.pruned = [*(_shrunk(m, _STUB_CHARACTERS) for m in messages[:cut]), *newest]
        """Every message, with old results cut to a stub, and recent ones only if they must be."""
        if estimate_messages(newest) > room // 2 and messages[cut].role != "user":
            cut, newest = len(messages), []  # a call too large to keep, such as a huge write
        self.old = list(messages[:cut])
        self.old_pruned = self.pruned[:cut]
        self.recent = newest
        self.kept = _verbatim(self.old, newest, room)


def _start_of_recent(messages: Sequence[Message], room: int) -> int:
    """At least the last message, and never between a call and its result."""
    start, used = len(messages), 0
    for place in reversed(range(len(messages))):
        used += estimate_messages([messages[place]])
        if messages[place].role != "tool":
            if used > room and start < len(messages):
                break
            start = place
    return start


def _fitted(messages: Sequence[Message], room: int) -> list[Message]:
    fitted, characters = list(messages), max([len(m.text) for m in messages] + [1000])
    while estimate_messages(fitted) > room and characters > _STUB_CHARACTERS:
        characters = max(characters * 3 // 4, _STUB_CHARACTERS)
        fitted = [_shrunk(message, characters) for message in messages]
    return fitted


def _shrunk(message: Message, characters: int) -> Message:
    """A result's head and tail. It no longer vouches that the model has seen the file."""
    text = message.text
    short = len(text) <= characters + 2 * len(PRUNED)
    if message.role != "tool" or (short and not any(isinstance(b, Image) for b in message.content)):
        return message
    head, tail = (text, "") if short else (text[: characters * 2 // 3], text[-characters // 3 :])
    stub = f"{head}\n{PRUNED}\n{tail}"
    meta = {name: value for name, value in (message.meta or {}).items() if name != "stamp"}
    return replace(message, content=(Text(stub),), meta=meta)


def _verbatim(old: list[Message], recent: list[Message], room: int) -> list[Message]:
    """The user's latest words and first task, standing notes, then whatever else of theirs fits."""
    said = [message for message in old if message.source.get("kind") == "user"]
    topics = {str(m.source["topic"]): m for m in (*old, *recent) if "topic" in m.source}
    notes = [message for message in topics.values() if message not in recent]
    kept: set[Message] = set()
    used = estimate_messages(recent)
    for candidates, share in (([*said[-1:], *said[:1], *notes], 0.85), (said[::-1], 0.4)):
        for message in candidates:
            size = estimate_messages([message])
            if message not in kept and used + size <= room * share:
                kept.add(message)
                used += size
    return [message for message in old if message in kept]
