"""Serves one route on any chat/completions server."""

from ....core.llm import LLM, Model, Route
from ....core.policy import POLICY
from ....core.secrets import SECRETS
from ....kernel import Context
from .adapter import ChatAdapter
from .config import Config
from .request import PROTOCOL

__all__ = ["Config", "apply", "inject"]

inject = (LLM, POLICY, SECRETS)


def apply(ctx: Context, config: Config) -> None:
    ctx.get(POLICY).check_endpoint(config.url)
    if key := config.find_key():
        ctx.get(SECRETS).add(key)
    adapter = ChatAdapter(config, key, ctx.get(SECRETS))
    ctx.effect(adapter.close)
    model = Model(adapter.stream, config.context_window, config.options, config.price, PROTOCOL)
    ctx.get(LLM).register(ctx, Route(config.provider, config.model), model)
