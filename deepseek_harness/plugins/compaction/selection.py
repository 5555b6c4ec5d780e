"""Chooses what stays word for word, what is pruned, and what is left to a summary."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ...core.messages import Image, Message, Text
from ...core.tokens import estimate_messages

PRUNED = "[Pruned to save space. Call the tool again if you need this.]"
CUT = "[The rest of this message was too large for the context, and was never sent.]"
_STUB_CHARACTERS = 240
_MAX_EXCERPT = 4000


class Selection:
    """`room` is the tokens that all messages should take, and `capacity` the most that they can.

    What stays word for word is served first, and the rest share what it leaves.
    """

    def __init__(
        self, messages: Sequence[Message], room: int, capacity: int, keep_recent: bool
    ) -> None:
        waiting = waiting_input(messages)
        end, verbatim = len(messages) - len(waiting), _verbatim(messages, waiting, room, capacity)
        spare = max(room - estimate_messages(verbatim), room // 10)
        cut = _start_of_recent(messages[:end], verbatim, spare // 4) if keep_recent else end
        share = min(room // 2, spare * 2 // 3) + estimate_messages(verbatim & {*messages[cut:]})
        newest = _fitted(messages[cut:], share)
        self.pruned = [*(_shrunk(m, _STUB_CHARACTERS) for m in messages[:cut]), *newest]
        """Every message, with old results cut to a stub, and recent ones only if they must be."""
        if estimate_messages(newest) > share:
            cut = end  # a call too large to keep, such as a huge write
        self.old = list(messages[:cut])
        self.old_pruned, self.recent = self.pruned[:cut], self.pruned[cut:]
        self.kept = [message for message in self.old if message in verbatim]
        self.lost = [m for m in self.old if is_said(m) and m not in verbatim]
        """The user's messages that a summary would replace."""
        self.summary_room = spare // 6
        freed = estimate_messages(self.old_pruned) - estimate_messages(self.kept)
        rest = estimate_messages(self.pruned) - estimate_messages(verbatim)
        # Where the last step alone fills the room, a summary would gain next to nothing.
        self.needs_summary = rest > spare * 0.6 and freed > 2 * self.summary_room


def is_said(message: Message) -> bool:
    return message.source.get("kind") == "user"


def without_excess(messages: Sequence[Message], capacity: int) -> list[Message]:
    """With input that was too large to send cut to its ends, once the user has moved on from it."""
    waiting = waiting_input(messages)
    kept = {*[*filter(is_said, waiting)][-1:]}
    _add_what_fits(kept, reversed(waiting), capacity - estimate_messages(kept))
    excess = {message for message in waiting if "topic" not in message.source} - kept
    characters = min(max(capacity // 8, _STUB_CHARACTERS), _MAX_EXCERPT)
    return [_excerpt(m, characters) if m in excess else m for m in messages]


def _excerpt(message: Message, characters: int) -> Message:
    """It no longer counts as the user's words, so that it cannot pass for their task."""
    if (stub := _stub(message, characters, CUT)) is None:
        return message
    return replace(message, content=(Text(stub),), source={"kind": "excerpt"})


def waiting_input(messages: Sequence[Message]) -> Sequence[Message]:
    """The input at the end, which the model has not answered."""
    answers = (
        place + 1
        for place, message in enumerate(messages)
        if message.role != "user" or message.source.get("kind") == "summary"
    )
    return messages[max(answers, default=0) :]


def _start_of_recent(messages: Sequence[Message], verbatim: set[Message], room: int) -> int:
    """At least the last reply, and never between a call and its result."""
    start, used = len(messages), 0
    for place in reversed(range(len(messages))):
        if messages[place] not in verbatim:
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
    if message.role != "tool" or (stub := _stub(message, characters, PRUNED)) is None:
        return message
    meta = {name: value for name, value in (message.meta or {}).items() if name != "stamp"}
    return replace(message, content=(Text(stub),), meta=meta)


def _stub(message: Message, characters: int, notice: str) -> str | None:
    """The text's head and tail, or None if the message is no larger than that."""
    text = message.text
    if len(text) > characters + 2 * len(notice):
        return f"{text[: characters * 2 // 3]}\n{notice}\n{text[-characters // 3 :]}"
    return f"{text}\n{notice}\n" if any(isinstance(b, Image) for b in message.content) else None


def _verbatim(
    messages: Sequence[Message], waiting: Sequence[Message], room: int, capacity: int
) -> set[Message]:
    """Waiting input, the user's latest words and first task, notes, then more of their words."""
    said = [*filter(is_said, messages)]
    notes = {str(m.source["topic"]): m for m in messages if "topic" in m.source}.values()
    kept, size = set(waiting), estimate_messages(waiting)
    # Input that will be refused for its size pushes nothing out, and no input a short task.
    share = max(capacity * 9 // 10 - (size if size <= capacity else 0), capacity // 10)
    _add_what_fits(kept, [*said[-1:], *said[:1], *notes], share)
    _add_what_fits(kept, reversed(said), (room - estimate_messages(kept)) // 3)
    return kept


def _add_what_fits(kept: set[Message], candidates: Iterable[Message], room: int) -> None:
    for message in candidates:
        if message not in kept and (size := estimate_messages([message])) <= room:
            kept.add(message)
            room -= size
