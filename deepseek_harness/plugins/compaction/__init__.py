"""Keeps the conversation within the model's window: by pruning old tool output, then by summary."""

from dataclasses import dataclass

from ...core.commands import COMMANDS
from ...core.llm import LLM
from ...core.steps import REQUEST, REQUEST_FAILED
from ...kernel import Context
from .compactor import Compactor

inject = (COMMANDS, LLM)


@dataclass
class Config:
    threshold: float = 0.95
    """The share of the window, less the room for a reply, at which it begins."""

    def __post_init__(self) -> None:
        if not 0.1 <= self.threshold <= 1:
            raise ValueError("threshold must be between 0.1 and 1")


def apply(ctx: Context, config: Config) -> None:
    compactor = Compactor(ctx.name, ctx.get(LLM), config.threshold)
    ctx.on(REQUEST, compactor.before_request, order=-100)  # outermost, so it knows the route
    ctx.on(REQUEST_FAILED, compactor.after_failure)
    ctx.get(COMMANDS).register(ctx, "compact", compactor.by_hand)
