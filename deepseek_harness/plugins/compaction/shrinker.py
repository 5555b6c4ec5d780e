"""Takes a history through the stages that make it smaller, and logs the edits."""

from collections.abc import Sequence
from typing import NamedTuple

from ...core.agents import Agent
from ...core.errors import Failure, LlmError
from ...core.history import edit
from ...core.llm import OVERFLOW, Header, Llm
from ...core.messages import Message
from ...core.tokens import estimate_header, estimate_messages
from ...kernel import log
from ...schema import Json
from .selection import Selection, is_said, waiting_input, without_excess
from .summary import NO_GAIN, Summariser


class Sizes(NamedTuple):
    """Of a whole request, in the server's tokens."""

    now: int
    limit: int
    """Where compaction begins."""
    capacity: int
    """The most that leaves room for a reply."""
    hopeless: int
    """Past this, it is not even sent."""


class Shrinker:
    """For one compaction. It works in estimates, and `_scale` turns those into server tokens."""

    def __init__(self, plugin: str, agent: Agent, llm: Llm, header: Header, sizes: Sizes) -> None:
        self._plugin, self._agent, self._llm, self._route = plugin, agent, llm, header.route
        self._history, self._fixed = agent.session.history, estimate_header(header)
        self._scale = sizes.now / (self._fixed + estimate_messages(self._history.messages))
        self._room, self._capacity = self._room_in(sizes.limit), self._room_in(sizes.capacity)
        self._limit, self._hopeless = sizes.limit, sizes.hopeless
        self.tokens = sizes.now
        """What is left."""

    async def as_needed(self) -> Failure | None:
        """Prune, or summarise if that is not enough. Returns what stood in the way, if anything."""
        messages = without_excess(self._history.messages, self._capacity)
        if self._size(waiting_input(messages)) > self._hopeless:
            return None  # the input will be refused, so the history need not suffer for it
        self._prune(messages)
        if self.tokens <= self._limit:
            return None
        selection = Selection(self._history.messages, self._room, self._capacity, keep_recent=True)
        obstacle = None
        if selection.needs_summary:
            try:
                await self._summarise(selection, "", instead_of=selection.pruned)
                return None
            except LlmError as error:
                obstacle = error.failure
        self._prune(selection.pruned)
        if obstacle and obstacle.code not in (OVERFLOW, NO_GAIN):
            log.warning("No summary was made. %s", obstacle.message)
        return obstacle

    async def by_hand(self, focus: str) -> Failure | None:
        """Summarise all but what must stay word for word, or else change nothing."""
        messages = self._history.messages
        selection = Selection(messages, self._room, self._capacity, keep_recent=False)
        try:
            await self._summarise(selection, focus, instead_of=messages)
        except LlmError as error:
            return None if error.failure.code == NO_GAIN else error.failure
        return None

    async def _summarise(self, selection: Selection, focus: str, instead_of: list[Message]) -> None:
        summariser = Summariser(self._agent, self._llm, self._route, self._scale, focus)
        after = [*selection.kept, await summariser.summarise(selection), *selection.recent]
        if estimate_messages(after) >= estimate_messages(instead_of):
            raise LlmError(Failure(NO_GAIN, "A summary would be no shorter."))
        self._apply("compaction/summary", [edit(self._history.messages, after)], after)
        if selection.lost:
            log.warning("To fit the context, a summary has replaced %s.", _name(selection.lost))

    def _prune(self, after: list[Message]) -> None:
        pairs = zip(self._history.messages, after, strict=True)
        if changed := [(old, new) for old, new in pairs if old is not new]:
            self._apply("compaction/pruned", [edit([old], [new]) for old, new in changed], after)
        if cut := [old for old, _ in changed if is_said(old)]:
            log.warning("To fit the context, only the start and end are sent of %s.", _name(cut))

    def _apply(self, event: str, edits: list[Json], after: list[Message]) -> None:
        counts = {"tokensBefore": self.tokens, "tokensAfter": self._size(after)}
        self._agent.session.append(event, {"plugin": self._plugin, **counts, "edits": edits})
        self.tokens = counts["tokensAfter"]

    def _size(self, messages: Sequence[Message]) -> int:
        return int(self._scale * (self._fixed + estimate_messages(messages)))

    def _room_in(self, tokens: int) -> int:
        return max(int(tokens / self._scale) - self._fixed, 0)


def _name(said: list[Message]) -> str:
    text, more = said[0].text, len(said) - 1
    return f"your message {text[:40] + '…' * (len(text) > 40)!r}" + f" and {more} more" * bool(more)
