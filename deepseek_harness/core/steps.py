"""The points at which plugins take part in a step."""

from collections.abc import Sequence
from typing import NamedTuple

from ..kernel import Emit, Parallel, Serial, Waterfall
from .agents import Agent
from .errors import Failure
from .events import Ending
from .llm import Header
from .messages import Message
from .stream import StreamEvent


class Step(NamedTuple):
    """A step that is about to start."""

    agent: Agent
    number: int
    messages: tuple[Message, ...]
    """Its input. A step that only follows tool results has none."""


class Proposal(NamedTuple):
    agent: Agent
    header: Header


class Attempt(NamedTuple):
    """A request that failed."""

    agent: Agent
    number: int
    """From 1, within the step and for this route."""
    failure: Failure


class Live(NamedTuple):
    agent: Agent
    events: Sequence[StreamEvent]


def reject(reason: str, code: str = "input_rejected") -> Ending:
    """What a `PRE_STEP` listener returns to end the turn before the step."""
    return Ending("blocked", Failure(code, reason))


PRE_STEP = Waterfall[Step, Step | Ending]("agent/pre-step")
"""Admit the step, rewrite its input, or end the turn."""

REQUEST = Waterfall[Proposal, Header]("agent/request")
"""Change the route, prompt, tools or options. The result is logged before it is sent."""

REQUEST_FAILED = Serial[Attempt, bool]("agent/request-error")
"""Answer True to build the request anew and try again, or False to end the turn."""

STOPPING = Parallel[Agent]("agent/turn-stopping")
"""The model has finished. A listener that steers the agent keeps the turn going."""

LIVE = Emit[Live]("agent/stream")
"""A batch of the reply as it arrives. It is not history until `assistant/message` is logged."""
