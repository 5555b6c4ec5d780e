"""Decides when the history must shrink, and how far."""

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from ...core.agents import Agent
from ...core.errors import Failure, LlmError
from ...core.llm import OVERFLOW, Header, Llm, output_limit
from ...core.steps import Attempt, Proposal
from ...core.tokens import context_tokens, estimate_header, estimate_messages
from ...kernel import Next

if TYPE_CHECKING:
    from .shrinker import Shrinker

MAX_OVERFLOWS = 6  # in one step
_MAX_RESERVE = 131_072
_FAR_OUT = 1.3  # windows: an estimate of less is too rough to refuse on


class Setbacks:
    """What has gone wrong for one agent."""

    def __init__(self) -> None:
        self.overflow: Failure | None = None
        self.overflows = 0
        self.rest_until = 0  # what has not helped is not tried at every step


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
        limit = self._usable(agent, header) * self._threshold
        if overflow or tokens > max(limit, min(setbacks.rest_until, window)):
            shrinker = self._shrinker(agent, header, tokens, refused=bool(overflow))
            obstacle, left = await shrinker.as_needed(), shrinker.tokens
            setbacks.rest_until = left + window // 20 if obstacle or left > limit else 0
            if left >= 0.98 * tokens if overflow else left > _FAR_OUT * window:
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
            shrinker = self._shrinker(agent, header, tokens, refused=False)
            obstacle, left = await shrinker.by_hand(focus), shrinker.tokens
            await agent.session.sync()
        if obstacle:
            raise LlmError(obstacle)
        return f"Compacted from about {tokens:,} tokens to {left:,}." if left < tokens else _SHORT

    def _setbacks_of(self, agent: Agent) -> Setbacks:
        return self._setbacks.get(agent) or self._setbacks.setdefault(agent, Setbacks())

    def _usable(self, agent: Agent, header: Header) -> int:
        """The window, less the room for a reply."""
        window = self._llm.window(agent.ctx, header.route)
        options = {**self._llm.model(agent.ctx, header.route).options, **header.options}
        asked = output_limit(options)
        reserve = min(asked, window // 2) if asked is not None else min(window // 6, _MAX_RESERVE)
        return window - reserve

    def _shrinker(self, agent: Agent, header: Header, tokens: int, refused: bool) -> "Shrinker":
        from .shrinker import Shrinker, Sizes

        usable = self._usable(agent, header)
        # An estimate errs on the high side, and must not cost the user a task that does fit.
        capacity = usable if refused or agent.session.history.measured else usable * 6 // 5
        hopeless = int(_FAR_OUT * self._llm.window(agent.ctx, header.route))
        sizes = Sizes(tokens, int(usable * self._threshold), capacity, hopeless)
        return Shrinker(self._name, agent, self._llm, header, sizes)


_SHORT = "The conversation is already as short as a summary would be."


def _stuck(window: int, obstacle: Failure | None, overflow: Failure | None) -> Failure:
    problem = f"The conversation does not fit the model's context of {window:,} tokens"
    cause = (
        obstacle.message if obstacle else "What is left is the prompt, the tools and your input."
    )
    cure = "Send a shorter message, or use a model with a larger context."
    message = f"{problem}, and cannot be made smaller. {cause} {cure}"
    return Failure(OVERFLOW, message, status=overflow and overflow.status, window=window)
