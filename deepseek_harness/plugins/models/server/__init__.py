"""Serves one route on a model server that speaks chat/completions or Anthropic Messages."""

from ....core.llm import LLM, Model, Route
from ....core.network import NETWORK
from ....core.policy import POLICY
from ....core.secrets import SECRETS
from ....core.steps import PRE_STEP, REQUEST, REQUEST_FAILED
from ....kernel import Context
from .adapter import ServerAdapter
from .config import Config
from .connection import Connection
from .known import known
from .tuning import Tuner

__all__ = ["Config", "apply", "inject"]

inject = (LLM, NETWORK, POLICY, SECRETS)


async def apply(ctx: Context, config: Config) -> None:
    llm, connection = ctx.get(LLM), Connection(ctx, config)
    if config.model is None:
        from .discovery import only_model

        config.model = await only_model(connection)
    route, adapter = Route(config.provider, config.model), ServerAdapter(connection)
    model = Model(
        adapter.stream, config.context_window, config.options, config.price, adapter.protocol.name
    )
    llm.register(ctx, route, model)
    connection.facts = known(config.model)
    tuner = Tuner(ctx.name, llm, route, connection)
    ctx.on(PRE_STEP, tuner.before_step, order=-400)
    ctx.on(REQUEST, tuner.learn_first, order=-50)  # after a fallback has chosen the route
    ctx.on(REQUEST, tuner.fit, order=-200)  # after compaction has made room
    ctx.on(REQUEST_FAILED, tuner.after_failure, order=-100)  # before compaction
