"""The one stream protocol between adapters and the loop, with its writer and its reader.

A stream is blocks (start, deltas, end), usage, and then exactly one Finish or Failure.
It travels in batches: all that one read of the socket brought.
"""

from collections.abc import Callable, Container, Sequence
from typing import Any, Literal, NamedTuple

from ..schema import Json
from .errors import Failure, LlmError
from .messages import Block, Extension, Image, Reasoning, Text, ToolCall, new_id

MAX_REPLY_CHARACTERS = 32_000_000


class BlockStart(NamedTuple):
    slot: int
    block: Block
    """With no text, or no arguments, yet."""


class Delta(NamedTuple):
    slot: int
    text: str


class BlockEnd(NamedTuple):
    slot: int
    block: Block


class Raw(NamedTuple):
    """The provider's own records. They go to the log and nowhere else."""

    records: Sequence[str]


class Usage(NamedTuple):
    """Token counts. `input` leaves out the tokens that were `cached`."""

    input: int = 0
    cached: int = 0
    output: int = 0

    def plus(self, other: "Usage") -> "Usage":
        return Usage(*(ours + theirs for ours, theirs in zip(self, other, strict=True)))

    def to_json(self) -> Json:
        counts = {"inputTokens": self.input, "cacheReadTokens": self.cached}
        return {**counts, "outputTokens": self.output, "totalTokens": sum(self)}

    @staticmethod
    def from_json(data: Json) -> "Usage":
        names = "inputTokens", "cacheReadTokens", "outputTokens"
        return Usage(*(int(data.get(name, 0)) for name in names))


class Finish(NamedTuple):
    reason: Literal["stop", "max-tokens"] = "stop"
    replay_state: Any = None
    """JSON that only the same adapter understands, and gets back with the message."""


StreamEvent = BlockStart | Delta | BlockEnd | Raw | Usage | Finish | Failure
Sink = Callable[[Sequence[StreamEvent]], None]


def filled(block: Block, text: str) -> Block:
    """The block with `text` as its streamed part."""
    match block:
        case Text() | Reasoning():
            return type(block)(text)
        case ToolCall(id, name):
            return ToolCall(id, name, text)
        case Extension(kind, _, data):
            return Extension(kind, text, data)
        case Image():
            return block


class Draft:
    """A block being written. Append its fragments to `parts`."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.parts: list[str] = []
        self.sent: int | None = None

    @property
    def whole(self) -> Block:
        return filled(self.block, "".join(self.parts))


class Composer:
    """The adapter's side: turns fragments into stream events, one delta per block and batch."""

    def __init__(self) -> None:
        self.drafts: list[Draft] = []

    def start(self, block: Block) -> Draft:
        self.drafts.append(Draft(block))
        return self.drafts[-1]

    def take(self) -> list[StreamEvent]:
        """The events for what was written since the last call."""
        events: list[StreamEvent] = []
        for slot, draft in enumerate(self.drafts):
            if draft.sent is None:
                events.append(BlockStart(slot, draft.block))
            if fresh := "".join(draft.parts[draft.sent :]):
                events.append(Delta(slot, fresh))
            draft.sent = len(draft.parts)
        return events

    def end(self) -> list[StreamEvent]:
        return [*self.take(), *(BlockEnd(n, draft.whole) for n, draft in enumerate(self.drafts))]


def whole_stream(*blocks: Block, finish: Finish | None = None) -> list[StreamEvent]:
    """A valid stream for a reply that is known in advance."""
    events: list[StreamEvent] = []
    for slot, block in enumerate(blocks):
        events += BlockStart(slot, filled(block, "")), BlockEnd(slot, block)
    return [*events, finish or Finish()]


class StreamError(Exception):
    """An adapter or a listener broke the stream protocol."""


class Assembler:
    """The loop's side: checks any adapter's stream, and builds the reply."""

    def __init__(self) -> None:
        self.usage = Usage()
        self.outcome: Finish | Failure | None = None
        self._open: dict[int, Draft] = {}
        self._ended: dict[int, Block] = {}
        self._size = 0

    def push(self, events: Sequence[StreamEvent]) -> None:
        for event in events:
            if self.outcome is not None:
                raise StreamError(f"{type(event).__name__} came after the stream's end")
            match event:
                case Delta(slot, text) if slot in self._open:
                    self._open[slot].parts.append(text)
                    self._count(text)
                case BlockStart(slot, block) if slot not in self._open and slot not in self._ended:
                    self._open[slot] = Draft(block)
                case BlockEnd(slot, block) if slot in self._open:
                    del self._open[slot]
                    self._ended[slot] = block
                case Usage():
                    self.usage = event
                case Finish() if not self._open:
                    self.outcome = event
                case Failure():
                    self.outcome = event
                case Raw():
                    pass
                case _:
                    raise StreamError(f"{type(event).__name__} does not fit the open blocks")

    def so_far(self) -> list[Block]:
        """The reply as it stands, for a client that joins in the middle of it."""
        blocks = self._ended | {slot: draft.whole for slot, draft in self._open.items()}
        return [blocks[slot] for slot in sorted(blocks)]

    def content(self, used: Container[str] = ()) -> tuple[Block, ...]:
        """The finished reply. Each call has an id that is not `used`. A cut reply has no calls."""
        cut = isinstance(self.outcome, Finish) and self.outcome.reason == "max-tokens"
        blocks: list[Block] = []
        taken = {""}
        for block in self.so_far():
            if not isinstance(block, ToolCall):
                blocks.append(block)
            elif not cut:
                call_id = f"call_{new_id()}" if block.id in taken or block.id in used else block.id
                taken.add(call_id)
                blocks.append(ToolCall(call_id, block.name, block.arguments))
        return tuple(blocks)

    def _count(self, text: str) -> None:
        self._size += len(text)
        if self._size > MAX_REPLY_CHARACTERS:
            message = f"The reply is longer than {MAX_REPLY_CHARACTERS:,} characters."
            raise LlmError(Failure("provider_protocol", message))
