"""The registries that other plugins fill. Each is a row of its own, so each can be replaced."""

from collections.abc import Callable
from typing import Generic, TypeVar

from ..core.commands import COMMANDS, Commands
from ..core.llm import LLM, Llm
from ..core.prompt import PROMPT, Prompt
from ..core.secrets import SECRETS, Secrets
from ..core.tools import TOOLS, Tools
from ..kernel import Context, Service, log

T = TypeVar("T")


class Provider(Generic[T]):
    def __init__(self, key: Service[T], make: Callable[[Context], T]) -> None:
        self._key, self._make = key, make

    def apply(self, ctx: Context) -> None:
        ctx.provide(self._key, self._make(ctx))


def _secrets(ctx: Context) -> Secrets:
    secrets = Secrets()
    log.addFilter(secrets)
    ctx.effect(lambda: log.removeFilter(secrets))
    return secrets


secrets = Provider(SECRETS, _secrets)
commands = Provider(COMMANDS, lambda _: Commands())
llm = Provider(LLM, lambda _: Llm())
prompt = Provider(PROMPT, lambda _: Prompt())
tools = Provider(TOOLS, lambda _: Tools())
