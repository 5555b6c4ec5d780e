"""Approvals: the stage of the tool pipeline at which rules, and then a person, may say no."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from ..kernel import Serial, Service
from .agents import Agent
from .permissions import Rights
from .tools import Call, Intent


class Question(NamedTuple):
    id: str
    call: Call
    subject: str
    """The real command, path or arguments."""
    diff: str
    rights: Sequence[str]
    cause: str
    """Why the harness asks."""
    reason: str
    """Why the model says it needs this. Its own words, so not to be believed."""
    rules: Sequence[str]
    """What "always" would store. If there are none, it cannot be offered."""


class Answer(NamedTuple):
    outcome: Literal["once", "always", "denied"]
    reason: str = ""
    """For the model."""


class Approvals(Protocol):
    async def admit(self, call: Call, intent: Intent) -> Rights:
        """The rights that the call runs with. Raises ToolError if it must not run."""
        ...

    def unreadable(self, agent: Agent) -> list[str]:
        """Patterns for the files that rules keep from this agent, which a search passes over."""
        ...


APPROVALS = Service[Approvals]("approvals")

ASK = Serial[Question, Answer]("approval/ask", denial=lambda fault: Answer("denied", fault))
"""A front end puts the question to its person. If nobody answers, the answer is no."""
