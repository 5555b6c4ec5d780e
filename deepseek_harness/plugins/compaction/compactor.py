"""Decides when the history must shrink, and takes it through the stages."""

from weakref import WeakKeyDictionary

from ...core.agents import Agent
from ...core.errors import Failure, LlmError
from ...core.history import edit
from ...core.llm import OVERFLOW, Header, Llm
from ...core.messages import Message
from ...core.steps import Attempt, Proposal
from ...core.tokens import context_tokens, estimate_header, estimate_messages
from ...kernel import Next, log
from ...schema import Json

MAX_OVERFLOWS = 6  # in one step
_MAX_RESERVE = 131_072


class Setbacks:
    """What has gone wrong for one agent."""

    def __init__(self) -> None:
        self.overflow: Failure | None = None
        self.overflows = 0
        self.rest_until = 0  # after a summary has failed, it is not tried at every step


class Compactor:
    def __init__(self, name: str, llm: Llm, threshold: float) -> None:
        self._name = name
        self._llm = llm
        self._threshold = threshold
        self._setbacks = WeakKeyDictionary[Agent, Setbacks]()

    async def before_request(self, proposal: Proposal, next: Next[Proposal, Header]) -> Header:
        agent, header = proposal.agent, await next(proposal)
        setbacks, window = self._setbacks_of(agent), self._llm.window(agent.ctx, header.route)
        overflow, setbacks.overflow = setbacks.overflow, None
        setbacks.overflows *= bool(overflow)
        tokens = context_tokens(agent.session.history, header)
        if overflow:  # then the count was wrong, or of another server
            whole = estimate_header(header) + estimate_messages(agent.session.history.messages)
            tokens = max(tokens, window, whole)
        if overflow or tokens > max(self._limit(agent, header), min(setbacks.rest_until, window)):
            left, obstacle = await self._compact(agent, header, tokens)
            setbacks.rest_until = left + window // 20 if obstacle else 0
            # An estimate is too rough to refuse on, unless it is far out.
            if left >= 0.98 * tokens if overflow else left > 1.3 * window:
                raise LlmError(_stuck(window, obstacle, overflow))
        return header

    def after_failure(self, attempt: Attempt) -> bool | None:
        agent, failure, header = (
            attempt.agent,
            attempt.failure,
            attempt.agent.session.history.header,
        )
        setbacks = self._setbacks_of(agent)
        if failure.code != OVERFLOW or not header or setbacks.overflows >= MAX_OVERFLOWS:
            return None
        known = self._llm.window(agent.ctx, header.route)
        guess = min(known, max(context_tokens(agent.session.history, header) * 4 // 5, 2048))
        self._llm.learn_window(header.route, failure.window or guess)
        setbacks.overflow, setbacks.overflows = failure, setbacks.overflows + 1
        return True

    async def by_hand(self, agent: Agent, focus: str) -> str:
        """Summarise the conversation now. Any further words say what to keep."""
        async with agent.between_turns:
            if not (logged := agent.session.history.header):
                return "There is nothing to compact yet."
            header = logged._replace(route=agent.chosen_route())
            tokens = context_tokens(agent.session.history, header)
            left, obstacle = await self._compact(agent, header, tokens, focus)
            await agent.session.sync()
        if obstacle and obstacle.code != OVERFLOW:
            raise LlmError(obstacle)
        return f"Compacted from about {tokens:,} tokens to {left:,}." if left < tokens else _SHORT

    def _setbacks_of(self, agent: Agent) -> Setbacks:
        return self._setbacks.get(agent) or self._setbacks.setdefault(agent, Setbacks())

    def _limit(self, agent: Agent, header: Header) -> int:
        window = self._llm.window(agent.ctx, header.route)
        options = {**self._llm.model(agent.ctx, header.route).options, **header.options}
        asked = options.get("max_tokens") or options.get("max_completion_tokens")
        reserve = min(asked, window // 2) if type(asked) is int else min(window // 6, _MAX_RESERVE)
        return int((window - reserve) * self._threshold)

    async def _compact(
        self, agent: Agent, header: Header, tokens: int, focus: str | None = None
    ) -> tuple[int, Failure | None]:
        """Returns the tokens that are left, and what stood in the way, if anything did."""
        from .selection import Selection
        from .summary import Summariser

        history, fixed = agent.session.history, estimate_header(header)
        # From here on all is in estimates, and `scale` turns those into the server's tokens.
        scale = tokens / (fixed + estimate_messages(history.messages))
        room = max(int(self._limit(agent, header) / scale) - fixed, 0)
        # By hand, all goes into the summary but what must stay word for word.
        selection, obstacle = Selection(history.messages, room, keep_recent=focus is None), None

        def size(messages: list[Message]) -> int:
            return int(scale * (fixed + estimate_messages(messages)))

        def apply(event: str, edits: list[Json], after: list[Message]) -> None:
            counts = {"tokensBefore": size(history.messages), "tokensAfter": size(after)}
            agent.session.append(event, {"plugin": self._name, **counts, "edits": edits})

        if focus is not None or estimate_messages(selection.pruned) > room * 0.6:
            try:
                summariser = Summariser(agent, self._llm, header.route, scale, focus or "")
                summary = await summariser.summarise(selection)
                after = [*selection.kept, summary, *selection.recent]
                if size(after) >= size(selection.pruned):
                    raise LlmError(Failure(OVERFLOW, "A summary would be no shorter."))
                apply("compaction/summary", [edit(history.messages, after)], after)
                return size(after), None
            except LlmError as error:
                obstacle = error.failure
        pairs = zip(history.messages, selection.pruned, strict=True)
        if edits := [edit([old], [new]) for old, new in pairs if old is not new]:
            apply("compaction/pruned", edits, selection.pruned)
        if obstacle and obstacle.code != OVERFLOW and focus is None:
            log.warning("No summary was made. %s", obstacle.message)
        return size(history.messages), obstacle


_SHORT = "The conversation is already as short as a summary would be."


def _stuck(window: int, obstacle: Failure | None, overflow: Failure | None) -> Failure:
    problem = f"The conversation does not fit the model's context of {window:,} tokens"
    cause = (
        obstacle.message if obstacle else "What is left is the prompt, the tools and your input."
    )
    cure = "Send a shorter message, or use a model with a larger context."
    message = f"{problem}, and cannot be made smaller. {cause} {cure}"
    return Failure(OVERFLOW, message, status=overflow and overflow.status, window=window)
